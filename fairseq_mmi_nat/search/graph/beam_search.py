"""Prefix beam search over a graph lattice.

A hypothesis is a text with its distribution over the vertices where it may stand, so all paths
that spell one text are merged exactly. At each length the search takes three steps: `_expand`
scores the next tokens, `_finish` scores </s>, and `_advance` makes the best extensions the beam.

Under constraints, hypotheses compete only within a bank (Post and Vilar 2018; Hu et al. 2019). A
bank holds those with the same need, which is the number of tokens still required. The papers share
one beam among the banks. Here each has a whole beam, as in grid beam search (Hokamp and Liu 2017).

With a `SentenceGain`, a token's gain depends on what its hypothesis has explained of the source.
A fourth step, `_explain`, works that out before the others.

Axes: G vertices, C candidate tokens, J source tokens, M constraint automata, H hypotheses, B the
widest beam.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.constraints.automata import (
    DEAD,
    NO_AUTOMATA,
    ConstraintAutomata,
    follow,
)
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, empty_tree, spread
from fairseq_mmi_nat.search.lm.automaton import Automaton, advance
from fairseq_mmi_nat.search.lm.model import NgramModel, automaton_for
from fairseq_mmi_nat.search.model1.sentence import (
    NO_SENTENCE,
    SentenceGain,
    add_token,
    closing_gain,
    token_gain,
)

_GROUP = 16  # hypotheses whose next tokens are held at a time
_ROUNDING = 1e-6  # nats by which a bound is loosened
_MOST_NATS = 600.0  # whose exponential is still a finite double
_LEAST_NATS = -50.0  # of the sentence's part in a boost
_step = register_jitable(forceinline=True)  # compiled only into `_search`, so calls cost nothing


class Objective(NamedTuple):
    """All that scores a text in one search, as compiled code takes it. See `GraphSearch`."""

    lattice: GraphLattice
    lm: Automaton
    constraints: ConstraintAutomata
    gains: np.ndarray  # [T, C] at each position; the last row serves all later ones
    penalties: np.ndarray  # [C] taken from the total at every use of a candidate
    sentence: SentenceGain  # adds to the `gains`
    lm_ceilings: np.ndarray  # [C] the most that the LM gives each candidate
    shortest: int
    longest: int
    forward_weight: float
    lm_weight: float
    gain_weight: float
    once: bool
    block: bool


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
            zeros if lm is None else lm.ceilings[lattice.tokens].astype(float),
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
        hypotheses = _Hypotheses.start(objective, self.beam)
        used = _search(objective, hypotheses, _Bound.of(objective), int(self.beam))
        return hypotheses.tree[:used]


class _Hypotheses(NamedTuple):
    """The beam is a range of the tree's nodes, and the [B] arrays have a row for each of those."""

    tree: np.ndarray  # PREFIX [H]
    states: np.ndarray  # [H, M] in the constraint automata
    needs: np.ndarray  # [H]
    places: np.ndarray  # [B, G] the distribution of the vertex that emitted the last token
    reached: np.ndarray  # [B, G] that of the next vertex
    sums: np.ndarray  # [B, J] of its tokens' ratios in the sentence's gain

    @classmethod
    def start(cls, objective: Objective, beam_size: int) -> "_Hypotheses":
        """Make room for all the hypotheses of a search, of which the first is the empty text."""
        automata, banks = objective.constraints.automata, objective.constraints.banks
        vertices, candidates = objective.lattice.emissions.shape
        widest = min(beam_size * banks, candidates**objective.longest)
        capacity = 1 + widest * objective.longest
        tree = empty_tree(capacity, objective.lm)
        states = np.full((capacity, len(automata.starts)), automata.starts)
        needs = np.full(capacity, automata.needs[automata.starts].sum())
        places = np.zeros((max(widest, 1), vertices))
        places[0, 0] = 1
        sums = np.zeros((len(places), objective.sentence.ratios.shape[1]))
        return cls(tree, states, needs, places, np.zeros_like(places), sums)


class _Bound(NamedTuple):
    """The most that its gain and the LM can do for a token, which spares scoring hopeless ones."""

    boosts: np.ndarray  # [C] as a factor on the token's probability
    fixed: np.ndarray  # [C] the same without the sentence's gain, which changes at every length
    holds: bool  # false where doubles cannot hold those factors

    @classmethod
    def of(cls, objective: Objective) -> "_Bound":
        most = objective.gain_weight * objective.gains.max(0) - objective.penalties
        most += objective.lm_weight * objective.lm_ceilings
        holds = bool(abs(most).max(initial=0) < _MOST_NATS * objective.forward_weight)
        fixed = np.exp(most / objective.forward_weight) if holds else np.ones(len(most))
        return cls(fixed.copy(), fixed, holds)


class _Extension(NamedTuple):
    """A hypothesis with one more token. Of two extensions, the greater is the better."""

    total: float
    precedence: int  # breaks a tie in favour of the earlier parent, then the earlier choice
    parent: int
    choice: int
    lm_state: int
    forward: float
    lm: float


