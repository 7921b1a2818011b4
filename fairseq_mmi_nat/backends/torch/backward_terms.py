"""What the backward models say of finished texts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.backends.torch.rerank import Rescorer
from fairseq_mmi_nat.decoding.answers import placed_tokens, with_specificity
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.tensors import PLACEHOLDER, Sentences, Slots, mean, mean_if_all


def token_terms(
    models: Sequence[BackwardScorer], source: Sentences, placed: Sequence[np.ndarray], budget: int
) -> list[np.ndarray]:
    """For each source, from [3, P] tokens, positions and lengths to [2, P] scores and gains."""
    counts = [own.shape[1] for own in placed]
    if not any(counts):
        return [np.zeros((2, 0)) for _ in placed]
    rows = np.arange(len(placed)).repeat(counts)
    columns = torch.from_numpy(np.vstack([rows, np.concatenate(placed, 1)]))
    columns = columns.to(source.tokens.device)
    slots, tokens = Slots(columns[0], *columns[2:]), columns[1, :, None]

    def score(tokens: Tensor) -> Tensor:
        return mean([model.score(source, slots, tokens, budget) for model in models])[:, 0]

    backward, neutral = score(tokens), mean_if_all([m.neutral_score(source) for m in models])
    silent = score(tokens * 0 + PLACEHOLDER) if neutral is None else neutral[slots.sentence]
    values = torch.stack([backward, backward - silent]).cpu().double().numpy()
    return np.split(values, np.cumsum(counts)[:-1], 1)


def specificity_by_tokens(
    models: Sequence[BackwardScorer], source: Sentences, found: NBest, budget: int
) -> NBest:
    terms = token_terms(models, source, list(map(placed_tokens, found)), budget)
    lines = zip(found, terms, source.lengths.tolist(), strict=True)
    return [with_specificity(group, own[1], length) for group, own, length in lines]


def specificity_by_sentence(rescorer: Rescorer, found: NBest) -> NBest:
    """The same measure from the AR backward model, to which a blank reply says nothing."""
    scored = rescorer.score([[*group, Candidate(())] for group in found], backward=True)
    sums = [[c.parts()["ar_backward"] for c in group] for group in scored]
    return [
        [
            replace(c, specificity=float(x - own[-1]) / length)
            for c, x in zip(group, own, strict=False)
        ]
        for group, own, length in zip(found, sums, rescorer.source.lengths.tolist(), strict=True)
    ]
