"""A graph lattice, and the prefix beam search over it.

A hypothesis is a text with its distribution over the vertices where it may stand, so all paths
that spell one text are merged exactly. Axes: G vertices, C candidate tokens, H hypotheses.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.chain.batch import flat_automaton
from fairseq_mmi_nat.search.constraints.automata import (
    DEAD,
    NO_AUTOMATA,
    ConstraintAutomata,
    follow,
    need_of,
)
from fairseq_mmi_nat.search.lm.automaton import Automaton, advance, start_state
from fairseq_mmi_nat.search.lm.model import NgramModel

TINY = 1e-300
"""The probability of what a graph cannot spell: as unlikely as a float can say, not impossible."""
UNLIKELY_TAIL = 1e-3
_GROUP = 16  # hypotheses whose next tokens are weighed together
_ROUNDING = 1e-6  # nats by which a bound is loosened
_MOST_NATS = 600.0  # whose exponential is still a finite double
_VECTORISED = {"reassoc", "contract"}

# A hypothesis, with the unweighted scores of its last token and of </s> after it.
PREFIX = np.dtype(
    [(name, "i4") for name in ("parent", "choice", "length", "state")]
    + [(name, "f4") for name in ("forward", "lm", "end", "end_lm")]
    + [("total", "f8")],  # weighted, and with </s> once the search has left it
    align=True,
)


class GraphLattice(NamedTuple):
    """Probabilities, as contiguous doubles. Vertex 0 starts every path and emits nothing."""

    links: np.ndarray  # [G, G] from a vertex to each later one
    emissions: np.ndarray  # [G, C]
    ends: np.ndarray  # [G] of </s>, which ends a path
    tokens: np.ndarray  # int64 [C], distinct
    gains: np.ndarray  # [C] in nats: what a token tells about the source, wherever it stands


class SearchModifiers(NamedTuple):
    """What a caller adds to the search of one lattice."""

    constraints: ConstraintAutomata = NO_AUTOMATA
    penalties: np.ndarray | None = None  # [C] taken from the total at every use of a candidate
    position_gains: np.ndarray | None = None  # [T, C] for each position, in place of the lattice's

    def arrays(self, lattice: GraphLattice) -> tuple[np.ndarray, np.ndarray]:
        """The gains, whose last row serves all later positions, and the penalties."""
        gains = lattice.gains[None] if self.position_gains is None else self.position_gains
        return gains, np.zeros(len(lattice.tokens)) if self.penalties is None else self.penalties


NO_MODIFIERS = SearchModifiers()


def language_of(tokens: np.ndarray, lm: NgramModel | None) -> Automaton:
    if lm is None:
        return flat_automaton(tokens)
    lm.check_tokens(tokens)
    return lm.automaton


def mixture(lattices: Sequence[GraphLattice]) -> GraphLattice:
    """Graphs over the same tokens, side by side: a text gets the mean of its probabilities."""
    if len(lattices) == 1:
        return lattices[0]
    starts = np.cumsum([0, *(len(lattice.ends) for lattice in lattices)])
    links = np.zeros((starts[-1], starts[-1]))
    for lattice, start, stop in zip(lattices, starts, starts[1:], strict=False):
        links[start + 1 : stop, start:stop] = lattice.links[1:]
        links[0, start:stop] = lattice.links[0] / len(lattices)
    return lattices[0]._replace(
        links=links,
        emissions=np.concatenate([lattice.emissions for lattice in lattices]),
        ends=np.concatenate([lattice.ends for lattice in lattices]),
    )


@dataclass(frozen=True)
class GraphSearch:
    """Maximises forward_weight * log p(y|x) + lm_weight * LM + gain_weight * gains, per length."""

    beam: int = 8
    forward_weight: float = 1.0
    lm_weight: float = 0.0
    gain_weight: float = 0.0
    once: bool = False
    """A token's later copies keep a loss, but no gain."""
    block: bool = False
    """No token follows itself, and no three tokens stand twice."""

    def run(
        self,
        lattice: GraphLattice,
        lm: NgramModel | None,
        shortest: int,
        longest: int,
        modifiers: SearchModifiers = NO_MODIFIERS,
    ) -> np.ndarray:
        """PREFIX [H]: all that was ever in the beam, as a tree whose root, the empty text, is 0.

        Each is also a finished text, whose `total` is -inf where it may not or cannot end.
        """
        tokens, automaton = lattice.tokens, language_of(lattice.tokens, lm)
        ceilings = (np.zeros(len(tokens)) if lm is None else lm.ceilings[tokens]).astype(np.float32)
        weights = (float(self.forward_weight), float(self.lm_weight), float(self.gain_weight))
        limits = (int(self.beam), int(shortest), int(longest))
        steered = (modifiers.constraints, *modifiers.arrays(lattice))
        return _search(
            lattice, automaton, ceilings, weights, limits, self.once, self.block, *steered
        )


@compiled(nogil=True, fastmath=_VECTORISED, forceinline=True)
def _spread(weights: np.ndarray, matrix: np.ndarray, first: int, out: np.ndarray) -> None:
    """out = weights @ matrix, where the weights before `first` are 0."""
    out[:] = 0
    for row in range(first, len(weights)):
        weight = weights[row]
        for column in range(len(out)):
            out[column] += weight * matrix[row, column]


