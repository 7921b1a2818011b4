"""Which rows and messages are read: by the marks that they bear, and then by `--where`."""

from collections.abc import Iterable, Sequence

from fairseq_mmi_nat.corpora.chats.marks import (
    FILTERED,
    THOUGHT,
    UNMATCHED,
    UNSEEN,
    Mark,
    is_mark_field,
    mark_of,
)
from fairseq_mmi_nat.corpora.chats.where import Record, Where
from fairseq_mmi_nat.corpora.turns import Reading


class Selection:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._where = reading, Where(reading)

    def explains(self, key: str) -> bool:
        """Whether a field has a known purpose, so that it is no conversation's id."""
        return is_mark_field(key) or self._where.fixes(key)

    def mark(
        self, records: Sequence[Record], texts: Iterable[str | None] = (), is_pair: bool = False
    ) -> Mark:
        """Judge the first record, which lies within the others, and has text under `texts`."""
        mark = mark_of(records[0], [*(self._reading.ignore_field or ()), *texts], is_pair)
        if mark.field:
            self._reading.marking[mark.field] = None
        verdict = self._where.verdict(records)
        # A note that fails --where must not become a break between a question and its answer.
        if verdict or mark.kind in (*UNSEEN, THOUGHT):
            return mark
        return Mark(UNMATCHED if verdict is None else FILTERED)
