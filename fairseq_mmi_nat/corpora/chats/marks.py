"""The fields by which exports mark what the customer never saw, or what is not to be learned."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora.chats.fields import plain, truth
from fairseq_mmi_nat.corpora.summary import Expected

NOTE, DRAFT, HIDDEN, THOUGHT = "private notes", "drafts", "hidden messages", "thoughts"
UNTRAINED = "replies that are not for training"
FILTERED, UNMATCHED = "records that fail --where", "replies without a value for --where"
UNSEEN = (NOTE, DRAFT, HIDDEN)
"""The conversation went on as if these were not there."""
DELETED, WRONG = "deleted messages", "replies labelled as wrong"
MISSING = "cells with a missing value, such as NaN or NULL"
LOST = (DELETED, WRONG, MISSING)
"""Something was said there, but its text is not to be had."""


class Mark(NamedTuple):
    kind: str = ""
    field: str = ""
    """The field that says so, if it is not the role."""

    def __bool__(self) -> bool:
        return bool(self.kind)

    def __str__(self) -> str:
        return f"{self.kind} (by the field {self.field!r})" if self.field else self.kind

    @property
    def reason(self) -> str:
        """For the summary. A label or a NULL may mean something else, and is worth a look."""
        return str(self) if self.kind in (WRONG, MISSING) else Expected(self)


UNMARKED = Mark()

_STAFF = "(?:staff|agents?|team|admins?|internal)"
_CUSTOMER = "(?:customers?|clients?|(?:end)?users?|requester|portal|selfservice)"
_SURE_NOTE = rf"(?:work|{_STAFF})?notes?|{_STAFF}?(?:private|internal)(?:notes?|comments?)|whisper"
_NOTE = (
    rf"{_SURE_NOTE}|noteand\w+|{_STAFF}?(?:private|internal)(?:users?|messages?)?"
    rf"|{_STAFF}only|no[nt]public"
)
_THOUGHT = r"(?:redacted|assistant)?(?:think(?:ing)?|thoughts?|reasoning(?:recap)?|scratchpad)"
# Words that may stand around a field's name. Others, as in "ticket_type" or "author.internal",
# show that it describes something else than the message.
_BEFORE = (
    "(?:is|jsd|metadata|message|msg|comments?|reply|response|answer|part|thread|post|entry|event"
    "|note|item)"
)
_AFTER = "(?:note|comment|message|reply|only|flag|c)"
_SWITCHES = (
    (rf"private|internal|whisper|{_STAFF}only|isnote|(?:hidden|hide)from{_CUSTOMER}", True, NOTE),
    (
        rf"public|published|(?:externally|publicly|{_CUSTOMER})(?:visible|facing)"
        rf"|(?:visible|public|shown?)(?:to|in|for){_CUSTOMER}",
        False,
        NOTE,
    ),
    ("draft", True, DRAFT),
    ("hidden|visuallyhidden(?:fromconversation)?", True, HIDDEN),
    ("visible", False, HIDDEN),
    ("thought|is(?:thinking|reasoning)(?:preamble)?", True, THOUGHT),
    ("weight|loss(?:mask|weight)?|train(?:ing|able)?", False, UNTRAINED),
    ("masked", True, UNTRAINED),
    ("deleted|removed|unsent|retracted", True, DELETED),
    ("reviewresult", False, WRONG),
)
"""A field's name, the truth value by which it marks, and the mark."""
_ROLES = {_NOTE: NOTE, "draft(?:reply|message)?": DRAFT, f"{_THOUGHT}|analysis": THOUGHT}
_LABELS = (
    ("(?:sub|content)?type|kind|element", _ROLES),
    ("visibility|privacy|audience|scope", {f"{_NOTE}|{_STAFF}|restricted": NOTE, "hidden": HIDDEN}),
    ("status|state", {_NOTE: NOTE, "draft": DRAFT, "hidden": HIDDEN, "deleted": DELETED}),
    ("deletedat", {r"[1-9]\d{3}.*": DELETED}),
    ("channel", {_SURE_NOTE: NOTE, f"{_THOUGHT}|analysis|commentary": THOUGHT}),
)
"""A field's name, and the mark for each of its values."""
_HOLDERS = {
    *("metadata", "meta", "attributes", "properties", "flags", "extra", "value", "comment"),
    *("additionalkwargs", "contentattributes"),
}
_HEADING = re.compile(
    r"\s*(?:[\[(](?:internal|private)(?: note)?[\])]|(?:internal|private) note ?:)", re.IGNORECASE
)
DELETED_TEXT = re.compile(
    r"[\[<](?:deleted|removed)(?: by \w+)?[\]>]|\[ Removed by \w+ \]|[\[(]message deleted[\])]"
    r"|(?:This message (?:was|has been) deleted|You deleted this message"
    r"|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht"
    r"|Se eliminó este mensaje|Eliminaste este mensaje|Ce message a été supprimé"
    r"|Vous avez supprimé ce message|(?:Es[st]a mensagem foi|Mensagem) apagada"
    r"|Questo messaggio è stato eliminato|Hai eliminato questo messaggio"
    r"|Dit bericht is verwijderd|Bu mesaj silindi|Pesan ini telah dihapus"
    r"|Данное сообщение удалено)\.?",
    re.IGNORECASE,
)
"""What an export writes in place of a deleted message, or of a deleted account's name."""
_PRECEDENCE = (*UNSEEN, *LOST, THOUGHT, UNTRAINED)
_LONGEST = 60  # of a name or a label