@compiled(nogil=True)
def _boosts(
    gains: np.ndarray,
    penalties: np.ndarray,
    ceilings: np.ndarray,
    weights: tuple[float, float, float],
) -> tuple[np.ndarray, bool]:
    """[C] the most that its gain and the LM can do for a candidate, as a factor on its probability.

    And whether doubles can hold these factors.
    """
    (forward_weight, lm_weight, gain_weight), boosts = weights, np.ones(len(ceilings))
    for choice in range(len(boosts)):
        gain = gains[0, choice]
        for position in range(1, len(gains)):
            gain = max(gain, gains[position, choice])
        most = gain_weight * gain + lm_weight * ceilings[choice] - penalties[choice]
        if not abs(most) < _MOST_NATS * forward_weight:
            return boosts, False
        boosts[choice] = np.exp(most / forward_weight)
    return boosts, True


@compiled(nogil=True, forceinline=True)
def _favourite(probs: np.ndarray, boosts: np.ndarray) -> int:
    best, highest = 0, 0.0
    for choice in range(len(probs)):
        if probs[choice] * boosts[choice] > highest:
            best, highest = choice, probs[choice] * boosts[choice]
    return best


@compiled(nogil=True, forceinline=True)
def mark_history(
    tree: np.ndarray, node: int, paid: np.ndarray, probs: np.ndarray, once: bool, block: bool
) -> None:
    """Mark the choices whose gain this hypothesis has had, and zero those that may not follow."""
    paid[:] = False
    last, before = tree[node].choice, tree[tree[node].parent].choice
    if block and node:
        probs[last] = 0
    while node:
        here, previous = tree[node], tree[tree[node].parent]
        paid[here.choice] = once
        if block and previous.choice == last and tree[previous.parent].choice == before:
            probs[here.choice] = 0
        node = here.parent


@compiled(nogil=True)
def _search(
    lattice: GraphLattice,
    lm: Automaton,
    ceilings: np.ndarray,
    weights: tuple[float, float, float],
    limits: tuple[int, int, int],
    once: bool,
    block: bool,
    rules: ConstraintAutomata,
    position_gains: np.ndarray,
    penalties: np.ndarray,
) -> np.ndarray:
    links, emissions, ends, tokens, _ = lattice
    (forward_weight, lm_weight, gain_weight), (beam, shortest, longest) = weights, limits
    size, width = emissions.shape
    capacity, widest = 1, 1
    for _ in range(longest):
        widest = min(beam * rules.banks, widest * width)
        capacity += widest
    tree = np.zeros(capacity, PREFIX)
    tree[0].choice, tree[0].state = -1, start_state(lm)
    places, reached = np.zeros((max(widest, 1), size)), np.zeros((max(widest, 1), size))
    places[0, 0] = 1
    probs, paid = np.empty((_GROUP, width)), np.empty((_GROUP, width), np.bool_)
    boosts, bounded = _boosts(position_gains, penalties, ceilings, weights)
    ruled = len(rules.automata.starts) + len(rules.forced) > 0
    states = np.empty((capacity, len(rules.automata.starts)), np.int32)  # in the rules
    needs, after = np.zeros(capacity, np.int64), rules.automata.starts.copy()
    for index, state in enumerate(after):
        states[0, index] = state
    needs[0] = need_of(rules, after)
    # A heap for each need, the worst on top.
    banks = [[(0.0, 0, 0, 0, 0.0, 0.0) for _ in range(0)] for _ in range(rules.banks)]
    free = banks[0]
    first, used = 0, 1  # the beam is tree[first:used]
    for length in range(longest + 1):
        gains = position_gains[min(length, len(position_gains) - 1)]
        for node in range(first, used):
            _spread(places[node - first], links, length, reached[node - first])
        for start in range(first, used if length < longest else first, _GROUP):
            count = min(_GROUP, used - start)
            for row in range(count):
                _spread(reached[start + row - first], emissions, length + 1, probs[row])
                blocks = block and length >= len(rules.forced)
                mark_history(tree, start + row, paid[row], probs[row], once, blocks)
            # Logs and the LM are the cost. So each hypothesis first offers its favourite, which
            # fills the beam well, and then the others that could enter it at best.
            for turn in range(2 * count):
                row, low, high = turn % count, 0, width
                prefix, own = tree[start + row], probs[row]
                if turn < count:
                    low = _favourite(own, boosts)
                    high = low + 1
                needed = 0.0
                if bounded and len(free) == beam and not needs[start + row]:
                    needed = np.exp((free[0][0] - prefix.total) / forward_weight - _ROUNDING)
                for choice in range(low, high):
                    if own[choice] * boosts[choice] < needed or own[choice] < TINY:
                        continue
                    need = 0
                    if ruled:
                        need = follow(rules, states[start + row], length, tokens[choice], after)
                        if need == DEAD:
                            continue
                    forward, own[choice] = np.log(own[choice]), 0.0
                    gain = min(gains[choice], 0.0) if paid[row, choice] else gains[choice]
                    logprob, state = advance(lm, np.int64(prefix.state), tokens[choice])  # type: ignore[arg-type]
                    total = prefix.total + forward_weight * forward + gain_weight * gain
                    total += lm_weight * logprob - penalties[choice]
                    entry = (total, -start - row, -choice, state, forward, logprob)
                    best = banks[need]
                    if len(best) < beam:
                        heapq.heappush(best, entry)
                    elif entry > best[0]:
                        heapq.heapreplace(best, entry)
        for node in range(first, used):
            prefix, end = tree[node], 0.0
            for vertex in range(size):
                end += reached[node - first, vertex] * ends[vertex]
            if length < shortest or end < TINY or needs[node]:
                prefix.total = -np.inf
            else:
                prefix.end = np.log(end)
                prefix.end_lm = advance(lm, np.int64(prefix.state), np.int64(EOS))[0]  # type: ignore[arg-type]
                prefix.total += forward_weight * np.log(end) + lm_weight * prefix.end_lm
        count = 0
        for need, best in enumerate(banks):
            count += len(best)
            # Best first, which prunes the others soonest.
            for rank in range(count - 1, count - 1 - len(best), -1):
                total, parent, choice, state, forward, logprob = heapq.heappop(best)
                new, scale = tree[used + rank], np.exp(-forward)
                new.parent, new.choice, new.length, new.state = -parent, -choice, length + 1, state
                new.forward, new.lm, new.total = forward, logprob, total
                for vertex in range(size):
                    arriving = reached[new.parent - first, vertex]
                    places[rank, vertex] = arriving * emissions[vertex, new.choice] * scale
                if ruled:
                    needs[used + rank] = need
                    follow(rules, states[-parent], length, tokens[-choice], states[used + rank])
        first, used = used, used + count
    return tree[:used]


