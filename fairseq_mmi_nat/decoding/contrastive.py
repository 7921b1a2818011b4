"""Eq. 3 for a graph and its contrastive backward model, which scores only whole replies.

A reply of L tokens scores

    (1 - λ) [(forward + w lm) / (L + 1)^lenpen + reward L + v log p(L | x)] + λ PMI

where the PMI is log p(x | y) - log p(x). Unless it is given, lenpen is 0, so the terms are sums.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.decoding import graph
from fairseq_mmi_nat.decoding.backend import Batch
from fairseq_mmi_nat.decoding.candidate import (
    Candidate,
    NBest,
    NotFiniteError,
    Tokens,
    best_first,
)
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup

MOST_LM_WEIGHT = 1.0  # in the search, where no PMI holds the LM to the source
TOKEN_NATS = 3.0  # what a token is taken to cost where there is no LM to ask


class Terms(NamedTuple):
    """The parts of the formula for some replies, in arrays of one shape."""

    forward: np.ndarray
    lm: np.ndarray
    lengths: np.ndarray
    length_log_probs: np.ndarray | float
    pmi: np.ndarray

    @classmethod
    def estimated(cls, lm: np.ndarray | None, lengths: np.ndarray, pmi: np.ndarray) -> "Terms":
        """Without the graph: by Bayes' rule, log p(y | x) is log p(y) + PMI."""
        if lm is None:
            return cls(pmi - TOKEN_NATS * (lengths + 1), np.zeros_like(pmi), lengths, 0.0, pmi)
        return cls(lm + pmi, lm, lengths, 0.0, pmi)

    @classmethod
    def of(cls, candidates: Sequence[Candidate], pmi: np.ndarray) -> "Terms":
        """A reply that is too long for the graph gets the estimate, so that it can still win."""
        parts = [candidate.parts() for candidate in candidates]
        forward, priors = (np.array([x[name] for x in parts]) for name in ("forward", "length"))
        lm = np.array([x["lm"] for x in parts]) if parts and "lm" in parts[0] else None
        guess = cls.estimated(lm, np.array([len(x.tokens) for x in candidates]), pmi)
        fits = priors > np.log(TINY)
        forward = np.where(fits, forward, guess.forward)
        return guess._replace(forward=forward, length_log_probs=priors * fits)

    def scores(self, options: DecodingOptions) -> np.ndarray:
        fluency = self.forward + options.ngram_weight * self.lm
        if options.lenpen:
            fluency = fluency / (self.lengths + 1.0) ** options.lenpen
        prior = options.length_reward * self.lengths + options.length_weight * self.length_log_probs
        return (1 - options.eq7_lambda) * (fluency + prior) + options.eq7_lambda * self.pmi


def propose(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    """Search without a backward term, and rank the finalists by the formula."""
    count = options.nbest if options.sampling else graph.finalist_count(options)
    # Finalists are picked by the token, or all would be short.
    searching = replace(options, mmi_lambda=0.0, lenpen=1.0, length_reward=0.0, nbest=count)
    searching.ngram_weight = min(options.ngram_weight, MOST_LM_WEIGHT)
    nbest = graph.propose(batch, searching, setups)
    replies = [[candidate.tokens for candidate in group] for group in nbest]
    return list(map(best_first, _with_pmi(batch, nbest, pmi_of(batch, replies), options)))


def score(
    batch: Batch,
    replies: Sequence[Sequence[Tokens]],
    options: DecodingOptions,
    pmi: Sequence[np.ndarray] | None = None,
) -> NBest:
    """Score each source's given replies, in their order. Give their `pmi` if it is known."""
    nbest = graph.score(batch, replies, replace(options, mmi_lambda=0.0))
    return _with_pmi(batch, nbest, pmi_of(batch, replies) if pmi is None else pmi, options)


def pmi_of(batch: Batch, replies: Sequence[Sequence[Tokens]]) -> list[np.ndarray]:
    if not any(replies):
        return [np.zeros(0)] * len(replies)
    vectors = batch.backend.reply_vectors([reply for group in replies for reply in group])
    groups = np.split(vectors, np.cumsum(list(map(len, replies)))[:-1])
    return [group @ turn for group, turn in zip(groups, batch.turn_vectors, strict=True)]


def _with_pmi(
    batch: Batch, nbest: NBest, pmi: Sequence[np.ndarray], options: DecodingOptions
) -> NBest:
    scored = []
    for group, values, length in zip(nbest, pmi, batch.source_lengths, strict=True):
        if np.isnan(values).any():
            raise NotFiniteError
        scores = Terms.of(group, values.astype(float)).scores(options).tolist()
        scored.append(
            [
                replace(candidate, score=total, pmi=nats, specificity=nats / length)
                for candidate, total, nats in zip(group, scores, values.tolist(), strict=True)
            ]
        )
    return scored
