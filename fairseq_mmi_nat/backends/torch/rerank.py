"""Reranking by the autoregressive pair (Eq. 3)."""

from dataclasses import replace

import numpy as np
import torch

from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, NotFiniteError, best_first
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.models.ar_pair import ArDirections
from fairseq_mmi_nat.models.teacher_forcing import token_log_probs
from fairseq_mmi_nat.tensors import Sentences

Key = tuple[int, tuple[int, ...]]  # a sentence's row, and a reply to it


class Rescorer:
    """Scores replies to one batch of sources. No reply is scored twice."""

    def __init__(self, models: ArDirections, source: Sentences, budget: int) -> None:
        self.models, self.source, self.budget = models, source, budget
        self.forward: dict[Key, np.ndarray] = {}
        self.backward: dict[Key, np.ndarray] = {}

    def score(self, found: NBest, backward: bool) -> NBest:
        keyed = [[((row, c.tokens), c) for c in group] for row, group in enumerate(found)]
        self.forward.update(
            (key, c.ar_forward) for group in keyed for key, c in group if c.ar_forward is not None
        )
        keys = [key for group in keyed for key, _ in group]
        self._fill(self.forward, keys, backward=False)
        if backward:
            self._fill(self.backward, keys, backward=True)
        return [
            [
                replace(c, ar_forward=self.forward[key], ar_backward=self.backward.get(key))
                for key, c in group
            ]
            for group in keyed
        ]

    def _fill(self, known: dict[Key, np.ndarray], keys: list[Key], backward: bool) -> None:
        missing = [key for key in dict.fromkeys(keys) if key not in known]
        if not missing:
            return
        device = self.source.tokens.device
        rows = torch.tensor([row for row, _ in missing], device=device)
        replies = Sentences.from_lists([tokens for _, tokens in missing], device)
        if backward:
            models, given, wanted = self.models.backward, replies, self.source.select(rows)
        else:
            models, given, wanted = self.models.forward, self.source, replies
        sentence = None if backward else rows
        log_probs = token_log_probs(models, given, sentence, wanted, self.budget).cpu().numpy()
        if np.isnan(log_probs).any():
            raise NotFiniteError
        ends = wanted.with_eos().lengths.tolist()
        known.update((k, row[:end]) for k, row, end in zip(missing, log_probs, ends, strict=True))


def mmi_score(candidate: Candidate, options: DecodingOptions) -> float:
    """(1 - λ) log p(y|x) + λ log p(x|y): of per-token means as in Li et al.'s code, or of sums.

    The score by which a lattice search proposed the candidate may keep a say.
    """
    assert candidate.ar_forward is not None
    weight, length = options.eq3_lambda, len(candidate.ar_forward)
    forward = candidate.ar_forward.sum() / (1 if options.rerank_sums else length**options.lenpen)
    score = (1 - weight) * (forward + options.length_reward * len(candidate.tokens))
    if weight and (backward := candidate.ar_backward) is not None:
        score += weight * backward.sum() / (1 if options.rerank_sums else len(backward))
    return float(score + options.proposal_weight * candidate.score)


def rerank(candidates: list[Candidate], options: DecodingOptions) -> list[Candidate]:
    return best_first([replace(c, score=mmi_score(c, options)) for c in candidates])
