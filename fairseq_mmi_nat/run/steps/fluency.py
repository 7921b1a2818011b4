"""How fluent replies are, by a model that did not search for them.

A search finds the faults of its own models, so they cannot be its judges.
"""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import open_run
from fairseq_mmi_nat.search import NgramModel

logger = logging.getLogger(__name__)

Judge = Callable[[Sequence[Tokens], Sequence[Tokens]], list[np.ndarray]]
"""From sources and their replies to the log-probabilities of each reply's tokens and </s>."""

TOLERANCE = 2.0  # an excess of this many human tokens' surprise leaves a fluency of 1/e
BROKEN = 3.0  # an excess of more than this many marks a broken reply, such as a string of names
BROKEN_COST = 5.0  # each 1% of broken replies takes about 5% off the fluency of them all


class Fluency:
    """Measures how fluent replies are, by how much their tokens surprise a judge model.

    Only surprise counts that exceeds the judge's mean surprise at a human token. So one broken
    joint costs much, and a reply gains nothing by being more predictable.

    Broken replies cost more than their share. Their n-grams are all new, so under a plain mean they
    would win more in diversity than they lose here.
    """

    def __init__(
        self, judge: Judge, sources: Sequence[Tokens], references: Sequence[Tokens]
    ) -> None:
        self.judge, self.sources = judge, sources
        self.usual = -float(np.concatenate(judge(sources, references)).mean())
        self._seen: dict[tuple[int, tuple[int, ...]], float] = {}  # excesses, in human tokens

    def __call__(self, replies: Sequence[Tokens]) -> float:
        """That of one reply for each source, from 0 to 1."""
        keys = list(enumerate(map(tuple, replies)))
        new = [key for key in keys if key not in self._seen]
        judged = self.judge([self.sources[row] for row, _ in new], [reply for _, reply in new])
        for key, log_probs in zip(new, judged, strict=True):
            excess = np.maximum(-log_probs - self.usual, 0).sum()
            self._seen[key] = float(excess / max(self.usual, 1e-6))
        excesses = np.array([self._seen[key] for key in keys])
        broken = (excesses > BROKEN).mean()
        return float(np.exp(-excesses / TOLERANCE).mean() * np.exp(-BROKEN_COST * broken))


def has_judge(run: Run) -> bool:
    return run.checkpoint("ar") is not None or run.language_model.exists()


def find_judge(run: Run, searcher: MmiHub) -> Judge:
    """The AR model for a search that has the n-gram model, and otherwise the n-gram model."""
    if not has_judge(run):
        raise UserError(f"the metric needs a judge of fluency: run `mmi-nat lm {run.folder}`")
    uses_lm = bool(searcher.options().ngram_lm)
    if run.language_model.exists() and not (uses_lm and run.checkpoint("ar")):
        if uses_lm:
            logger.warning("the search's own LM judges fluency: train ar/ for a fairer judge")
        lm = NgramModel.load(run.language_model, run.dictionary.symbols)
        return lambda _, replies: [lm.score(reply) for reply in replies]
    if searcher.decoder.capabilities.kind == "beam":
        logger.warning("the AR model judges its own fluency: run `mmi-nat lm` for a fairer judge")
    decoder = open_run(run, "ar", {"cpu": searcher.device.type == "cpu"}, tuned=False).decoder

    def judge(sources: Sequence[Tokens], replies: Sequence[Tokens]) -> list[np.ndarray]:
        scored = decoder.rescore(sources, [[reply] for reply in replies], decoder.options)
        return [candidate.token_log_probs() for (candidate,) in scored]

    return judge
