"""What a caller asks about: a text or a conversation, and perhaps constraints of its own."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.writing import checked_text, join_text
from fairseq_mmi_nat.corpora.chats.fields import USUAL_NAMES, listed, plain
from fairseq_mmi_nat.corpora.chats.marks import NOTE, THOUGHT, UNSEEN, mark_of
from fairseq_mmi_nat.corpora.chats.messages import (
    ASKERS,
    NOTICES,
    TOOL,
    Message,
    make_message,
    role_of,
)
from fairseq_mmi_nat.corpora.chats.thoughts import without_thoughts
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.errors import UserError, warn_once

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


def _message(item: Mapping[Any, Any]) -> Message:
    named, content = field_of(item, _ROLES), field_of(item, USUAL_NAMES["text_field"])
    role, mark = role_of(item, named, by_type=field_of(item, ["role"]) is None), mark_of(item)
    message = make_message(role, content, mark=mark)
    lacks_text = content is None and not _may_lack_text(item)
    if (named is None or lacks_text) and message.mark.kind not in (*UNSEEN, THOUGHT):
        raise UserError(f'{reprlib.repr(item)} is no message: give it "role" and "content"')
    return message


def _turns(given: Any) -> tuple[str, ...]:
    """As in training, one role's messages in a row are a turn, of only what the customer saw."""
    spoken: list[tuple[object, str]] = []
    for place, item in enumerate(given if is_several(given) else [given]):
        if not isinstance(item, Mapping):
            spoken.append((place, without_thoughts(checked_text(item))))
            continue
        role, text, _, mark, had_thoughts = _message(item)
        if mark.kind == NOTE and mark.field and role in ASKERS:
            warn_once(
                f"warning: a user's message is left out, since {mark.field!r} marks it as "
                "private: remove that field if it means something else"
            )
        if role not in (*NOTICES, TOOL) and mark.kind not in UNSEEN and (text or not had_thoughts):
            spoken.append((role, text))
    return tuple(join_text(text for _, text in run) for _, run in groupby(spoken, itemgetter(0)))


def _may_lack_text(message: Mapping[Any, Any]) -> bool:
    """A call of a tool or a thought has no content, or a null."""
    keys = map(plain, map(str, message))
    return any(key in ("content", "reasoningcontent") or "call" in key for key in keys)
