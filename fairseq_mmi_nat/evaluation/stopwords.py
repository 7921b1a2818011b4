"""Stop words: the user's list or, for English text, scikit-learn's."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.common.writing import has_unspaced

Tokens = tuple[str, ...]

NO_LIST = "none"
ENGLISH_SHARE = 0.2
"""Text with this share of listed words is English, which has about 0.5. German has under 0.1."""
FEWEST_JUDGED_WORDS = 30

_CONTRACTION = re.compile("(?:n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll))$")
_ALPHANUMERIC = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class StopWords:
    name: str  # for the signature
    words: frozenset[str] = frozenset()
    longest: int = 1
    """The most tokens in a listed word. Where characters are the tokens, a word has several."""

    def mark(self, line: Sequence[str]) -> list[bool]:
        """For each token, whether it is a stop word or a part of one."""
        marks = [token in self.words for token in line]
        for size in range(2, self.longest + 1):
            for start in range(len(line) - size + 1):
                if " ".join(line[start : start + size]) in self.words:
                    marks[start : start + size] = [True] * size
        return marks

    def content_words(self, line: Tokens) -> list[str]:
        """Return the tokens with a letter or a digit that are no stop word, contracted or not."""
        marked = zip(line, self.mark([_CONTRACTION.sub("", word) for word in line]), strict=True)
        return [word for word, is_stop in marked if not is_stop and _ALPHANUMERIC.search(word)]


def choose_stopwords(
    given: Collection[str] | None, references: Sequence[str], tokenize: Callable[[str], Tokens]
) -> StopWords:
    """Take the `given` words, or else the English list if the references are in English."""
    if given is not None:
        split = [tokenize(word) if has_unspaced(word) else (word.lower(),) for word in given]
        longest = max(map(len, split), default=1)
        return StopWords(f"own-{len(given)}", frozenset(map(" ".join, split)), longest)
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # slow to import

    words = [token for line in references for token in tokenize(line) if token[0].isalpha()]
    if len(words) < FEWEST_JUDGED_WORDS:  # so few words show no more than their alphabet
        latin = sum(unicodedata.name(word[0], "").startswith("LATIN") for word in words)
        is_english = latin >= len(words) / 2
    else:
        listed = sum(_CONTRACTION.sub("", word) in ENGLISH_STOP_WORDS for word in words)
        is_english = listed >= ENGLISH_SHARE * len(words)
    return StopWords("scikit-learn", ENGLISH_STOP_WORDS) if is_english else StopWords(NO_LIST)
