"""Prefix beam search over a graph lattice.

A hypothesis is a text with its distribution over the vertices where it may stand, so all paths
that spell one text are merged exactly. At each length, the beam goes through these steps:

    _predict    the probability of each token after each hypothesis
    _bound      the most that its gain and the LM can do for a token
    _offer      score the tokens that could enter the next beam
    _finish     score </s>
    _advance    make the best extensions the beam

Axes: G vertices, C candidate tokens, J source tokens, M constraint automata, H hypotheses, B the
widest beam, R the hypotheses of a group, whose next tokens are held at a time.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled, inlined, wide
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.constraints.automata import (
    DEAD,
    NO_AUTOMATA,
    ConstraintAutomata,
    follow,
)
from fairseq_mmi_nat.search.graph.banks import Banks, deposit, settle
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, empty_tree, spread, vertex_floor
from fairseq_mmi_nat.search.graph.objective import Objective, mark_repeats
from fairseq_mmi_nat.search.lm.automaton import advance
from fairseq_mmi_nat.search.lm.model import NgramModel, automaton_for
from fairseq_mmi_nat.search.model1.sentence import (
    NO_SENTENCE,
    SentenceGain,
    add_token,
    closing_gain,
    token_gain,
)

_GROUP = 16
_ROUNDING = 1e-5  # nats by which a bound is loosened
_LEAST_NATS = -50.0  # of a boost: one that overflows is still a bound, but not one that falls to 0


@dataclass(frozen=True)
class GraphSearch:
    """Maximises forward_weight * log p(y|x) + lm_weight * LM + gain_weight * gains, per length."""

    beam: int = 8
    forward_weight: float = 1.0
    lm_weight: float = 0.0
    gain_weight: float = 0.0
    once: bool = False
    """A repeated token earns its gain again only if that is negative."""
    block: bool = False
    """No token follows itself, and no trigram occurs twice."""
    threshold: float = math.inf
    """The nats by which a token may trail the likeliest, and a hypothesis the best of its bank."""

    def objective(
        self,
        lattice: GraphLattice,
        lm: NgramModel | None,
        lengths: tuple[int, int],
        constraints: ConstraintAutomata = NO_AUTOMATA,
        penalties: np.ndarray | None = None,
        gains: np.ndarray | SentenceGain | None = None,
    ) -> Objective:
        """`lengths` are the shortest and the longest.

        `gains`, which are those of each position [T, C] or of the sentence, replace the lattice's.
        """
        zeros, sentence = np.zeros(len(lattice.tokens)), NO_SENTENCE
        if isinstance(gains, SentenceGain):
            by_position, sentence = zeros[None], gains
        else:
            by_position = lattice.gains[None] if gains is None else gains
        return Objective(
            lattice,
            automaton_for(lm, lattice.tokens),
            constraints,
            by_position,
            zeros if penalties is None else penalties,
            sentence,
            zeros.astype(np.float32) if lm is None else lm.ceilings[lattice.tokens],
            int(lengths[0]),
            int(lengths[1]),
            float(self.forward_weight),
            float(self.lm_weight),
            float(self.gain_weight),
            self.once,
            self.block,
        )

    def run(self, objective: Objective) -> np.ndarray:
        """Return the tree, PREFIX [H], of every hypothesis that was ever in the beam.

        Each is also a finished text, whose `total` is -inf where it may not or cannot end.
        """
        constraints, room = objective.constraints, self.room(objective)
        used = grow_tree(as_compiled(objective), len(constraints.forced), room)
        return room.hypotheses.tree[:used]

    def room(self, objective: Objective) -> "Room":
        """The arrays in which one search after another can work, for objectives of this size."""
        banks = objective.constraints.banks
        size = max(1, min(self.beam, len(objective.lattice.tokens) ** objective.longest))
        margin = self.threshold * self.forward_weight if self.forward_weight else math.inf
        return Room(
            _Hypotheses.start(objective, size * banks),
            Group.empty(objective, math.exp(-self.threshold), vertex_floor(self.threshold)),
            Banks.empty(banks, size, margin),
        )


def as_compiled(objective: Objective) -> Objective:
    """Without constraints, the code that follows them is not even compiled."""
    is_free = objective.constraints is NO_AUTOMATA
    return objective._replace(constraints=None) if is_free else objective  # type: ignore[arg-type]


class _Hypotheses(NamedTuple):
    """The beam is a range of the tree's nodes, and the [B] arrays have a row for each of those."""

    tree: np.ndarray  # PREFIX [H]
    states: np.ndarray  # [H + 1, M] in the constraint automata; the last row is for trying a token
    needs: np.ndarray  # [H]
    sums: np.ndarray  # [2, B, J] of its tokens' ratios in the sentence's gain, by length % 2
    places: np.ndarray  # [B, G] the distribution of the vertex that emitted the last token
    reached: np.ndarray  # [B, G] that of the next vertex
    endings: np.ndarray  # [B] the probability of </s>

    @classmethod
    def start(cls, objective: Objective, widest: int) -> "_Hypotheses":
        """Make room for all the hypotheses of a search, of which the first is the empty text."""
        constraints, capacity = objective.constraints, 1 + widest * objective.longest
        starts = constraints.automata.starts
        states, needs = np.empty((capacity + 1, len(starts)), np.int32), np.empty(capacity, int)
        states[0], needs[0] = starts, constraints.need(starts)
        places, reached = np.empty((2, widest, len(objective.lattice.ends)))
        sums = np.empty((2, widest, objective.sentence.ratios.shape[1]))
        tree = empty_tree(capacity, objective.lm)
        return cls(tree, states, needs, sums, places, reached, np.empty(widest))


