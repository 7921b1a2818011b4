"""Adversarial success and the evaluator's reliability (Li et al. 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from fairseq_mmi_nat.evaluation.material import MAX_EXTRA_PAIRS, AdversarialData
from fairseq_mmi_nat.evaluation.metrics import Statistic, ratio
from fairseq_mmi_nat.evaluation.pair_features import Association, Surface, ngrams
from fairseq_mmi_nat.evaluation.results import Reliability
from fairseq_mmi_nat.evaluation.text import Tokens

_FOLDS = 5
_PLENTY = 4
"""With this many extra pairs for each training pair, the association needs no others."""
_CLIP = 5.0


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
        self._human_train = self._training_examples(data.human_replies)
        self._human_test = self._test_examples(references)
        self._human_vs_human = self._accuracy_on_halves(self._human_train, self._human_test)
        self._human_vs_random = self._accuracy_on_random(data.human_replies, references)

    def measure(
        self, system: str, runs: Sequence[Sequence[str]]
    ) -> tuple[list[dict[str, Statistic]], Reliability]:
        """The two adversarial measures of each run, and how far to trust them."""
        training = self._training_examples(self.systems[system])
        tests = [self._test_examples(run) for run in runs]
        evaluator = _Classifier(self._human_train, training)
        humans_missed = 1 - evaluator.accepts(self._human_test)
        ones = np.ones(len(humans_missed))
        statistics = [
            {
                "adversarial_success": ratio(fooled, ones),
                "adversarial_error": ratio((fooled + humans_missed) / 2, ones),
            }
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

    def _training_examples(self, lines: Sequence[str]) -> _Examples:
        replies = self._tokens(lines)
        x, y = ngrams(self._contexts), ngrams(replies)
        learned = np.vstack([model.features(x[rows], y[rows]) for rows, model in self._folds])
        return _Examples(np.hstack([learned, self._surface.features(self._contexts, replies)]), y)

    def _test_examples(self, lines: Sequence[str]) -> _Examples:
        replies = self._tokens(lines)
        x, y = ngrams(self._sources), ngrams(replies)
        learned = np.mean([model.features(x, y) for _, model in self._folds], 0)
        return _Examples(np.hstack([learned, self._surface.features(self._sources, replies)]), y)

    def _accuracy_on_halves(self, training: _Examples, test: _Examples) -> float:
        """Label a random half of one kind of pair positive: nothing should be learned."""
        random = np.random.default_rng(self._seed)
        labels, test_labels = (random.permutation(len(e)) % 2 == 0 for e in (training, test))
        accepted = _Classifier(training[labels], training[~labels]).accepts(test)
        return float(np.where(test_labels, accepted, 1 - accepted).mean())

    def _accuracy_on_random(self, replies: Sequence[str], references: Sequence[str]) -> float:
        random = np.random.default_rng(self._seed)
        # A reply stays in its fold, whose association has not seen it.
        wrong = [replies[i] for rows, _ in self._folds for i in _derange(rows, random)]
        wrong_test = [references[i] for i in _derange(np.arange(len(references)), random)]
        evaluator = _Classifier(self._human_train, self._training_examples(wrong))
        rejected = 1 - evaluator.accepts(self._test_examples(wrong_test))
        return float((evaluator.accepts(self._human_test) + rejected).mean() / 2)


def _derange(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shuffle so that no row stays in its place, unless it is alone."""
    order = random.permutation(len(rows))
    return rows[np.roll(order, 1)[np.argsort(order)]]
