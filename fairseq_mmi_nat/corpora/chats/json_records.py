"""What one JSON object holds: a list of messages, a message or a pair."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.corpora.chats.content import encodable
from fairseq_mmi_nat.corpora.chats.fields import (
    FieldFinder,
    Fields,
    flattened,
    listed,
)
from fairseq_mmi_nat.corpora.chats.messages import (
    ANSWERERS,
    ASKERS,
    NOTICES,
    TOOL,
    Message,
    flat_pair,
    is_tool,
    make_message,
    refuse_chat_flags,
    tell_pair,
    when,
)
from fairseq_mmi_nat.corpora.turns import ASSISTANT, Reading, Turn
from fairseq_mmi_nat.errors import UserError

ROLES = ASKERS | ANSWERERS | NOTICES
_EVENT = re.compile(r"join|leave|pinned|recipient|channel_?(?:name|topic|purpose|icon)")

Record = dict[str, Any]


def _shown_branch(record: Record) -> list[Any]:
    """ChatGPT's export holds a tree of all the attempts at a conversation."""
    nodes, id_, branch = dict(record["mapping"]), record["current_node"], []
    while isinstance(id_, str) and isinstance(node := nodes.pop(id_, None), dict):
        branch.append(node.get("message"))
        id_ = node.get("parent")
    return [message for message in reversed(branch) if message]


class Records:
    """Those of one file. `place` is where in it the reading stands."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self.finder = FieldFinder(reading)
        named = [*(reading.columns or ()), *(getattr(reading, x) for x in self.finder.given)]
        self.looks_inside = any("." in name for name in named)
        self.place = ""
        # A picture may have no field for text. Only a file in which no message has one is refused.
        self.has_text = False
        self.textless: UserError | None = None

    def refusal(self, fault: str) -> UserError:
        return UserError(f"{self.path}, {self.place}, {fault}")

    def opened(self, record: Record) -> tuple[Record, Fields]:
        if isinstance(inner := record.get("translation") or record.get("data"), dict):
            record = {**inner, **record}  # as Hugging Face and LangChain wrap their fields
        if self.looks_inside:
            record = flattened(record)
        return record, self.finder.among(tuple(record))

    def inner_list(self, record: Record, fields: Fields) -> list[Any] | None:
        if isinstance(record.get("mapping"), dict) and "current_node" in record:
            return _shown_branch(record)
        items = record[fields.messages] if fields.messages else None
        if isinstance(items, dict) and self.inner_list(*self.opened(items)) is not None:
            return [items]
        if not isinstance(items, list):
            return None
        # Some sets keep the last reply beside the messages that lead to it.
        reply = next(filter(None, map(record.get, ("response", "completion", "reply"))), None)
        ends_with_message = bool(items) and isinstance(items[-1], dict) and "role" in items[-1]
        if isinstance(reply, str) and ends_with_message and items[-1]["role"] != ASSISTANT:
            return [*items, {"role": ASSISTANT, "content": reply}]
        return items

    def role(self, record: Record, fields: Fields) -> Any:
        role = record[fields.role] if fields.role else None
        if isinstance(role, dict):
            role = next(filter(None, map(role.get, ("role", "name", "username", "id"))), None)
        kind = str(record.get("type", "")).casefold()
        if is_tool(kind) or kind.endswith(("_call", "_call_output")):
            return TOOL
        if _EVENT.search(f"{kind} {record.get('subtype')}"):
            return "system"
        if isinstance(record.get("author"), dict) and record.get("recipient", "all") != "all":
            return TOOL  # ChatGPT addresses its calls to the tool
        if kind in ROLES and "role_field" not in self.finder.given and fields.role != "role":
            return kind
        return role

    def is_message(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return isinstance(item, str)
        record, fields = self.opened(item)
        if self.reading.columns or self.inner_list(record, fields) is not None or fields.pair:
            return False
        return bool(fields.text) or self.role(record, fields) is not None

    def message(self, record: Record, fields: Fields) -> Message:
        role = self.role(record, fields)
        if role is None and not fields.role:
            raise self.no_field(record, "role_field")
        time = when(*(record[key] if key else None for key in (fields.time, fields.place)))
        if not fields.text and any(is_tool(key) for key in record):
            return make_message(TOOL, None, time)
        content = record[fields.text] if fields.text else None
        message = make_message(role, record.get("parts") if content == "" else content, time)
        if fields.text:
            self.has_text = True
        elif message.role not in (TOOL, *NOTICES):
            self.textless = self.textless or self.no_field(record, "text_field")
        return message

    def no_field(self, record: Record, name: str) -> UserError:
        return self.refusal(
            f"has no field {getattr(self.reading, name)!r}, only {listed(record)}: "
            f"name the right one with --{name.replace('_', '-')}"
        )

    def pair(self, record: Record, keys: Sequence[str]) -> tuple[Turn, Turn]:
        refuse_chat_flags(self.reading, str(self.path))
        tell_pair(keys, len(record), self.reading)
        for key in keys:
            if isinstance(record[key], list | dict):
                raise self.refusal(
                    f"has no plain text in {key!r}: choose other fields with --columns, "
                    "or a list of messages with --messages-field"
                )
        return flat_pair(["" if record[k] is None else encodable(str(record[k])) for k in keys])

    def unknown_record(self, record: Record) -> UserError:
        if self.reading.columns:
            return self.refusal(
                f"lacks {' or '.join(self.reading.columns)}, having only {listed(record)}: "
                "give --columns two of these"
            )
        texts = [key for key, value in record.items() if isinstance(value, str)]
        lists = [key for key, value in record.items() if isinstance(value, list)]
        remedy = "name the fields of a message with --role-field and --text-field"
        if lists:
            remedy = f"try --messages-field {lists[0]}"
        elif len(texts) > 1:
            remedy = f"try --columns {','.join(texts[-2:])} if it is a pair, or {remedy}"
        return self.refusal(
            f"has no field {self.reading.messages_field!r}, only {listed(record)}: {remedy}"
        )
