"""Which rows and messages are read: by the marks that they bear, and then by `--where`."""

from collections.abc import Iterable, Sequence

from fairseq_mmi_nat.corpora.chats.entries import id_of
from fairseq_mmi_nat.corpora.chats.fields import folded, plain, truth
from fairseq_mmi_nat.corpora.chats.marks import (
    FILTERED,
    THOUGHT,
    UNMARKED,
    UNMATCHED,
    UNSEEN,
    WRONG,
    Mark,
    is_mark_field,
    mark_of,
)
from fairseq_mmi_nat.corpora.chats.where import Record, Where
from fairseq_mmi_nat.corpora.turns import Reading
from fairseq_mmi_nat.errors import UserError

_VERDICT_FIELDS = {"label", "correct", "iscorrect"}
_VERDICTS = dict.fromkeys(("correct", "right", "good", "chosen"), True) | dict.fromkeys(
    ("incorrect", "wrong", "bad", "rejected"), False
)


def _verdict(value: object) -> bool | None:
    return _VERDICTS.get(folded(str(value)), truth(str(value)))


def _is_number(value: object) -> bool:
    return str(value).strip().replace(".", "", 1).isdecimal()


def _are_verdicts(labels: Iterable[object]) -> bool:
    """One other word may be a slip, but another number is a class."""
    others = [label for label in labels if id_of(label) and _verdict(label) is None]
    return len(others) < 2 and not any(map(_is_number, others))


class Selection:
    def __init__(self, reading: Reading, first: Sequence[Record]) -> None:
        """The `first` records show whether a label is a verdict on a pair, or a class of it."""
        self._reading, self._where = reading, Where(reading)
        # A field that the user filters by is the user's to judge.
        taken = [*(reading.ignore_field or ()), *(each.field for each in reading.where or ())]
        self._verdict_fields = {
            name
            for name in _VERDICT_FIELDS - set(map(plain, taken))
            if _are_verdicts(x[key] for x in first for key in x if plain(key) == name)
        }

    def _labelled_wrong(self, record: Record, texts: Sequence[str | None]) -> Mark:
        for key, label in record.items():
            if plain(key) in self._verdict_fields and key not in texts:
                if (verdict := _verdict(label)) is False:
                    return Mark(WRONG, key)
                if verdict is None and _is_number(label):  # in a file that is sorted by class
                    raise UserError(
                        f"{key!r} seemed to mark wrong replies with 0, but is also {label}: "
                        f"give --ignore-field {key} to keep all rows, or --where {key}=1"
                    )
        return UNMARKED

    def explains(self, key: str) -> bool:
        """Whether a field has a known purpose, so that it is no conversation's id."""
        return is_mark_field(key) or self._where.fixes(key)

    def mark(
        self, records: Sequence[Record], texts: Sequence[str | None] = (), is_pair: bool = False
    ) -> Mark:
        """Judge the first record, which lies within the others, and has text under `texts`."""
        mark = mark_of(records[0], [*(self._reading.ignore_field or ()), *texts], is_pair)
        if is_pair and not mark:
            mark = self._labelled_wrong(records[0], texts)
        if mark.field:
            self._reading.marking[mark.field] = None
        verdict = self._where.verdict(records)
        # A note that fails --where must not become a break between a question and its answer.
        if verdict or mark.kind in (*UNSEEN, THOUGHT):
            return mark
        return Mark(UNMATCHED if verdict is None else FILTERED)
