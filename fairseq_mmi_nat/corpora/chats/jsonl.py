"""Chats in JSON, as lines or as one document: conversations, single messages or flat pairs."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, count, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.corpora.chats.fields import (
    ONE_CONVERSATION,
    FieldFinder,
    Fields,
    listed,
    plain,
)
from fairseq_mmi_nat.corpora.chats.marks import THOUGHT, UNSEEN, role_mark
from fairseq_mmi_nat.corpora.chats.messages import (
    KNOWN_ROLES,
    NOTICES,
    TOOL,
    Message,
    MixedLog,
    chat_turns,
    check_pair_fields,
    encodable,
    group_of,
    in_order,
    is_tool,
    make_message,
    pair_turns,
    role_of,
    when,
)
from fairseq_mmi_nat.corpora.chats.selection import Selection
from fairseq_mmi_nat.corpora.inputs import find_files, plain_name
from fairseq_mmi_nat.corpora.speakers import Style, parse_label
from fairseq_mmi_nat.corpora.turns import ASSISTANT, Reading, Turn
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

_BETWEEN_VALUES = re.compile(r"[\s,]*")
_WRAPPERS = {"data", "list"}
_OF_ANY_MESSAGE = {
    "id",
    "messageid",
    "type",
    "name",
    "toolcalls",
    "toolcallid",
    "functioncall",
    "reasoningcontent",
}

Record = dict[Any, Any]
"""A JSON object. Its keys are strings, so `get` gives None for a field that was not found."""


class _Within(NamedTuple):
    """What the values around a value say of it."""

    group: str
    named: str | None = None
    """The group for the id that the nearest record gives its conversation."""
    listed: str = ""
    """The conversation, if the value stands in the list of one."""
    records: tuple[Record, ...] = ()
    """From the innermost. `--where` looks there for what a message lacks."""


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    """A folder's .json files are skipped if it has JSON lines: they are then usually metadata."""
    paths = find_files(inputs, ["*.jsonl", "*.ndjson", "*.json"])
    documents = [path for path in paths if plain_name(path).lower().endswith(".json")]
    if len(documents) < len(paths) and (aside := set(documents) - set(inputs)):
        reading.skipped[".json files beside JSON lines (name them to read them)"] += len(aside)
        paths = [path for path in paths if path not in aside]
    return [(path,) for path in paths]


def _not_json(path: Path, number: int, error: Exception) -> UserError:
    return UserError(
        f"{path}, line {number}, is not JSON ({getattr(error, 'msg', error)}): "
        "write one object a line or one array of them, or check --format"
    )


def _document(path: Path, text: str, number: int) -> Iterator[Any]:
    """Parse values that span several lines. `jq` writes several of them in a row."""
    decoder, start = json.JSONDecoder(), 0
    while (end := _BETWEEN_VALUES.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, start = decoder.raw_decode(text, end)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, number - 1 + getattr(error, "lineno", 1), error) from error
        yield value