class _Banks(NamedTuple):
    """The best extensions so far."""

    heaps: list[list[_Extension]]  # one for each need, with the worst on top
    floors: np.ndarray  # the worst total in each heap that is full, and -inf for the others
    size: int  # the most that one holds
    bound: _Bound  # rules out the tokens that cannot reach a floor


@compiled(nogil=True)
def _search(objective: Objective, hypotheses: _Hypotheses, bound: _Bound, beam_size: int) -> int:
    """Grow the tree of `hypotheses`, and return how many nodes it has."""
    example = _Extension(0.0, 0, 0, 0, 0, 0.0, 0.0)  # numba learns a list's type from one
    heaps = [[example for _ in range(0)] for _ in range(objective.constraints.banks)]
    banks = _Banks(heaps, np.empty(len(heaps)), beam_size, bound)
    beam = range(1)
    for length in range(objective.longest + 1):
        for row in range(len(beam)):
            spread(hypotheses.places[row], objective.lattice.links, length, hypotheses.reached[row])
        if hypotheses.sums.size and len(beam):
            _explain(objective, hypotheses, beam, length, bound)
        if length < objective.longest:
            _expand(objective, hypotheses, beam, length, banks)
        _finish(objective, hypotheses, beam, length >= objective.shortest)
        beam = _advance(objective, hypotheses, beam, length, banks)
    return beam.stop


@_step
def _explain(
    objective: Objective, hypotheses: _Hypotheses, beam: range, length: int, bound: _Bound
) -> None:
    """Find each hypothesis's `sums`, and bound what a token can gain after any of them."""
    sentence, sums = objective.sentence, hypotheses.sums
    least, most = np.full(sums.shape[1], np.inf), np.zeros(sums.shape[1])
    for row, node in enumerate(beam):
        sum_ratios(hypotheses.tree, node, sentence, objective.once, sums[row])
        for j in range(len(least)):
            least[j], most[j] = min(least[j], sums[row, j]), max(most[j], sums[row, j])
    boosts, fixed, holds = bound
    for choice in range(len(boosts) if holds else 0):
        gain = token_gain(sentence, least, most, length, choice, False)
        nats = objective.gain_weight * gain / objective.forward_weight
        # A boost that overflows is still a bound, but one that falls to 0 is not.
        boosts[choice] = fixed[choice] * np.exp(max(nats, _LEAST_NATS))


@compiled(nogil=True, forceinline=True)
def sum_ratios(
    tree: np.ndarray, node: int, sentence: SentenceGain, once: bool, sums: np.ndarray
) -> None:
    """Set `sums` [J] to how well a hypothesis's tokens explain each token of the source."""
    sums[:] = 0
    paid = np.zeros(len(sentence.ratios), np.bool_)
    while node:
        choice = tree[node].choice
        add_token(sentence, sums, choice, paid[choice])
        paid[choice] = once
        node = tree[node].parent


@_step
def _expand(
    objective: Objective, hypotheses: _Hypotheses, beam: range, length: int, banks: _Banks
) -> None:
    """Fill the banks with the best extensions of the beam's hypotheses.

    Logs and the LM are the cost. So each hypothesis first offers its most promising token, which
    fills the banks well, and then only those others that could still enter.
    """
    banks.floors[:] = -np.inf
    emissions = objective.lattice.emissions
    probs = np.empty((_GROUP, emissions.shape[1]))
    paid = np.empty((_GROUP, emissions.shape[1]), np.bool_)
    block = objective.block and length >= len(objective.constraints.forced)
    for start in range(beam.start, beam.stop, _GROUP):
        group = range(start, min(start + _GROUP, beam.stop))
        for row, node in enumerate(group):
            spread(hypotheses.reached[node - beam.start], emissions, length + 1, probs[row])
            mark_repeats(hypotheses.tree, node, paid[row], probs[row], objective.once, block)
        sums = hypotheses.sums[start - beam.start :]
        for only_best in (True, False):
            _offer(objective, hypotheses, group, length, probs, paid, sums, only_best, banks)


@compiled(nogil=True, forceinline=True)
def mark_repeats(
    tree: np.ndarray, node: int, paid: np.ndarray, probs: np.ndarray, once: bool, block: bool
) -> None:
    """Mark in `paid` [C] the gains that a hypothesis has had, and zero its blocked `probs` [C]."""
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


@_step
def _most_promising(probs: np.ndarray, boosts: np.ndarray) -> range:
    """The one choice with the highest boosted probability."""
    best, highest = 0, 0.0
    for choice in range(len(probs)):
        if probs[choice] * boosts[choice] > highest:
            best, highest = choice, probs[choice] * boosts[choice]
    return range(best, best + 1)


