"""`Reading`, the options that every reader takes, and `Turn`, what every reader yields."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

ANY_ROLE = "any"
ASSISTANT = "assistant"
FIRST_RECORDS = 200
"""So many records show what a file holds."""


@dataclass(slots=True)
class Turn:
    text: str
    group: str
    """The film, talk or conversation, which a split keeps in one part."""
    opens: bool = False
    """The turn starts a conversation, so it answers nothing before it."""
    barred: str | None = None
    """Why the turn is no target, if it is none."""
    earlier: Sequence[str] = ()
    """If the file gave a source of several turns, and this is its last, the ones before it."""
    conversation: str | None = None
    """What `extract` records, if that is not `group`. It is empty if the input tells none."""
    divisible: bool = False
    """A split may cut the group, if it cannot do otherwise."""
    as_history: str | None = None
    """The turn in later sources, if it has more than the `text` that may be a target."""


class Condition(NamedTuple):
    """One `--where`."""

    field: str
    value: str
    is_equal: bool = True


class DamagedFile(UserError):
    """A file that cannot be read. Among several inputs it is reported and skipped."""


class UnknownFields(UserError):
    """A record whose fields were not recognised. The message says only what it holds.

    `advice` tries its fields for each group of `options`, which are named as in `Reading`.
    """

    def __init__(
        self, holds: str, record: Mapping[Any, Any], *options: tuple[str, ...], remedy: str = ""
    ) -> None:
        super().__init__(holds)
        self.record, self.options, self.remedy = record, options, remedy


class NoText(UnknownFields):
    """Nothing in the record is known as text, as in an export's list of its members."""

    OPTIONS = (
        *(("source_lang", "target_lang"), ("messages_field",), ("columns",)),
        *(("text_field",), ("role_field",), ("role_field", "text_field")),
    )

    def __init__(self, holds: str, record: Mapping[Any, Any], remedy: str = "") -> None:
        super().__init__(holds, record, *self.OPTIONS, remedy=remedy)


@dataclass
class Reading:
    """The readers' options, named as the flags of `extract`, and a count of what they left out."""

    encoding: str | None = None
    source_lang: str = "src"
    target_lang: str = "tgt"
    dictionary: Path | None = None
    max_gap: float = 5.0
    one_per_film: bool = False
    columns: tuple[str, str] | None = None
    messages_field: str = "messages"
    role_field: str = "role"
    text_field: str = "content"
    conversation_field: str = "conversation_id"
    id_field: str | None = None
    parent_field: str | None = None
    reply_role: str | None = None
    where: list[Condition] | None = None
    ignore_field: list[str] | None = None
    delimiter: str | None = None
    header: str | None = None
    context: int = 0
    cue_language: str | None = None
    keep_labels: bool = False
    skipped: Counter[str] = field(default_factory=Counter, init=False)
    roles: dict[str, None] = field(default_factory=dict, init=False)
    """The first roles that were read, to be listed if none of them replies."""
    marking: dict[str, None] = field(default_factory=dict, init=False)
    """The fields that marked something as private or the like, to be named if no pair is left."""
    tested: set[str] = field(default_factory=set, init=False)
    """The fields of `where` that some record had."""
    fields: dict[str, None] = field(default_factory=dict, init=False)
    """The first fields that were read, to be listed if `where` names another."""
    origin: str = field(default="", init=False)
    """Tells the current file from the other inputs, in the same way wherever they lie."""
    example: Mapping[Any, Any] = field(default_factory=dict, init=False)
    """The first message's record, to draw advice from."""
    links: dict[str, str] = field(default_factory=dict, init=False)
    """The keys that were found for `id_field` and `parent_field`."""
    sample: list[Any] | None = field(default=None, init=False)
    """While advice is tried, the file's first records, which all the trials share."""

    _told: set[str] = field(default_factory=set, init=False)

    def tell_once(self, message: str, level: int = logging.INFO) -> None:
        if message not in self._told and self.sample is None:
            self._told.add(message)
            logger.log(level, message)

    def records(self, records: Iterator[Any]) -> Iterator[Any]:
        """Pass a file's records on, or in a trial only the first ones, which are read once."""
        if self.sample is None:
            return records
        if not self.sample:
            self.sample += islice(records, FIRST_RECORDS)
        return iter(self.sample)

    @property
    def stream_encoding(self) -> str:
        return self.encoding or "utf-8"

    def skip_damaged(self, error: DamagedFile) -> None:
        logger.warning("%s", error)
        self.skipped["files that could not be read to the end"] += 1


def conversation(texts: Iterable[str], group: str) -> Iterator[Turn]:
    for index, text in enumerate(texts):
        yield Turn(text, group, opens=index == 0)


def speaker_turns(speeches: Iterable[tuple[str | None, str]], group: str) -> Iterator[Turn]:
    """Join each speaker's consecutive texts. A speaker of None ends the conversation."""
    opens = True
    for speaker, run in groupby(speeches, itemgetter(0)):
        if speaker is not None:
            yield Turn(" ".join(text for _, text in run), group, opens)
        opens = speaker is None


def source_turns(source: str) -> list[str]:
    return source.strip().split(f" {TURN_SEPARATOR} ")


def lone_pair(source: str, target: str, group: str | None = None) -> tuple[Turn, Turn]:
    """A pair without a conversation is its own group, so its copies fall in one part."""
    recorded, group = group or "", group or f"{source}\t{target}"
    *earlier, last = source_turns(source)
    reply = Turn(target, group, conversation=recorded)
    return Turn(last, group, opens=True, earlier=earlier), reply
