"""Drawing texts from a graph lattice, a token at a time.

A token is drawn in proportion to exp(score / (forward_weight * temperature)), where the score is
what the beam search would add for it. Without an LM or gains, that is ancestral sampling.

Under constraints, a plain draw would put off a required word until it no longer fits. So one text
is kept for each need, with the weight of all that it was drawn from (sequential Monte Carlo).
Without constraints that is one text, and the draw is exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.constraints.automata import DEAD, follow, needs_after
from fairseq_mmi_nat.search.graph.lattice import empty_tree, lineage
from fairseq_mmi_nat.search.graph.objective import Objective, mark_repeats
from fairseq_mmi_nat.search.lm.automaton import Automaton, advance
from fairseq_mmi_nat.search.model1.sentence import add_token, next_gains

DRAWS_PER_TEXT = 4  # the most, since a peaked model gives the same text again and again
_NEGLIGIBLE = 14.0  # nats under the weight of what has ended


@dataclass(frozen=True)
class Sampler:
    """How to draw. As in fairseq, top-p is used in place of top-k where both are above 0."""

    random: np.random.Generator
    temperature: float = 1.0
    top_k: int = -1
    top_p: float = -1.0

    def cut(self, log_probs: np.ndarray) -> np.ndarray:
        """Apply top-k or top-p. The tokens that stay share the probability of the others."""
        if self.top_k <= 0 and self.top_p <= 0:
            return log_probs
        order, whole = np.argsort(-log_probs, kind="stable"), _log_sum(log_probs)
        count = self.top_k
        if self.top_p > 0:
            count = 1 + int((np.exp(log_probs[order] - whole).cumsum() < self.top_p).sum())
        kept = np.full_like(log_probs, -np.inf)
        kept[order[:count]] = log_probs[order[:count]]
        return kept + (whole - _log_sum(kept))

    def choose(self, log_weights: np.ndarray) -> int:
        sums = np.exp(log_weights - log_weights.max()).cumsum()
        return int(sums.searchsorted(self.random.random() * sums[-1], "right"))

    def run(self, objective: Objective, count: int) -> np.ndarray:
        """Return a tree like `GraphSearch.run`'s, with up to `count` distinct finished texts."""
        draws = DRAWS_PER_TEXT * count
        walk = _Walk(self, objective, draws)
        drawn: dict[tuple[int, ...], tuple[int, float]] = {}
        for _ in range(draws):
            if len(drawn) < count and (ending := walk.draw()):
                drawn.setdefault(tuple(lineage(walk.tree, ending[0])), ending)
        tree = walk.tree[: walk.used]
        tree["total"] = -np.inf
        for node, total in drawn.values():
            tree["total"][node] = total
        return tree


def _log_sum(values: np.ndarray) -> float:
    most = values.max()
    return float(most + np.log(np.exp(values - most).sum()))