@_step
def _offer(
    objective: Objective,
    hypotheses: _Hypotheses,
    group: range,
    length: int,
    probs: np.ndarray,
    paid: np.ndarray,
    sums: np.ndarray,
    only_best: bool,
    banks: _Banks,
) -> None:
    """Score the next tokens of a group of hypotheses, and keep in the banks what is good enough."""
    # Unpacked here, since numba would count a reference at every access inside the loops.
    lattice, lm, constraints, position_gains, penalties, sentence = objective[:6]
    tree, states, needs = hypotheses[:3]
    tokens, boosts, floors = lattice.tokens, banks.bound.boosts, banks.floors
    constrained = len(constraints.automata.starts) + len(constraints.forced) > 0
    gains = position_gains[min(length, len(position_gains) - 1)]
    scratch = np.empty(states.shape[1], np.int32)
    for row, node in enumerate(group):
        prefix, own = tree[node], sums[row]
        choices = _most_promising(probs[row], boosts) if only_best else range(len(tokens))
        threshold = 0.0  # the least boosted probability that can enter bank 0
        if banks.bound.holds and not needs[node]:
            threshold = _least_prob(floors[0] - prefix.total, objective.forward_weight)
        for choice in choices:
            prob = probs[row, choice]
            if prob * boosts[choice] < threshold or prob < TINY:
                continue
            token = tokens[choice]
            need = follow(constraints, states[node], length, token, scratch) if constrained else 0
            if need == DEAD:
                continue
            probs[row, choice] = 0  # so that it is not offered twice
            forward = np.log(prob)
            gain = min(gains[choice], 0.0) if paid[row, choice] else gains[choice]
            if len(own):
                gain += token_gain(sentence, own, own, length, choice, paid[row, choice])
            logprob, lm_state = advance(lm, np.int64(prefix.state), token)  # type: ignore[arg-type]
            total = prefix.total + objective.forward_weight * forward + objective.gain_weight * gain
            total += objective.lm_weight * logprob - penalties[choice]
            if total < floors[need]:
                continue
            precedence = -(node * len(tokens) + choice)
            extension = _Extension(total, precedence, node, choice, lm_state, forward, logprob)
            _deposit(banks, need, extension)
            if banks.bound.holds and not constrained:  # the floor may have risen
                threshold = _least_prob(floors[0] - prefix.total, objective.forward_weight)


@_step
def _least_prob(score: float, forward_weight: float) -> float:
    """The boosted probability below which a token cannot add `score` to a total."""
    return np.exp(score / forward_weight - _ROUNDING)


@_step
def _deposit(banks: _Banks, need: int, extension: _Extension) -> None:
    """Add an extension to its bank, which drops its worst if it is then too full."""
    heap = banks.heaps[need]
    if len(heap) < banks.size:
        heapq.heappush(heap, extension)
    else:
        heapq.heappushpop(heap, extension)
    if len(heap) == banks.size:
        banks.floors[need] = heap[0].total


@_step
def _finish(objective: Objective, hypotheses: _Hypotheses, beam: range, long_enough: bool) -> None:
    """Add </s> to the total of each hypothesis in the beam, or -inf where it may not end."""
    for row, node in enumerate(beam):
        prefix = hypotheses.tree[node]
        end = 0.0
        for vertex, prob in enumerate(objective.lattice.ends):
            end += hypotheses.reached[row, vertex] * prob
        if not long_enough or end < TINY or hypotheses.needs[node]:
            prefix.total = -np.inf
            continue
        prefix.end = forward = np.log(end)
        prefix.end_lm = advance(objective.lm, np.int64(prefix.state), np.int64(EOS))[0]  # type: ignore[arg-type]
        prefix.total += objective.forward_weight * forward + objective.lm_weight * prefix.end_lm
        gain = closing_gain(objective.sentence, hypotheses.sums[row], prefix.length)
        prefix.total += objective.gain_weight * gain


@_step
def _advance(
    objective: Objective, hypotheses: _Hypotheses, beam: range, length: int, banks: _Banks
) -> range:
    """Move the banks' extensions into the tree, and return their nodes, which are the next beam."""
    tree, states, needs, places, reached = hypotheses[:5]
    _, emissions, _, tokens, _ = objective.lattice
    stop = beam.stop
    for need, heap in enumerate(banks.heaps):
        stop += len(heap)
        # A heap yields its worst first. The best stands first in the tree, to prune the soonest.
        for node in range(stop - 1, stop - 1 - len(heap), -1):
            total, _, parent, choice, lm_state, forward, lm = heapq.heappop(heap)
            new = tree[node]
            new.parent, new.choice, new.length, new.state = parent, choice, length + 1, lm_state
            new.forward, new.lm, new.total = forward, lm, total
            scale = np.exp(-forward)
            for vertex in range(len(emissions)):
                arriving = reached[parent - beam.start, vertex]
                places[node - beam.stop, vertex] = arriving * emissions[vertex, choice] * scale
            needs[node] = need
            if states.size:
                follow(objective.constraints, states[parent], length, tokens[choice], states[node])
    return range(beam.stop, stop)
