"""`extract --preview`: a few pairs, and a few of each kind that was dropped."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from fairseq_mmi_nat.corpora.pairs import Pair, PairRules, judge_pairs
from fairseq_mmi_nat.corpora.summary import sections
from fairseq_mmi_nat.corpora.turns import Turn

JUDGED_PAIRS = 50_000
SHOWN_KEPT, SHOWN_DROPPED, SHOWN_CHARACTERS = 6, 2, 200


def _printable(text: str) -> str:
    """Escape control characters, and shorten a long text to its end, the turn that is answered."""
    text = text if len(text) <= SHOWN_CHARACTERS else f"…{text[-SHOWN_CHARACTERS:]}"
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def _shown(pair: Pair) -> str:
    return f"  source  {_printable(pair.source)}\n  target  {_printable(pair.target)}\n"


class Preview:
    def __init__(self, turns: Iterable[Turn], rules: PairRules) -> None:
        self.kept: list[Pair] = []
        self.dropped: Counter[str] = Counter()
        self.examples: dict[str, list[Pair]] = {}
        judged = judge_pairs(turns, rules)
        for pair, fault in islice(judged, JUDGED_PAIRS):
            if not fault:
                self.kept.append(pair)
                continue
            self.dropped[fault] += 1
            if self.dropped[fault] <= SHOWN_DROPPED:
                self.examples.setdefault(fault, []).append(pair)
        self.is_whole = next(judged, None) is None

    def lines(self, skipped: Counter[str]) -> Iterator[str]:
        """Yield the report. It shows the first pairs in a row, and a few more from further on."""
        if not self.is_whole:
            yield f"Of the first {JUDGED_PAIRS:,} pairs:"
        half = SHOWN_KEPT // 2
        first, rest = self.kept[:half], self.kept[half:]
        spread = rest[::-1][:: max(1, len(rest) // half)][:half][::-1]
        yield f"Pairs kept: {len(self.kept):,}"
        yield from map(_shown, first + spread)
        for title, counts in sections(self.dropped + skipped).items():
            for what, count in counts.most_common():
                yield f"{title.capitalize()}: {what}: {count:,}"
                yield from map(_shown, self.examples.get(what, ()))
