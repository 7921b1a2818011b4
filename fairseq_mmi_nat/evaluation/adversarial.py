"""Adversarial success and the evaluator's reliability (Li et al. 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from fairseq_mmi_nat.evaluation.bootstrap import Statistic, mean
from fairseq_mmi_nat.evaluation.options import MAX_EXTRA_PAIRS, AdversarialData
from fairseq_mmi_nat.evaluation.results import Reliability
from fairseq_mmi_nat.evaluation.stopwords import Tokens

_FOLDS = 5
_PLENTY = 4
"""With this many extra pairs for each training pair, `Association` is fitted on them alone."""
_CLIP = 5.0  # standard deviations
_BUCKETS = 2**19
_CHARACTER_ORDER = 4
_RANKS = (8, 32, 96)
"""How many canonical directions each similarity uses: from broad kinds of reply to topics."""
_MIN_COUNT = 6
_MAX_TERMS = 50_000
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
    """Return a 0/1 matrix of the hashed words and bigrams that each line has."""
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

    It scores the pairs that it was fitted on too highly, so it is applied only to others.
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


@dataclass(frozen=True)
class _Examples:
    """Pairs of context and reply, as the classifier sees them."""

    dense: np.ndarray
    reply_ngrams: sparse.csr_matrix

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray) -> "_Examples":
        return _Examples(self.dense[rows], self.reply_ngrams[rows])


class _Classifier:
    """A logistic regression that tells positive examples from negative ones."""

    def __init__(self, positive: _Examples, negative: _Examples) -> None:
        self._scaler = StandardScaler().fit(np.vstack([positive.dense, negative.dense]))
        self._model = LogisticRegression(solver="liblinear", random_state=0).fit(
            sparse.vstack([self._matrix(positive), self._matrix(negative)]),
            np.repeat([1, 0], [len(positive), len(negative)]),
        )

    def _matrix(self, examples: _Examples) -> sparse.csr_matrix:
        scaled = self._scaler.transform(examples.dense).clip(-_CLIP, _CLIP)
        # With the magnitudes, both too little and too much of a feature can give a machine away.
        return sparse.hstack([scaled, np.abs(scaled), normalize(examples.reply_ngrams)], "csr")

    def accepts(self, examples: _Examples) -> np.ndarray:
        """1 where a pair is taken for a positive one, 0 where not, and 0.5 for a tie."""
        return (np.sign(self._model.decision_function(self._matrix(examples)).round(9)) + 1) / 2


class Adversary:
    """Trains one evaluator for each system, and runs it on the test set."""

    def __init__(
        self,
        data: AdversarialData,
        sources: Sequence[str],
        references: Sequence[str],
        tokenize: Callable[[str], Tokens],
        seed: int,
    ) -> None:
        self.systems = data.replies
        self._tokenize = tokenize
        self._seed = seed
        self._contexts, self._sources = self._tokens(data.contexts), self._tokens(sources)
        self._surface = Surface(self._contexts + self._tokens(data.human_replies))
        self._folds = self._fit_folds(data, set(zip(sources, references, strict=True)))
        self._human_train = self._examples(data.human_replies, training=True)
        self._human_test = self._examples(references)
        self._human_vs_human = self._accuracy_on_halves(self._human_train, self._human_test)
        self._human_vs_random = self._accuracy_on_random(data.human_replies, references)

    def measure(
        self, system: str, runs: Sequence[Sequence[str]]
    ) -> tuple[list[dict[str, Statistic]], Reliability]:
        """Return the two adversarial measures of each run, and how far to trust them."""
        training = self._examples(self.systems[system], training=True)
        tests = [self._examples(run) for run in runs]
        evaluator = _Classifier(self._human_train, training)
        missed = 1 - evaluator.accepts(self._human_test)
        statistics = [
            {"adversarial_success": mean(fooled), "adversarial_error": mean((fooled + missed) / 2)}
            for fooled in map(evaluator.accepts, tests)
        ]
        machine_vs_machine = self._accuracy_on_halves(training, tests[0])
        return statistics, Reliability(
            self._human_vs_human, machine_vs_machine, self._human_vs_random
        )

    def _tokens(self, lines: Sequence[str]) -> list[Tokens]:
        return [self._tokenize(line) for line in lines]

    def _fit_folds(
        self, data: AdversarialData, test_pairs: set[tuple[str, str]]
    ) -> list[tuple[np.ndarray, Association]]:
        """Cut the training rows into folds, each with an association that has not seen it."""
        # The next turn of a training pair's dialogue shares a line with it, and gives it away too.
        training_lines = {*data.contexts, *data.human_replies}
        extra = [
            (context, reply)
            for context, reply in data.extra_pairs[:MAX_EXTRA_PAIRS]
            if training_lines.isdisjoint((context, reply)) and (context, reply) not in test_pairs
        ]
        pairs = [*zip(data.contexts, data.human_replies, strict=True), *extra]
        contexts, replies = (ngrams(self._tokens(side)) for side in zip(*pairs, strict=True))
        size = len(data.contexts)
        folds = []
        for rows in np.array_split(np.arange(size), 1 if len(extra) >= _PLENTY * size else _FOLDS):
            others = np.delete(np.arange(len(pairs)), rows)
            folds.append((rows, Association(contexts[others], replies[others], self._seed)))
        return folds

    def _examples(self, lines: Sequence[str], training: bool = False) -> _Examples:
        """Pair replies with the test contexts, or with the training contexts."""
        contexts = self._contexts if training else self._sources
        replies = self._tokens(lines)
        x, y = ngrams(contexts), ngrams(replies)
        if training:
            learned = np.vstack([model.features(x[rows], y[rows]) for rows, model in self._folds])
        else:
            learned = np.mean([model.features(x, y) for _, model in self._folds], 0)
        return _Examples(np.hstack([learned, self._surface.features(contexts, replies)]), y)

    def _accuracy_on_halves(self, training: _Examples, test: _Examples) -> float:
        """Label a random half of one kind of pair positive: nothing should be learned."""
        random = np.random.default_rng(self._seed)
        labels, test_labels = (random.permutation(len(e)) % 2 == 0 for e in (training, test))
        accepted = _Classifier(training[labels], training[~labels]).accepts(test)
        return float(np.where(test_labels, accepted, 1 - accepted).mean())

    def _accuracy_on_random(self, replies: Sequence[str], references: Sequence[str]) -> float:
        """Tell true replies from replies to other contexts, as a sound evaluator can."""
        random = np.random.default_rng(self._seed)
        # A reply stays in its fold, whose association has not seen it.
        wrong = [replies[i] for rows, _ in self._folds for i in _derange(rows, random)]
        wrong_test = [references[i] for i in _derange(np.arange(len(references)), random)]
        evaluator = _Classifier(self._human_train, self._examples(wrong, training=True))
        rejected = 1 - evaluator.accepts(self._examples(wrong_test))
        return float((evaluator.accepts(self._human_test) + rejected).mean() / 2)


def _derange(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffle so that no row stays in its place, unless it is alone."""
    order = random.permutation(len(rows))
    return rows[np.roll(order, 1)[np.argsort(order)]]