def _read_values(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    """Yield each value of JSON lines or of a JSON document, after its place for messages."""
    lines = enumerate(read_lines(path, encoding, limit=None), 1)
    is_first = True
    for number, line in lines:
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            if not is_first:
                raise _not_json(path, number, error) from error
            text = "\n".join([line, *(rest for _, rest in lines)])
            for place, value in enumerate(_document(path, text, number), 1):
                yield f"value {place}", value
            return
        is_first = False
        yield f"line {number}", value


def _shown_branch(record: Record) -> list[Any]:
    """Return the messages last shown. ChatGPT's export holds a tree of all the attempts."""
    nodes, id_ = dict(record["mapping"]), record["current_node"]
    branch = []
    while isinstance(id_, str) and isinstance(node := nodes.pop(id_, None), dict):
        branch.append(node.get("message"))
        id_ = node.get("parent")
    return [message for message in reversed(branch) if message]


def _flattened(record: Record) -> Record:
    """Add the fields of inner objects to a record, named `outer.inner`."""
    return record | {
        f"{outer}.{inner}": value
        for outer, part in record.items()
        if isinstance(part, dict)
        for inner, value in part.items()
    }


def _is_role_and_text(item: Any) -> bool:
    if not isinstance(item, list) or len(item) != 2:
        return False
    role = str(item[0]).casefold()
    return (
        role in KNOWN_ROLES or role == TOOL or (role.isidentifier() and bool(role_mark(role).kind))
    )


def _labelled(items: list[Any]) -> list[tuple[str, str]] | None:
    """Return roles and texts if all items are strings that name a speaker, as in "A: Hello"."""
    labels = []
    for item in items:
        label = parse_label(item) if isinstance(item, str) else None
        if label is None or label.style is not Style.COLON or len(label.name.split()) > 2:
            return None
        labels.append(label)
    return [(label.name, label.speech) for label in labels]


class _Reader:
    """Descends through one file's lists and wrapper objects to its conversations.

    `place` names the current value in messages.
    """

    def __init__(self, path: Path, reading: Reading, log: MixedLog) -> None:
        self.path, self.reading, self.log = path, reading, log
        self.finder = FieldFinder(reading)
        self.selection = Selection(reading)
        self.looks_inside = any("." in name for name in self.finder.asked)
        self.place = ""
        self.numbers = count()
        # A picture may have no field for text. Only a file in which no message has one is refused.
        self.has_text = False
        self.textless: UserError | None = None

    def refusal(self, fault: str) -> UserError:
        return UserError(f"{self.path}, {self.place}, {fault}")

    def new_conversation(self) -> str:
        return f"{self.reading.origin} {next(self.numbers)}"

    def turns(self, messages: Sequence[Message], within: _Within) -> Iterator[Turn]:
        conversation = within.named or self.new_conversation()
        return chat_turns(messages, within.named or within.group, conversation, self.reading)

    def opened(self, record: Record) -> tuple[Record, Fields]:
        if isinstance(inner := record.get("translation") or record.get("data"), dict):
            record = {**inner, **record}  # as Hugging Face and LangChain wrap their fields
        if self.looks_inside:
            record = _flattened(record)
        return record, self.finder.among(tuple(record))

    def inner_list(self, record: Record, fields: Fields) -> list[Any] | None:
        if isinstance(record.get("mapping"), dict) and "current_node" in record:
            return _shown_branch(record)
        items = record.get(fields.messages)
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
        by_type = "role_field" not in self.finder.given and fields.role != "role"
        return role_of(record, record.get(fields.role), by_type)

    def is_message(self, item: Any) -> bool:
        if not isinstance(item, dict):
            return isinstance(item, str)
        record, fields = self.opened(item)
        if self.reading.columns or self.inner_list(record, fields) is not None or fields.pair:
            return False
        return bool(fields.text) or self.role(record, fields) is not None

    def bare_message(self, role: Any, content: Any, within: _Within) -> Message:
        return make_message(role, content, mark=self.selection.mark([{}, *within.records]))

    def message(self, record: Record, fields: Fields, within: _Within) -> Message:
        role = self.role(record, fields)
        mark = self.selection.mark([record, *within.records], [fields.text])
        if role is None and not fields.role and mark.kind not in (*UNSEEN, THOUGHT):
            raise self.no_field(record, "role_field")
        time = when(record.get(fields.time), record.get(fields.place))
        if not fields.text and any(is_tool(key) for key in record):
            return make_message(TOOL, None, time, mark)
        content = record.get(fields.text)
        message = make_message(role, record.get("parts") if content == "" else content, time, mark)
        if fields.text:
            self.has_text = True
        elif message.role not in (TOOL, *NOTICES) and message.mark.kind not in (*UNSEEN, THOUGHT):
            self.textless = self.textless or self.no_field(record, "text_field")
        return message

    def no_field(self, record: Record, name: str) -> UserError:
        return self.refusal(
            f"has no field {getattr(self.reading, name)!r}, only {listed(record)}: "
            f"name the right one with {flag_name(name)}"
        )

    def pair(self, record: Record, keys: Sequence[str], within: _Within) -> Iterator[Turn]:
        check_pair_fields(self.path, keys, len(record), self.reading)
        for key in keys:
            if isinstance(record[key], list | dict):
                raise self.refusal(
                    f"has no plain text in {key!r}: choose other fields with --columns, "
                    "or a list of messages with --messages-field"
                )
        texts = ["" if record[key] is None else encodable(str(record[key])) for key in keys]
        mark = self.selection.mark([record, *within.records], keys, is_pair=True)
        for turn in pair_turns(texts, within.named, mark, self.reading):
            turn.conversation = within.named or within.listed
            yield turn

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

    def unexplained(self, record: Record, fields: Fields) -> list[str]:
        """Return the fields of no known purpose, any of which may be a conversation's id."""
        if self.finder.is_one_conversation:
            return []
        known = (fields.role, fields.text, fields.time, fields.place)
        others = [key for key in record if key not in known and plain(key) not in _OF_ANY_MESSAGE]
        return [key for key in others if not self.selection.explains(key)]

    def single_message(self, record: Record, fields: Fields, within: _Within) -> None:
        conversation = record.get(fields.conversation)
        given = "conversation_field" in self.finder.given
        if conversation is None and (given or self.unexplained(record, fields)):
            raise UserError(
                f"{self.no_field(record, 'conversation_field')}, "
                f"or give it {ONE_CONVERSATION} if the file is one conversation"
            )
        self.log.add(conversation, self.message(record, fields, within))

    def doubt_whole_file(self, opened: list[tuple[Record, Fields]]) -> None:
        """Warn of a field whose few values each recur, since it may be a conversation's id."""
        for key in self.unexplained(*opened[0]):
            values = {str(record.get(key)) for record, _ in opened}
            uses = {(str(each[0].get(key)), str(self.role(*each))) for each in opened}
            everywhere = all(key in record for record, _ in opened)
            if everywhere and 1 < len(values) <= len(opened) / 2 and len(uses) > len(values):
                logger.warning(
                    f"{self.path} is read as one conversation: if {key!r} tells several apart, "
                    f"give --conversation-field {key}, and otherwise {ONE_CONVERSATION}"
                )
                return

    def conversation(
        self, items: list[Any], within: _Within, is_whole_file: bool
    ) -> Iterator[Turn]:
        opened = [self.opened(item) for item in items if isinstance(item, dict)]
        ids = [record.get(fields.conversation) for record, fields in opened]
        is_log = is_whole_file or len(set(map(str, ids))) > 1
        if len(opened) == len(items) and None not in ids and is_log:
            for each in opened:
                self.single_message(*each, within)
            return
        if is_whole_file and opened and ids[0] is None:
            self.doubt_whole_file(opened)
        if ids:
            within = within._replace(named=group_of(ids[0]) or within.named)
        if labelled := _labelled(items):
            yield from self.turns([self.bare_message(*each, within) for each in labelled], within)
            return
        # Bare strings name no roles, so all are replies unless the flag tells the two apart.
        speakers = ("user", ASSISTANT) if self.reading.reply_role else ("first", "second")
        records = iter(opened)
        messages = [
            self.message(*next(records), within)
            if isinstance(item, dict)
            else self.bare_message(role, item, within)
            for role, item in zip(cycle(speakers), items)
        ]
        yield from self.turns(in_order(messages, trusted=True), within)

    def read_object(self, value: Record, within: _Within, numbered: bool) -> Iterator[Turn]:
        record, fields = self.opened(value)
        items = self.inner_list(record, fields)
        if named := group_of(record.get(fields.conversation)):
            within = within._replace(named=named)
        if fields.pair and (self.reading.columns or items is None):
            if "conversation_field" in self.finder.given and not (
                fields.conversation or within.named
            ):
                raise self.no_field(record, "conversation_field")
            yield from self.pair(record, fields.pair, within)
        elif items is not None:
            if not numbered and plain(fields.messages or "") not in _WRAPPERS:
                within = within._replace(listed=self.new_conversation())
            within = within._replace(records=(record, *within.records))
            yield from self.read(items, within, numbered)
        elif self.is_message(value):
            self.single_message(record, fields, within)
        else:
            raise self.unknown_record(record)

    def read(self, value: Any, within: _Within, numbered: bool = False) -> Iterator[Turn]:
        """Read any value. If it is the file's only one, its items are `numbered` like lines."""
        if isinstance(value, dict):
            yield from self.read_object(value, within, numbered)
        elif not isinstance(value, list):
            raise self.refusal(f"holds {value!r:.30} in place of an object: check --format")
        elif value and all(map(_is_role_and_text, value)):
            yield from self.turns(
                [self.bare_message(role, text, within) for role, text in value], within
            )
        elif any(map(self.is_message, value)) and not any(isinstance(item, list) for item in value):
            if self.reading.columns:
                raise self.refusal("is a list without named fields: leave out --columns")
            yield from self.conversation(value, within, numbered)
        else:
            for number, item in enumerate(value, 1):
                if numbered:
                    self.place = f"item {number}"
                    within = within._replace(group=f"line {number}")
                yield from self.read(item, within)


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    values = _read_values(path, reading.stream_encoding)
    first = list(islice(values, 2))
    with closing(MixedLog(plain_name(path))) as log:
        reader = _Reader(path, reading, log)
        for reader.place, value in chain(first, values):
            alone = len(first) == 1
            group = plain_name(path) if alone else reader.place.replace("value", "line")
            yield from reader.read(value, _Within(group), numbered=alone)
        if reader.textless and not reader.has_text:
            raise reader.textless
        yield from log.turns(reading)
