"""Chat messages as JSON lines: a conversation a line, or a message a line."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.corpora.inputs import find_files, numbered_lines
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, Reading, Turn
from fairseq_mmi_nat.errors import UserError

HINT = "jsonl needs conversations in which two roles speak, the second being --reply-role"
_NOT_SPEAKERS = {"system", "developer", "tool", "function"}
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can hold one, and UTF-8 cannot


@dataclass(slots=True)
class Message:
    conversation: str
    role: str
    text: str


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.jsonl", "*.ndjson"])]


def _key(record: dict[str, Any], name: str) -> str | None:
    if name in record:
        return name
    return next((key for key in record if key.casefold() == name.casefold()), None)


def _field(record: Any, name: str, flag: str, place: str) -> Any:
    if not isinstance(record, dict):
        raise UserError(f"{place} holds {record!r:.30} in place of an object: check --format")
    key = _key(record, name)
    if key is None:
        raise UserError(
            f"{place} has no field {name!r}, only {', '.join(map(repr, record)) or 'none'}: "
            f"name the right one with {flag}"
        )
    return record[key]


def _text(content: Any) -> str:
    """Content is a string or a list of parts, of which only the text is kept."""
    if isinstance(content, list):
        return " ".join(map(_text, content))
    if isinstance(content, dict):
        return _text(content.get("text", content.get("parts")))
    return "" if content is None else _HALF_A_CHARACTER.sub("\ufffd", str(content))


def _unpack(record: Any, number: int, place: str, reading: Reading) -> tuple[str, list[Any]]:
    """Return a line's conversation and its messages."""
    fields = record if isinstance(record, dict) else {}
    if _key(fields, reading.text_field) and not _key(fields, reading.messages_field):
        id_ = _field(record, reading.conversation_field, "--conversation-field", place)
        return f"id {id_}", [record]
    if not isinstance(record, list):
        flags = "--messages-field, or with --text-field if a line is one message"
        record = _field(record, reading.messages_field, flags, place)
    if not isinstance(record, list):
        raise UserError(f"{place} has no list of messages: name its field with --messages-field")
    return f"line {number}", record


def _messages(path: Path, reading: Reading) -> Iterator[Message]:
    for number, line in numbered_lines(path, reading.stream_encoding, limit=None):
        if not line.strip():
            continue
        place = f"{path}, line {number},"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise UserError(f"{place} is not JSON ({cause}): write one object a line") from error
        conversation, messages = _unpack(record, number, place, reading)
        for message in messages:
            role = str(_field(message, reading.role_field, "--role-field", place))
            role = role.strip().casefold()
            text = ""
            only_calls_tools = "tool_calls" in message and not _key(message, reading.text_field)
            if role not in _NOT_SPEAKERS and not only_calls_tools:
                text = _text(_field(message, reading.text_field, "--text-field", place))
            if text.strip():
                yield Message(conversation, role, text)
            else:
                reading.skipped["system, tool or empty messages"] += 1


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    reply_role = reading.reply_role.casefold()
    for conversation, messages in groupby(_messages(path, reading), lambda m: m.conversation):
        for index, (role, run) in enumerate(groupby(messages, lambda m: m.role)):
            text = " ".join(message.text for message in run)
            yield Turn(text, conversation, index == 0, is_reply=reply_role in (role, ANY_ROLE))