class Group(NamedTuple):
    """The tokens that may follow some hypotheses of the beam."""

    probs: np.ndarray  # [R, C] 0 for a token that is ruled out
    paid: np.ndarray  # [R, C] whether the hypothesis has had its gain
    boosts: np.ndarray  # [C] the bound, as a factor on the probability
    extremes: np.ndarray  # [2, J] the least and the most of the hypotheses' sums
    token_floor: float  # as a share of the likeliest token's probability
    vertex_floor: float

    @classmethod
    def empty(cls, objective: Objective, token_floor: float, vertex_floor: float) -> "Group":
        shape = (_GROUP, len(objective.lattice.tokens))
        extremes = np.empty((2, objective.sentence.ratios.shape[1]))
        arrays = (np.empty(shape), np.empty(shape, bool), np.empty(shape[1]), extremes)
        return cls(*arrays, token_floor, vertex_floor)


class Room(NamedTuple):
    hypotheses: _Hypotheses
    group: Group
    banks: Banks


@compiled(allocates=False, nogil=True, inline="always")
def grow_tree(objective: Objective, forced: int, room: Room) -> int:
    """Search, and return how many nodes the tree has. The first `forced` tokens may repeat."""
    hypotheses, group, banks = room
    _begin(hypotheses)
    first, stop = wide(0), wide(1)
    for length in range(objective.longest + 1):
        for need in range(len(banks.floors)):
            banks.floors[need] = -np.inf
        block = objective.block and length >= forced
        for start in range(0, stop - first, _GROUP):
            rows = range(start, min(start + _GROUP, stop - first))
            _predict(objective, hypotheses, first, rows, block, group)
            if length < objective.longest:
                _bound(objective, hypotheses.sums[length % 2], rows, length, group)
                _offer(objective, hypotheses, first, rows, group, banks)
        _finish(objective, hypotheses, first, stop)
        first, stop = stop, _advance(objective, hypotheses, first, stop, banks)
    return stop


@inlined()
def _begin(hypotheses: _Hypotheses) -> None:
    """The beam is the empty text, at vertex 0."""
    hypotheses.tree[0].total = 0
    for vertex in range(hypotheses.places.shape[1]):
        hypotheses.places[0, vertex] = vertex == 0
    for j in range(hypotheses.sums.shape[2]):
        hypotheses.sums[0, 0, j] = 0


@inlined()
def _predict(
    objective: Objective, hypotheses: _Hypotheses, first: int, rows: range, block: bool, out: Group
) -> None:
    """Follow the links from where each hypothesis stands, and sum what those vertices emit."""
    links, emissions, ends, _, _ = objective.lattice
    for row in rows:
        reached, probs = hypotheses.reached[row], out.probs[row - rows.start]
        spread(hypotheses.places[row], links, out.vertex_floor, reached)
        spread(reached, emissions, out.vertex_floor, probs)
        paid = out.paid[row - rows.start]
        mark_repeats(hypotheses.tree, first + row, paid, probs, objective.once, block)
        ending = 0.0
        for vertex in range(len(ends)):
            ending += reached[vertex] * ends[vertex]
        hypotheses.endings[row] = likeliest = ending
        for prob in probs:
            likeliest = max(likeliest, prob)
        floor = max(likeliest * out.token_floor, TINY)
        for choice in range(len(probs)):
            probs[choice] *= probs[choice] >= floor


@inlined()
def _bound(objective: Objective, sums: np.ndarray, rows: range, length: int, out: Group) -> None:
    """Find the `boosts`, which spare scoring hopeless tokens. They hold for the whole group."""
    least, most = out.extremes[0], out.extremes[1]
    for j in range(len(least)):
        least[j], most[j] = np.inf, 0
        for row in rows:
            least[j], most[j] = min(least[j], sums[row, j]), max(most[j], sums[row, j])
    gains = objective.gains[min(length, len(objective.gains) - 1)]
    for choice in range(len(gains)):
        total = 0.0
        for row in range(rows.stop - rows.start):
            total += out.probs[row, choice]
        out.boosts[choice] = 0
        if total:
            gain = gains[choice] + token_gain(
                objective.sentence, least, most, length, choice, False
            )
            nats = objective.gain_weight * gain - objective.penalties[choice]
            nats += objective.lm_weight * objective.lm_ceilings[choice]
            out.boosts[choice] = math.exp(max(nats / objective.forward_weight, _LEAST_NATS))