@compiled(nogil=True)
def _lm_row(lm: Automaton, state: int, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logprobs, states = np.empty(len(tokens)), np.empty(len(tokens), np.int64)
    for index, token in enumerate(tokens):
        logprobs[index], states[index] = advance(lm, state, token)
    return logprobs, states


_mark_repeats = compiled(allocates=False)(mark_repeats)
_add_token = compiled(allocates=False)(add_token)


class _Text(NamedTuple):
    node: int
    place: np.ndarray  # [G] its distribution over the vertices
    states: np.ndarray  # [M] in the constraint automata
    sums: np.ndarray  # [J] of its tokens' ratios in the sentence's gain
    log_weight: float


class _Offer(NamedTuple):
    """What may follow a text. Arrays are [C + 1], with </s> last."""

    text: _Text
    reached: np.ndarray  # [G]
    paid: np.ndarray  # [C]
    forward: np.ndarray
    lm: np.ndarray
    lm_states: np.ndarray
    scores: np.ndarray  # as the search would add them to the total
    needs: np.ndarray
    log_weights: np.ndarray


class _Walk:
    """Draws from one lattice, all into one tree."""

    def __init__(self, sampler: Sampler, objective: Objective, draws: int) -> None:
        self.sampler = sampler
        self.objective = objective
        self.tokens = np.append(objective.lattice.tokens, EOS)
        links, emissions, ends = (x.astype(float) for x in objective.lattice[:3])
        self.links, self.emissions = links, np.column_stack([emissions, ends])
        capacity = 1 + draws * objective.constraints.banks * objective.longest
        self.tree = empty_tree(capacity, objective.lm)
        self.used = 1

    def draw(self) -> tuple[int, float] | None:
        """A finished text's node and total, unless none could end."""
        start = np.eye(1, len(self.emissions))[0]
        sums = np.zeros(self.objective.sentence.ratios.shape[1])
        texts = [_Text(0, start, self.objective.constraints.automata.starts, sums, 0.0)]
        ends: list[_Offer] = []
        for length in range(self.objective.longest + 1):
            offers = [offer for text in texts if (offer := self._offer(text, length))]
            ends += [offer for offer in offers if offer.log_weights[-1] > -np.inf]
            texts = self._extended(offers, length) if offers else []
            heaviest = max((offer.log_weights[-1] for offer in ends), default=-np.inf)
            if all(text.log_weight < heaviest - _NEGLIGIBLE for text in texts):
                break
        if not ends:
            return None
        end = ends[self.sampler.choose(np.array([offer.log_weights[-1] for offer in ends]))]
        last = self.tree[end.text.node]
        last["end"], last["end_lm"] = end.forward[-1], end.lm[-1]
        return end.text.node, last["total"] + end.scores[-1]

    def _offer(self, text: _Text, length: int) -> _Offer | None:
        objective, constraints = self.objective, self.objective.constraints
        reached = text.place @ self.links
        probs = reached @ self.emissions
        paid = np.zeros(len(self.tokens) - 1, bool)
        blocks = objective.block and length >= len(constraints.forced)
        _mark_repeats(self.tree, text.node, paid, probs[:-1], objective.once, blocks)
        probs[-1] *= length >= objective.shortest
        probs[:-1] *= length < objective.longest
        needs = needs_after(constraints, text.states, length, self.tokens)
        needs[-1] = DEAD if constraints.need(text.states) else 0
        possible = probs >= TINY
        needs[~possible] = DEAD
        if (needs == DEAD).all():
            return None
        forward = np.log(probs.clip(TINY))
        lm, lm_states = _lm_row(objective.lm, int(self.tree["state"][text.node]), self.tokens)
        gains = objective.gains[min(length, len(objective.gains) - 1)]
        scores = objective.forward_weight * forward + objective.lm_weight * lm
        scores[:-1] += objective.gain_weight * np.where(paid, np.minimum(gains, 0), gains)
        scores[:-1] -= objective.penalties
        if objective.sentence.ratios.size:
            gains = next_gains(objective.sentence, text.sums, length, paid)
            scores += objective.gain_weight * gains
        logits = scores / (max(objective.forward_weight, 1e-6) * self.sampler.temperature)
        logits -= _log_sum(logits[possible])
        log_weights = np.full(len(logits), -np.inf)
        for need in set(needs.tolist()) - {DEAD}:  # apart, or the cut would take required words
            bank = needs == need
            log_weights[bank] = text.log_weight + self.sampler.cut(logits[bank])
        return _Offer(text, reached, paid, forward, lm, lm_states, scores, needs, log_weights)

    def _extended(self, offers: list[_Offer], length: int) -> list[_Text]:
        """Draw one longer text for each need."""
        needs = np.stack([offer.needs[:-1] for offer in offers])
        log_weights = np.stack([offer.log_weights[:-1] for offer in offers])
        texts = []
        for need in np.unique(needs[log_weights > -np.inf]):
            bank = np.where(needs == need, log_weights, -np.inf).ravel()
            row, choice = divmod(self.sampler.choose(bank), needs.shape[1])
            offer = offers[row]
            parent, states = offer.text.node, offer.text.states.copy()
            follow(self.objective.constraints, states, length, self.tokens[choice], states)
            total = self.tree["total"][parent] + offer.scores[choice]
            terms = (offer.forward[choice], offer.lm[choice], 0, 0, total, offer.paid[choice])
            self.tree[self.used] = (parent, choice, length + 1, offer.lm_states[choice], *terms)
            place = offer.reached * self.emissions[:, choice] * np.exp(-offer.forward[choice])
            sums = offer.text.sums.copy()
            _add_token(self.objective.sentence, sums, choice, offer.paid[choice], sums)
            texts.append(_Text(self.used, place, states, sums, _log_sum(bank)))
            self.used += 1
        return texts