@compiled(nogil=True)
def read_texts(
    tree: np.ndarray, tokens: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of these hypotheses: tokens [N, T], lengths [N], and forward and LM scores [N, T + 1]."""
    lengths, longest = np.zeros(len(nodes), np.int64), 0
    for row in range(len(nodes)):
        lengths[row] = tree[nodes[row]].length
        longest = max(longest, lengths[row])
    texts = np.zeros((len(nodes), longest), np.int64)
    forward, lm = np.zeros((len(nodes), longest + 1)), np.zeros((len(nodes), longest + 1))
    for row in range(len(nodes)):
        last = tree[nodes[row]]
        forward[row, last.length], lm[row, last.length] = last.end, last.end_lm
        for place, step in enumerate(lineage(tree, nodes[row])):
            texts[row, place] = tokens[step.choice]
            forward[row, place], lm[row, place] = step.forward, step.lm
    return texts, lengths, forward, lm


@compiled(nogil=True)
def paid_gains(
    texts: np.ndarray, lengths: np.ndarray, gains: np.ndarray, once: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The texts' gains [P], end to end, under the rule of `GraphSearch.once`; and their sums."""
    paid, sums, index = np.zeros(len(gains)), np.zeros(len(lengths)), 0
    for row in range(len(lengths)):
        for place in range(lengths[row]):
            paid[index] = gains[index]
            for earlier in range(place if once else 0):
                if texts[row, earlier] == texts[row, place] and paid[index] > 0:
                    paid[index] = 0
            sums[row] += paid[index]
            index += 1
    return paid, sums


@compiled(nogil=True)
def lineage(tree: np.ndarray, node: int) -> np.ndarray:
    """PREFIX [T]: a hypothesis after all its prefixes."""
    steps = np.empty(tree[node].length, PREFIX)
    while node:
        steps[tree[node].length - 1] = tree[node]
        node = tree[node].parent
    return steps


@compiled(nogil=True)
def length_probs(lattice: GraphLattice) -> np.ndarray:
    """[G - 1] the probability that the graph writes 0, 1, ... tokens, of any kind."""
    size = len(lattice.ends)
    probs, place, onward = np.zeros(size - 1), np.zeros(size), np.zeros(size)
    place[0] = 1
    for length in range(size - 1):
        _spread(place, lattice.links, length, onward)
        for vertex in range(size):
            probs[length] += onward[vertex] * lattice.ends[vertex]
            place[vertex] = onward[vertex] * (1 - lattice.ends[vertex])
    return probs


def longest_likely(probs: np.ndarray, shortest: int) -> int:
    """The length past which lies only a negligible share of the texts from `shortest` up."""
    longer = np.cumsum(probs[:shortest:-1])[::-1]
    return shortest + int((longer > UNLIKELY_TAIL * probs[shortest:].sum()).sum())


def text_log_probs(lattice: GraphLattice, choices: Sequence[int]) -> np.ndarray:
    """[T + 1] log p of each of these candidates after those before it, then of </s>."""
    place, probs = np.eye(1, len(lattice.ends))[0], []
    for column in (*lattice.emissions.T[list(choices)], lattice.ends):
        place = place @ lattice.links * column
        probs.append(max(place.sum(), TINY))
        place /= probs[-1]
    return np.log(probs)
