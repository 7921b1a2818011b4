"""Word alignment by IBM model 1, and carrying a stretch of a source over to its translation."""

import math
from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.placeholders.patterns import ALNUM, compiled
from fairseq_mmi_nat.search.model1.table import Model1Table, ratio_rows

UNIT = compiled(
    rf"⟦\w+⟧|{ALNUM}+(?:(?:[\-'’]|(?<=\d)[.,:](?=\d)){ALNUM}+)*|[\p{{Katakana}}ー]+|\S\p{{M}}*"
)
"""What is aligned: a slot, a word, a sign, or a character of a script without spaces."""
TENSION = 3.0  # how strongly links keep to the diagonal, as in Dyer et al. 2013
IDENTICAL = 1000.0  # the ratio of a unit that stands on both sides
TOLL = 0.05  # for each unit of a stretch, so that it takes in none without cause

Units = Sequence[tuple[str, Sequence[int]]]
"""A sentence's units, each with its tokens."""


def link_probs(source: Units, target: Units, table: Model1Table | None) -> np.ndarray:
    """[S, T] how likely each source unit is to have become each target unit. Rows sum to 1."""
    places = [(np.arange(len(side)) + 0.5) / len(side) for side in (source, target)]
    prior = np.exp(-TENSION * abs(places[0][:, None] - places[1]))
    same = IDENTICAL * np.array([[x == y for y, _ in target] for x, _ in source])
    (x, x_owners), (y, y_owners) = map(_flattened, (source, target))
    if table is None:
        ratios = np.ones((len(x), len(target)))
    else:
        ratios = ratio_rows(table, x, y).T @ y_owners
    by_token = (ratios + x_owners @ same + 1e-6) * (x_owners @ prior)
    by_unit = x_owners.T @ (by_token / by_token.sum(1, keepdims=True))
    return by_unit / by_unit.sum(1, keepdims=True)


def _flattened(units: Units) -> tuple[np.ndarray, np.ndarray]:
    """The tokens [N], and which unit owns each [N, U]."""
    tokens = np.array([token for _, own in units for token in own], np.int64)
    return tokens, np.eye(len(units)).repeat([len(own) for _, own in units], 0)


def best_stretch(links: np.ndarray, stretch: range, within: Sequence[range]) -> range:
    """The target units that best translate a stretch of the source, inside one of these ranges."""
    inside = links[stretch.start : stretch.stop].sum(0)
    gains = (2 * inside - links.sum(0) - TOLL).tolist()
    best, most = range(within[0].start, within[0].start), -math.inf
    for free in within:  # Kadane's algorithm
        start, total = free.start, 0.0
        for unit in free:
            start, total = (start, total + gains[unit]) if total > 0 else (unit, gains[unit])
            if total > most:
                best, most = range(start, unit + 1), total
    return best


def best_gap(links: np.ndarray, gap: int, within: range) -> int:
    """The gap among these target units that the fewest links cross, for a gap of the source."""
    totals = np.append(0, np.cumsum(links[:gap].sum(0) - links[gap:].sum(0)))
    return within.start + int(totals[within.start : within.stop + 1].argmax())