@inlined()
def _offer(
    objective: Objective,
    hypotheses: _Hypotheses,
    first: int,
    rows: range,
    group: Group,
    banks: Banks,
) -> None:
    """Put into the banks the extensions that are good enough.

    Logs and the LM are the cost. So each hypothesis first offers its most promising token, which
    raises the banks' floors, and then only those others that could still reach a floor.
    """
    for sweep in range(2):
        for row in rows:
            node, probs = first + row, group.probs[row - rows.start]
            least = 0.0
            if not hypotheses.needs[node]:
                lacking = banks.floors[0] - hypotheses.tree[node].total
                least = math.exp(lacking / objective.forward_weight - _ROUNDING)
            if not sweep:
                for choice in range(len(probs)):
                    least = max(least, probs[choice] * group.boosts[choice])
            for choice in range(len(probs)):
                # Written so that NaN, which a forward weight of 0 may give, spares nothing.
                if probs[choice] and not probs[choice] * group.boosts[choice] < least:
                    is_paid = group.paid[row - rows.start, choice]
                    _extend(objective, hypotheses, node, row, choice, probs[choice], is_paid, banks)
                    probs[choice] = 0  # so that it is not offered twice


@inlined()
def _extend(
    objective: Objective,
    hypotheses: _Hypotheses,
    node: int,
    row: int,
    choice: int,
    prob: float,
    is_paid: bool,
    banks: Banks,
) -> None:
    """Score a hypothesis with one more token, and deposit it in the bank of its need."""
    prefix, token = hypotheses.tree[node], objective.lattice.tokens[choice]
    length, states = wide(prefix.length), hypotheses.states
    need = _need(objective.constraints, states[node], length, token, states[-1])
    if need == DEAD:
        return
    gain = objective.gains[min(length, len(objective.gains) - 1), choice]
    sums = hypotheses.sums[length % 2, row]
    gain = min(gain, 0.0) if is_paid else gain
    gain += token_gain(objective.sentence, sums, sums, length, choice, is_paid)
    forward = math.log(prob)
    logprob, lm_state = advance(objective.lm, wide(prefix.state), token)
    total = prefix.total + objective.forward_weight * forward + objective.gain_weight * gain
    total += objective.lm_weight * logprob - objective.penalties[choice]
    if total >= banks.floors[need]:
        new = banks.heaps[need, 0]
        new.parent, new.choice, new.length, new.state = node, choice, length + 1, lm_state
        new.forward, new.lm, new.total, new.is_paid = forward, logprob, total, is_paid
        deposit(banks, need)


@inlined()
def _need(
    constraints: ConstraintAutomata | None,
    states: np.ndarray,
    position: int,
    token: int,
    after: np.ndarray,
) -> int:
    if constraints is None:
        return 0
    return follow(constraints, states, position, token, after)


@inlined()
def _finish(objective: Objective, hypotheses: _Hypotheses, first: int, stop: int) -> None:
    """Add </s> to the total of each hypothesis in the beam, or -inf where it may not end."""
    for node in range(first, stop):
        prefix, prob = hypotheses.tree[node], hypotheses.endings[node - first]
        if prefix.length < objective.shortest or prob < TINY or hypotheses.needs[node]:
            prefix.total = -np.inf
            continue
        prefix.end = forward = math.log(prob)
        prefix.end_lm = advance(objective.lm, wide(prefix.state), wide(EOS))[0]
        prefix.total += objective.forward_weight * forward + objective.lm_weight * prefix.end_lm
        sums = hypotheses.sums[prefix.length % 2, node - first]
        gain = closing_gain(objective.sentence, sums, wide(prefix.length))
        prefix.total += objective.gain_weight * gain


@inlined()
def _advance(
    objective: Objective, hypotheses: _Hypotheses, first: int, stop: int, banks: Banks
) -> int:
    """Move the banks' extensions into the tree as the next beam, and return where that stops."""
    tree, states, needs, sums, places, reached, _ = hypotheses
    _, emissions, _, tokens, _ = objective.lattice
    end = stop
    for need in range(len(banks.heaps)):
        heap, start = banks.heaps[need], end
        # A heap yields its worst first. The best stands first in the tree, to prune the soonest.
        for count in range(banks.counts[need], 0, -1):
            if heap[1].total >= banks.floors[need]:
                tree[start + count - 1], needs[start + count - 1] = heap[1], need
                end += 1
            heap[0] = heap[count]
            settle(heap, count - 1, wide(1))
        banks.counts[need] = 0
    for node in range(stop, end):
        new, row = tree[node], node - stop
        parent, choice, length = new.parent - first, wide(new.choice), wide(new.length - 1)
        scale = math.exp(-np.float64(new.forward))
        for vertex in range(len(emissions)):
            places[row, vertex] = reached[parent, vertex] * emissions[vertex, choice] * scale
        before, after = sums[length % 2, parent], sums[new.length % 2, row]
        add_token(objective.sentence, before, choice, new.is_paid, after)
        _need(objective.constraints, states[new.parent], length, tokens[choice], states[node])
    return end
