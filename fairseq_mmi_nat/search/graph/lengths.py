"""The lengths that a graph is likely to write, and how texts of unlike lengths compete."""

import math
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled, inlined
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, spread, vertex_floor

UNLIKELY_TAIL = 1e-3


class LengthWeights(NamedTuple):
    penalty: float  # the power of the length by which a total is divided
    reward: float  # for each token
    prior: float  # on the log-probability of the length


@inlined()
def across_lengths(totals: Any, lengths: Any, log_priors: Any, weights: LengthWeights) -> Any:
    """The final score of one text, or of an array of them."""
    added = weights.reward * lengths + weights.prior * log_priors
    return totals / (lengths + 1.0) ** weights.penalty + added


def length_probs(lattice: GraphLattice, threshold: float = math.inf) -> np.ndarray:
    """[G - 1] the probability that the graph writes 0, 1, ... tokens, of any kind."""
    rows = np.empty((3, len(lattice.ends)))
    return rows[0, : sum_lengths(lattice, vertex_floor(threshold), rows)]


@compiled(allocates=False)
def sum_lengths(lattice: GraphLattice, floor: float, rows: np.ndarray) -> int:
    """Write `length_probs` into the first of the `rows` [3, G], and return how many they are."""
    links, _, ends, _, _ = lattice
    probs, place, reached = rows[0], rows[1], rows[2]
    for vertex in range(len(ends)):
        place[vertex] = vertex == 0
    for length in range(len(ends) - 1):
        spread(place, links, floor, reached)
        ending = 0.0
        for vertex in range(len(ends)):
            ending += reached[vertex] * ends[vertex]
            place[vertex] = reached[vertex] * (1 - ends[vertex])
        probs[length] = ending
    return len(ends) - 1


@inlined()
def longest_possible(probs: np.ndarray, limit: int) -> int:
    """The most tokens that the graph can write, but no more than `limit`."""
    length = len(probs) - 1
    while length > 1 and probs[length] < TINY:
        length -= 1
    return min(limit, length)


@inlined()
def longest_likely(probs: np.ndarray, shortest: int) -> int:
    """The length past which lies only a negligible share of the texts from `shortest` up."""
    spare = 0.0
    for length in range(shortest, len(probs)):
        spare += UNLIKELY_TAIL * probs[length]
    for length in range(len(probs) - 1, shortest, -1):
        spare -= probs[length]
        if spare < 0:
            return length
    return shortest


@inlined()
def likeliest(probs: np.ndarray, shortest: int, longest: int) -> int:
    """The likeliest length up to `longest`, or `shortest` if that is more."""
    best = 0
    for length in range(longest + 1):
        best = length if probs[length] > probs[best] else best
    return max(shortest, best)
