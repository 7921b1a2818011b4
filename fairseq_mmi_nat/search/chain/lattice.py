"""What the searches of a chain share: one lattice, the terms of the score, and hypotheses.

Axes: T positions, K tokens per position, R paths. A choice is an index into K.
"""

import heapq
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.lm.automaton import Automaton, advance, score_sentence, start_state

BLOCK_PENALTY = 1e4
"""Paid for a token equal to its predecessor. It is finite so that a path always comes out."""
_MIXER = 0x2545F4914F6CDD1D


class Settings(NamedTuple):
    beam: int
    nbest: int
    lm_weight: float
    history: int  # how many earlier tokens can change a token's score
    once: bool
    block: bool


class Chain(NamedTuple):
    """One weighted lattice, with all else that scores a path through it."""

    tokens: np.ndarray  # int64 [T, K]
    scores: np.ndarray  # float64 [T, K]
    gains: np.ndarray  # float64 [T, K]
    lm: Automaton
    settings: Settings


class Item(NamedTuple):
    """A hypothesis. Items compare by cost, which is minus the score; ties go to earlier choices."""

    cost: float
    parent: int  # index in the list of all items
    rank: int  # of the choice, in the order in which the search tries them
    choice: int
    state: int  # of the language model
    paid: int  # a hash of the tokens whose gain has been paid; kept only without an LM
    key: int  # items of a cell with the same key recombine


@compiled(inline="always")
def mix(hashed: int, value: int) -> int:
    product = (hashed * _MIXER + value + 1) * _MIXER
    return product ^ (product >> 29)


@compiled(inline="always")
def empty_counter() -> dict[int, int]:
    counter = {0: 0}  # numba learns the types from an entry
    counter.clear()
    return counter


@compiled(inline="always")
def root_item(lm: Automaton) -> Item:
    return Item(0.0, -1, 0, 0, start_state(lm), 0, 0)


@compiled(inline="always")
def _is_fixed(scores: np.ndarray, position: int) -> bool:
    return scores.shape[1] == 1 or scores[position, 1] == -np.inf


@compiled(nogil=True, forceinline=True)
def extend(
    chain: Chain, items: list[Item], parent: int, position: int, rank: int, choice: int
) -> Item:
    """The item that adds a choice to the prefix `items[parent]`, and </s> if it is the last."""
    tokens, scores, gains, lm, settings = chain
    prefix = items[parent]
    token = tokens[position, choice]
    is_last = position == len(tokens) - 1
    score, state, paid = scores[position, choice], prefix.state, prefix.paid
    if settings.lm_weight > 0:
        logprob, state = advance(lm, state, token)
        if is_last:
            logprob += advance(lm, state, np.int64(EOS))[0]  # type: ignore[arg-type]
        score += settings.lm_weight * logprob
    if settings.once:
        earlier, item = position - 1, prefix
        while earlier >= 0 and tokens[earlier, item.choice] != token:
            earlier, item = earlier - 1, items[item.parent]
        if earlier >= 0:
            score -= gains[position, choice]
        elif settings.lm_weight == 0:  # or else every item would recombine with every other
            paid ^= mix(0, token)
    key = paid + state
    if settings.block:
        key = mix(key, token)
        # A clash with a fixed token is charged one step early, while it can still be avoided.
        if position and tokens[position - 1, prefix.choice] == token:
            score -= 0.0 if _is_fixed(scores, position) else BLOCK_PENALTY
        if not is_last and tokens[position + 1, 0] == token and _is_fixed(scores, position + 1):
            score -= BLOCK_PENALTY
    return Item(prefix.cost - score, parent, rank, choice, state, paid, key)


@compiled(inline="always")
def is_blocked(item: Item, parent: Item) -> bool:
    return item.cost - parent.cost > BLOCK_PENALTY / 2


@compiled(nogil=True)
def trace(items: list[Item], ends: np.ndarray, length: int) -> np.ndarray:
    """The choices [R, T] that lead to each of the items `ends`, the latest made first."""
    paths = np.empty((len(ends), length), np.int64)
    for row, end in enumerate(ends):
        item = items[end]
        for step in range(length):
            paths[row, step] = item.choice
            item = items[item.parent]
    return paths


@compiled(nogil=True)
def rank_paths(
    chain: Chain, paths: np.ndarray, choices: np.ndarray, totals: np.ndarray, logprobs: np.ndarray
) -> None:
    """Score `paths` [R, T] in full, and put the best into the last three arguments."""
    tokens, scores, gains, lm, settings = chain
    count, length = paths.shape
    sentence = np.empty(length, np.int64)
    path_logprobs = np.empty((count, length + 1))
    ranking = [(0.0, 0, 0) for _ in range(0)]
    for row in range(count):
        total, repeats = 0.0, 0
        for position in range(length):
            choice = paths[row, position]
            sentence[position] = token = tokens[position, choice]
            total += scores[position, choice]
            if settings.block and position and sentence[position - 1] == token:
                repeats += 1
            for earlier in range(position if settings.once else 0):
                if sentence[earlier] == token:
                    total -= gains[position, choice]
                    break
        score_sentence(lm, sentence, path_logprobs[row])
        for logprob in path_logprobs[row]:
            total += settings.lm_weight * logprob
        heapq.heappush(ranking, (repeats * BLOCK_PENALTY - total, row, repeats))

    fewest_repeats = ranking[0][2]
    for place in range(min(count, len(totals))):
        cost, row, repeats = heapq.heappop(ranking)
        if repeats > fewest_repeats:
            break  # a blocked repeat never fills up the list
        totals[place] = -cost
        for position in range(length):  # numba takes seconds to compile the copy of a slice
            choices[place, position] = paths[row, position]
            logprobs[place, position] = path_logprobs[row, position]
        logprobs[place, length] = path_logprobs[row, length]
