"""Which rows and messages are read: by the marks that they bear, and then by `--where`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fairseq_mmi_nat.corpora.chats.entries import id_of
from fairseq_mmi_nat.corpora.chats.fields import folded, plain, truth
from fairseq_mmi_nat.corpora.chats.marks import (
    FILTERED,
    THOUGHT,
    UNMATCHED,
    UNSEEN,
    WRONG,
    Mark,
    is_mark_field,
    mark_of,
)
from fairseq_mmi_nat.corpora.chats.where import Record, Where
from fairseq_mmi_nat.corpora.turns import Reading

_VERDICT_FIELDS = ("label", "correct", "iscorrect")
_VERDICTS = dict.fromkeys(("correct", "right", "good", "chosen"), True) | dict.fromkeys(
    ("incorrect", "wrong", "bad", "rejected"), False
)


def _verdict(value: object) -> bool | None:
    return _VERDICTS.get(folded(str(value)), truth(str(value)))


class Selection:
    def __init__(self, reading: Reading, first: Iterable[Record]) -> None:
        """The `first` records show whether a label is a verdict on a pair, or a class of it."""
        self._reading, self._where = reading, Where(reading)
        # A field that the user filters by is the user's to judge.
        taken = [*(reading.ignore_field or ()), *(each.field for each in reading.where or ())]
        classes = Counter(
            plain(key)
            for record in first
            for key, value in record.items()
            if plain(key) in _VERDICT_FIELDS and id_of(value) and _verdict(value) is None
        )
        taken += [name for name, count in classes.items() if count > 1]  # One may be a slip.
        self._verdict_fields = set(_VERDICT_FIELDS) - set(map(plain, taken))

    def _labelled_wrong(self, record: Record, texts: Sequence[str | None]) -> Mark | None:
        labels = (key for key in record if plain(key) in self._verdict_fields and key not in texts)
        return next((Mark(WRONG, key) for key in labels if _verdict(record[key]) is False), None)

    def explains(self, key: str) -> bool:
        """Whether a field has a known purpose, so that it is no conversation's id."""
        return is_mark_field(key) or self._where.fixes(key)

    def mark(
        self, records: Sequence[Record], texts: Sequence[str | None] = (), is_pair: bool = False
    ) -> Mark:
        """Judge the first record, which lies within the others, and has text under `texts`."""
        mark = mark_of(records[0], [*(self._reading.ignore_field or ()), *texts], is_pair)
        if is_pair and not mark.kind:
            mark = self._labelled_wrong(records[0], texts) or mark
        if mark.field:
            self._reading.marking[mark.field] = None
        verdict = self._where.verdict(records)
        # A note that fails --where must not become a break between a question and its answer.
        if verdict or mark.kind in (*UNSEEN, THOUGHT):
            return mark
        return Mark(UNMATCHED if verdict is None else FILTERED)
