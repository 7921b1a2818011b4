"""Sharing a line's required phrases out among its sentences."""

from collections.abc import Callable, Sequence

import numpy as np

from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER

IMPOSSIBLE = 1e6  # the loss of a sentence that cannot hold a phrase


def in_order(losses: np.ndarray) -> list[int]:
    """For phrases that must stand in order, the sentences with the least sum of `losses` [P, S]."""
    totals = losses.copy()
    for phrase in range(1, len(totals)):
        totals[phrase] += np.minimum.accumulate(totals[phrase - 1])
    chosen, last = [], totals.shape[1] - 1
    for row in totals[::-1]:
        chosen.append(last := int(row[: last + 1].argmin()))
    return chosen[::-1]


def shared_out(
    entries: Sequence[str], sentences: int, losses: Callable[[str], Sequence[float]]
) -> list[list[str]]:
    """Each sentence's entries of --require-words. `losses` are what a phrase costs each score."""
    own: list[list[str]] = [[] for _ in range(sentences)]
    for entry in entries:
        phrases = list(filter(str.strip, entry.split(IN_ORDER)))
        chosen = [0] * len(phrases)
        if sentences > 1 and phrases:
            chosen = in_order(np.array(list(map(losses, phrases))))
        for sentence in dict.fromkeys(chosen):
            placed = zip(phrases, chosen, strict=True)
            own[sentence].append(IN_ORDER.join(x for x, place in placed if place == sentence))
    return own