_Rule = tuple[bool, str] | dict[str, str]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name[:_LONGEST])).casefold()


@lru_cache(maxsize=4096)
def _rule(key: str) -> _Rule | None:
    def fits(core: str) -> bool:
        return bool(re.fullmatch(f"{_BEFORE}*(?:{core}){_AFTER}*", _letters(key)))

    switches: Iterator[_Rule] = ((value, kind) for core, value, kind in _SWITCHES if fits(core))
    return next(switches, None) or next((kinds for core, kinds in _LABELS if fits(core)), None)


def _labelled(value: str, kinds: dict[str, str]) -> str:
    label = _letters(value)
    return next((kind for labels, kind in kinds.items() if re.fullmatch(labels, label)), "")


@lru_cache(maxsize=1024)
def role_mark(role: str) -> Mark:
    return Mark(_labelled(role, _ROLES))


@lru_cache(maxsize=4096)
def _kind(key: str, value: str) -> str:
    rule = _rule(key)
    if isinstance(rule, dict):
        return _labelled(value, rule)
    return rule[1] if rule and truth(value) is rule[0] else ""


def text_mark(text: str, by_staff: bool) -> Mark:
    """An export without a field for it writes "[deleted]", or heads a note with "[Internal]"."""
    if DELETED_TEXT.fullmatch(text.strip()):
        return Mark(DELETED)
    return Mark(NOTE) if by_staff and _HEADING.match(text) else UNMARKED


def is_mark_field(key: str) -> bool:
    """Whether a field is one for marks. A channel may be a conversation, and so is not."""
    return _rule(key) is not None and plain(key) != "channel"


def _marks(record: Mapping[Any, Any], depth: int) -> Iterator[Mark]:
    for key, value in record.items():
        if not isinstance(value, (dict, list)):
            if _rule(name := str(key)) and (kind := _kind(name, str(value)[:_LONGEST])):
                yield Mark(kind, name)
        elif key == "visibility" and isinstance(value, dict) and value.get("value"):
            if value.get("type") in ("role", "group"):  # Jira's comments for some staff
                yield Mark(NOTE, key)
        elif depth and plain(str(key)) in _HOLDERS:
            for inner in value if isinstance(value, list) else [value]:
                yield from _marks(inner, depth - 1) if isinstance(inner, dict) else ()


def _inner_name(name: str) -> str:
    return plain(name.rpartition(".")[2])


def mark_of(
    record: Mapping[Any, Any], ignored: Collection[str | None] = (), is_pair: bool = False
) -> Mark:
    """Return a message's or a pair's gravest mark, by any field whose name is not `ignored`."""
    if not (found := list(_marks(record, depth=2))):
        return UNMARKED
    marks = [
        mark
        for mark in found
        if _inner_name(mark.field) not in map(_inner_name, filter(None, ignored))
        # The type of a pair, such as "reasoning", is that of its task.
        and not (is_pair and mark.kind == THOUGHT and _rule(mark.field) is _ROLES)
    ]
    return min(marks, key=lambda mark: _PRECEDENCE.index(mark.kind), default=UNMARKED)
