"""The baseline that a model of dialogue has to beat: the replies to similar training turns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.writing import plain_words, reply_key
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.evaluation.hits import SUGGESTIONS
from fairseq_mmi_nat.placeholders.templates import finder_in

NEIGHBOURS = 20
RESERVES = 5  # times as many neighbours fill the list, where the nearest all agree
WEIGHTS = (1.0, 1.0, 0.5)
"""Of the newest turn, the one before it, and all earlier ones."""
LONGEST_TURN = 500  # characters that are read
SIMILARITIES_AT_ONCE = 2**22
KNOWN_SHARE = 0.1
"""A list is taken for hand-written if fewer of its replies than this stand in the pairs."""

Matrix = Any  # SciPy's, with a row for each text


def _words(text: str) -> list[str]:
    return plain_words(text) + ["?"] * ("?" in text)


def turns_by_age(sources: Iterable[str]) -> list[list[str]]:
    """Three texts for each source: its newest turn, the one before, and all earlier ones."""
    rows = (("", "", *source.rsplit(TURN_SEPARATOR, 2))[:-4:-1] for source in sources)
    return [[turn[-LONGEST_TURN:] for turn in turns] for turns in zip(*rows, strict=True)]


class Tfidf:
    """TF-IDF of words and their bigrams. Each age of turn has its own columns and unit length."""

    def __init__(self, sources: Sequence[str]) -> None:
        # Hashing keeps no vocabulary, which would take more memory than the vectors.
        self._counter = HashingVectorizer(
            tokenizer=_words,
            token_pattern=None,
            ngram_range=(1, 2),
            alternate_sign=False,
            norm=None,
            dtype=np.float32,
        )
        counts = self._counts(sources)
        self._weighers = [TfidfTransformer(sublinear_tf=True).fit(block) for block in counts]
        self.known = self._weighted(counts)
        """The vectors of `sources`."""

    def vectors(self, sources: Sequence[str]) -> Matrix:
        return self._weighted(self._counts(sources))

    def _counts(self, sources: Sequence[str]) -> list[Matrix]:
        return list(map(self._counter.transform, turns_by_age(sources)))

    def _weighted(self, counts: list[Matrix]) -> Matrix:
        blocks = zip(WEIGHTS, self._weighers, counts, strict=True)
        return sparse.hstack([w * weigher.transform(x) for w, weigher, x in blocks], "csr")


def nearest(known: Matrix, asked: Matrix, count: int) -> Iterator[list[tuple[int, float]]]:
    """For each asked row, the most similar known rows with their similarities, nearest first."""
    columns, size = known.T.tocsr(), known.shape[0]
    count, step = min(count, size), max(1, SIMILARITIES_AT_ONCE // size)
    for start in range(0, asked.shape[0], step):
        for row in (asked[start : start + step] @ columns).toarray():
            close = np.flatnonzero(row >= np.partition(row, -count)[-count])
            close = close[np.argsort(-row[close], kind="stable")[:count]]
            yield list(zip(close.tolist(), row[close].tolist(), strict=True))


def vote(neighbours: Sequence[tuple[int, float]], keys: Sequence[str], voters: int) -> list[str]:
    """Rank replies by the votes of the nearest `voters`. Those of the other neighbours follow."""
    votes = dict.fromkeys((keys[row] for row, _ in neighbours), 0.0)
    for row, similarity in neighbours[:voters]:
        votes[keys[row]] += similarity**2
    return sorted(votes, key=lambda key: -votes[key])


def retrieve(
    pairs: Iterable[tuple[str, str]], sources: Sequence[str], listed: Sequence[str] | None = None
) -> list[list[str]]:
    """Suggest three different replies to each source, from the pairs or else from `listed`."""
    usable = [pair for pair in pairs if UNKNOWN_WORD not in pair[1]]
    asked, answers = ([pair[side] for pair in usable] for side in (0, 1))
    find = finder_in(listed or ())  # a reply votes for its template
    keys = [reply_key(find(answer) or answer) for answer in answers]
    spelt = _spellings(answers if listed is None else listed)
    if listed and len(spelt.keys() & keys) < KNOWN_SHARE * len(spelt):
        return _most_alike(retrieve(usable, sources), list(spelt.values()))
    rows = [row for row, key in enumerate(keys) if key in spelt]
    if not rows:
        return [[] for _ in sources]
    keys = [keys[row] for row in rows]
    commonest = [key for key, _ in Counter(keys).most_common(SUGGESTIONS)]
    tfidf = Tfidf([asked[row] for row in rows])
    suggestions = []
    for neighbours in nearest(tfidf.known, tfidf.vectors(sources), RESERVES * NEIGHBOURS):
        ranked = vote([x for x in neighbours if x[1] > 0], keys, NEIGHBOURS)
        different = dict.fromkeys([*ranked, *commonest])
        suggestions.append([spelt[key] for key in islice(different, SUGGESTIONS)])
    return suggestions


def _spellings(replies: Iterable[str]) -> dict[str, str]:
    """Each reply's commonest spelling, by its key."""
    spelt: dict[str, str] = {}
    for text, _ in Counter(replies).most_common():
        spelt.setdefault(reply_key(text), text)
    return spelt


def _most_alike(found: list[list[str]], listed: list[str]) -> list[list[str]]:
    """Replace each suggestion by the most similar listed reply that its line lacks so far."""
    tfidf, texts = Tfidf(listed), list(dict.fromkeys(chain(*found)))
    close = nearest(tfidf.known, tfidf.vectors(texts), SUGGESTIONS) if texts else []
    alike = dict(zip(texts, close, strict=True))
    suggestions: list[list[str]] = [[] for _ in found]
    for line, chosen in zip(found, suggestions, strict=True):
        for text in line:
            chosen += [listed[row] for row, _ in alike[text] if listed[row] not in chosen][:1]
    return suggestions
