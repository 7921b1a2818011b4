"""What a search over a graph lattice maximises, and the rules on repeats that all searches share.

Axes: C candidate tokens, J source tokens, T positions.
"""

from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import inlined
from fairseq_mmi_nat.search.constraints.automata import ConstraintAutomata
from fairseq_mmi_nat.search.graph.lattice import GraphLattice
from fairseq_mmi_nat.search.lm.automaton import Automaton
from fairseq_mmi_nat.search.model1.sentence import SentenceGain


class Objective(NamedTuple):
    """All that scores a text in one search, as compiled code takes it. See `GraphSearch`."""

    lattice: GraphLattice
    lm: Automaton
    constraints: ConstraintAutomata
    gains: np.ndarray  # [T, C] at each position; the last row serves all later ones
    penalties: np.ndarray  # [C] taken from the total at every use of a candidate
    sentence: SentenceGain  # adds to the `gains`
    lm_ceilings: np.ndarray  # float32 [C] the most that the LM gives each candidate
    shortest: int
    longest: int
    forward_weight: float
    lm_weight: float
    gain_weight: float
    once: bool
    block: bool


@inlined()
def mark_repeats(
    tree: np.ndarray, node: int, paid: np.ndarray, probs: np.ndarray, once: bool, block: bool
) -> None:
    """Mark in `paid` [C] the gains that a hypothesis has had, and zero its blocked `probs` [C]."""
    for choice in range(len(paid)):
        paid[choice] = False
    last, before = tree[node].choice, tree[tree[node].parent].choice
    if block and node:
        probs[last] = 0
    while node:
        here, previous = tree[node], tree[tree[node].parent]
        paid[here.choice] = once
        if block and previous.choice == last and tree[previous.parent].choice == before:
            probs[here.choice] = 0
        node = here.parent
