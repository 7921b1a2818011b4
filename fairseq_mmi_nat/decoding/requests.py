"""What a caller asks about: a text or a conversation, and perhaps constraints of its own."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.writing import checked_text, join_text
from fairseq_mmi_nat.corpora.chats.fields import USUAL_NAMES, listed, plain
from fairseq_mmi_nat.corpora.chats.messages import NOTICES, TOOL, make_message
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.errors import UserError

_ROLES = ("role", "from", "speaker", "sender", "author")
_HISTORIES = ("history", *USUAL_NAMES["messages_field"])
_SOURCES = ("source", "src", "input", "prompt", "question", "query", "context", "text", "message")


Record = Mapping[str, Any]
Input = str | Record | Sequence[str | Record]
"""What a caller may ask about: a text, a record, or the turns or messages of a conversation."""


class Request(NamedTuple):
    """An `Input`, checked and in one form."""

    said: str | tuple[str, ...]  # a source as it stands, or turns from the oldest
    constraints: Mapping[str, Any] = {}  # the flags for this input alone


def field_of(record: Mapping[Any, Any], names: Iterable[str]) -> Any:
    """The value of the first of `names` that it has, however the key is spelt."""
    values = {plain(str(key)): value for key, value in record.items()}
    return next((values[name] for name in names if values.get(name) is not None), None)


def is_several(value: object) -> bool:
    """One string is one text, not a text for each of its letters."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def is_message(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and field_of(value, _ROLES) is not None
        and not is_several(field_of(value, _HISTORIES))
    )


def as_requests(given: Any) -> tuple[list[Request], bool]:
    """Return the requests, and whether `given` was one input: not a list, or one of messages."""
    if not is_several(given):
        return [as_request(given)], True
    items = list(given)
    if any(map(is_message, items)):
        return [as_request(items)], True
    return list(map(as_request, items)), False


def as_request(given: Any) -> Request:
    if isinstance(given, Request):
        return given
    if is_message(given) or is_several(given):
        return Request(_turns(given))
    if not isinstance(given, Mapping):
        return Request(checked_text(given))
    history, source = field_of(given, _HISTORIES), field_of(given, _SOURCES)
    if history is None and source is None:
        raise UserError(
            f'a record needs "source" or "messages", and this one has {listed(map(str, given))}'
        )
    if history is None and isinstance(source, str):
        return Request(checked_text(source), _constraints(given))
    turns = (turn for part in (history, source) if part is not None for turn in _turns(part))
    return Request(tuple(turns), _constraints(given))


def _constraints(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Read a record's constraints. It never names a file: a string is words between commas."""
    flags: dict[str, Any] = {}
    if prefix := field_of(record, ["prefix"]):
        flags["prefix"] = checked_text(prefix, "prefix ")
    for name in ("ban_words", "require_words"):
        if words := field_of(record, [plain(name)]):
            flags[name] = as_phrases(name, words, from_file=False)
    return flags


def _turns(given: Any) -> tuple[str, ...]:
    """As in training, one role's messages in a row are a turn, and notices and tools are none."""
    spoken: list[tuple[object, str]] = []
    for place, item in enumerate(given if is_several(given) else [given]):
        if not isinstance(item, Mapping):
            spoken.append((place, checked_text(item)))
            continue
        role, content = field_of(item, _ROLES), field_of(item, USUAL_NAMES["text_field"])
        if role is None or (content is None and not _may_lack_text(item)):
            raise UserError(f'{reprlib.repr(item)} is no message: give it "role" and "content"')
        message = make_message(role, content)
        if message.role not in (*NOTICES, TOOL):
            spoken.append((message.role, message.text))
    return tuple(join_text(text for _, text in run) for _, run in groupby(spoken, itemgetter(0)))


def _may_lack_text(message: Mapping[Any, Any]) -> bool:
    """A call of a tool has no content, or a null."""
    return any(key == "content" or "call" in key for key in map(plain, map(str, message)))
