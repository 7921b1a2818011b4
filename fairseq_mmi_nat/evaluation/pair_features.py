"""What the adversarial evaluator sees of a context and a reply."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from fairseq_mmi_nat.evaluation.text import Tokens

_BUCKETS = 2**19
_CHARACTER_ORDER = 4
_RANKS = (8, 32, 96)
"""How many canonical directions each similarity uses: from broad kinds of reply to topics."""
_MIN_COUNT, _MAX_TERMS = 6, 50_000
_RARITY_DAMPING = 10
_POWER_ITERATIONS = 3


def _hashed(lines: Sequence[Tokens], terms: Callable[[Tokens], list[str]]) -> sparse.csr_matrix:
    hasher = FeatureHasher(_BUCKETS, input_type="string", alternate_sign=False, dtype=np.float32)
    return hasher.transform(map(terms, lines)).sign()


def _words_and_bigrams(line: Tokens) -> list[str]:
    return [*line, *map(" ".join, pairwise(["<s>", *line, "</s>"]))]


def _character_ngrams(line: Tokens) -> list[str]:
    text = f" {' '.join(line)} "
    return [text[i : i + _CHARACTER_ORDER] for i in range(len(text) - _CHARACTER_ORDER + 1)]


def ngrams(lines: Sequence[Tokens]) -> sparse.csr_matrix:
    """Which words and bigrams each line has."""
    return _hashed(lines, _words_and_bigrams)


def _sums(matrix: sparse.csr_matrix, axis: int) -> np.ndarray:
    return np.asarray(matrix.sum(axis)).ravel()


class Surface:
    """Features that need no training pairs: what a reply shares with its context, and its shape."""

    def __init__(self, lines: Sequence[Tokens]) -> None:
        self._weights = {
            terms: TfidfTransformer().fit(_hashed(lines, terms))
            for terms in (_words_and_bigrams, _character_ngrams)
        }

    def features(self, contexts: Sequence[Tokens], replies: Sequence[Tokens]) -> np.ndarray:
        overlaps = []
        for terms, weights in self._weights.items():
            left, right = (weights.transform(_hashed(side, terms)) for side in (contexts, replies))
            overlaps.append(np.sqrt(_sums(left.multiply(right), 1)))
        shapes = [
            (
                np.log1p(len(reply)),
                np.log1p(len(reply)) - np.log1p(len(context)),
                1 - len(set(reply)) / max(len(reply), 1),
                any(left == right for left, right in pairwise(reply)),
            )
            for context, reply in zip(contexts, replies, strict=True)
        ]
        return np.column_stack([*overlaps, shapes])


class Association:
    """What people answer to what, learned from human pairs by canonical correlation analysis.

    It flatters the pairs that it was fitted on, so ask it only about others.
    """

    def __init__(self, contexts: sparse.csr_matrix, replies: sparse.csr_matrix, seed: int) -> None:
        self._reply_counts = _sums(replies, 0)
        counts = _sums(contexts, 0) + self._reply_counts
        size = np.clip((counts >= _MIN_COUNT).sum(), _RANKS[-1] + 1, _MAX_TERMS)
        self._terms = np.argsort(-counts, kind="stable")[:size]
        x, y = contexts[:, self._terms], replies[:, self._terms]
        x_scale, y_scale = (sparse.diags((_sums(m, 0) + _RARITY_DAMPING) ** -0.5) for m in (x, y))
        x, y = x @ x_scale, y @ y_scale
        # A randomised SVD of x.T @ y, which is too large to form.
        basis = np.random.default_rng(seed).standard_normal((size, _RANKS[-1] + 1), np.float32)
        for _ in range(_POWER_ITERATIONS):
            basis, _ = np.linalg.qr(y.T @ (x @ (x.T @ (y @ basis))))
        left, strengths, right = np.linalg.svd(x.T @ (y @ basis), full_matrices=False)
        # The first direction only says how common a term is.
        self._context_map = (x_scale @ left * np.sqrt(strengths))[:, 1:]
        self._reply_map = (y_scale @ (basis @ right.T) * np.sqrt(strengths))[:, 1:]

    def features(self, contexts: sparse.csr_matrix, replies: sparse.csr_matrix) -> np.ndarray:
        x = contexts[:, self._terms] @ self._context_map
        y = replies[:, self._terms] @ self._reply_map
        cosines = [(normalize(x[:, :rank]) * normalize(y[:, :rank])).sum(1) for rank in _RANKS]
        # Dull replies are made of common n-grams, and broken ones of unseen n-grams.
        shares = normalize(replies, "l1")
        familiarity = [shares @ np.log1p(self._reply_counts), shares @ (self._reply_counts == 0)]
        return np.column_stack([*cosines, *familiarity])
