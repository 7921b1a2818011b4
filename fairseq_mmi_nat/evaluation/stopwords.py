"""Which tokens are stop words, and whether there is a list for the text at all."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.common.writing import has_unspaced
from fairseq_mmi_nat.evaluation.text import Tokens, english_stopwords

NO_LIST = "none"
ENGLISH_SHARE = 0.2
"""Of words that are on the English list. English has about 0.5, German and French under 0.1."""
FEWEST_JUDGED_WORDS = 30

_CONTRACTION = re.compile("(?:n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll))$")


def uncontracted(word: str) -> str:
    return _CONTRACTION.sub("", word)


def _is_english(lines: Sequence[Tokens], listed: frozenset[str]) -> bool:
    words = [token for line in lines for token in line if token[0].isalpha()]
    if len(words) < FEWEST_JUDGED_WORDS:  # too few for more than their alphabet
        latin = sum(unicodedata.name(word[0], "").startswith("LATIN") for word in words)
        return latin >= len(words) / 2
    return sum(uncontracted(word) in listed for word in words) >= ENGLISH_SHARE * len(words)


@dataclass(frozen=True)
class StopWords:
    name: str  # for the signature
    words: frozenset[str] = frozenset()
    longest: int = 1
    """Tokens in a word. Where characters are the tokens, a word has several."""

    @classmethod
    def choose(
        cls,
        own: frozenset[str] | None,
        references: Sequence[Tokens],
        tokens: Callable[[str], Tokens],
    ) -> "StopWords":
        if own is None:
            english = english_stopwords()
            return (
                cls("scikit-learn", english) if _is_english(references, english) else cls(NO_LIST)
            )
        split = [tokens(word) if has_unspaced(word) else (word.lower(),) for word in own]
        longest = max(map(len, split), default=1)
        return cls(f"own-{len(own)}", frozenset(map(" ".join, split)), longest)

    def mark(self, line: Tokens) -> list[bool]:
        """For each token, whether it is a stop word or a part of one."""
        marks = [token in self.words for token in line]
        for size in range(2, self.longest + 1):
            for start in range(len(line) - size + 1):
                if " ".join(line[start : start + size]) in self.words:
                    marks[start : start + size] = [True] * size
        return marks
