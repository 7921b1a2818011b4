"""A back-off language model as a hash table of arcs between minimal states.

A state is the longest suffix of the history that can still change a score: one that some n-gram
continues, or that has a back-off weight. State 0 is the empty history. Scores are natural logs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled, inlined, wide
from fairseq_mmi_nat.common.symbols import BOS, EOS, UNK
from fairseq_mmi_nat.search.lm.arpa import FOREIGN, Section
from fairseq_mmi_nat.search.lm.rows import blocks

LN10 = math.log(10)
ARC = np.dtype([("source", "i4"), ("word", "i4"), ("logprob", "f4"), ("target", "i4")])
STATE = np.dtype([("backoff", "f4"), ("shorter", "i4")])
_MISSING_UNK_LOGPROB = -100 * LN10  # as KenLM has it
_SLOTS_PER_NGRAM = 1.7


class Automaton(NamedTuple):
    """An n-gram model as states and arcs, which compiled code steps through a token at a time."""

    arcs: np.ndarray  # ARC; state 0's arcs stand first, by word; elsewhere source 0 means free
    states: np.ndarray  # STATE
    words: np.ndarray  # int32 [vocabulary]: a token's own id, or <unk>'s if the model lacks it

    @classmethod
    def flat(cls, size: int) -> "Automaton":
        """One state, in which each of `size` tokens scores 0."""
        return cls(np.zeros(1, ARC), np.zeros(1, STATE), np.zeros(size, np.int32))

    def ceilings(self, order: int) -> np.ndarray:
        """For each token, a log-probability that no history lets it exceed."""
        ceilings = np.full(len(self.words), -np.inf, np.float32)
        for rows in blocks(len(self.arcs)):  # or copies would be the peak of memory
            arcs = self.arcs[rows]
            used = (arcs["source"] != 0) | (np.arange(rows.start, rows.stop) < len(self.words))
            np.maximum.at(ceilings, arcs["word"][used], arcs["logprob"][used])
        # Back-off weights above 1, which Katz models have, can raise a score at each step down.
        return ceilings[self.words] + (order - 1) * float(self.states["backoff"].max())


@inlined()
def _find_slot(arcs: np.ndarray, reserved: int, state: int, word: int) -> int:
    """Where an arc is, or else the free slot where it belongs."""
    if state == 0:
        return word
    mixed = np.uint64((state << 32) + word) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    slot = reserved + wide(mixed * np.uint64(len(arcs) - reserved) >> np.uint64(32))
    while arcs[slot].source != 0 and (arcs[slot].source != state or arcs[slot].word != word):
        slot = slot + 1 if slot + 1 < len(arcs) else reserved
    return slot


@inlined()
def advance(lm: Automaton, state: int, token: int) -> tuple[float, int]:
    """The log-probability of a token in a state, and the state after it."""
    word = lm.words[token]
    backoff = 0.0
    while True:
        arc = lm.arcs[_find_slot(lm.arcs, len(lm.words), state, word)]
        if arc.source == state:
            return backoff + arc.logprob, wide(arc.target)
        backoff += lm.states[state].backoff
        state = lm.states[state].shorter


@compiled(nogil=True, inline="always")
def start_state(lm: Automaton) -> int:
    return wide(lm.arcs[BOS].target)


@compiled(nogil=True)
def score_sentence(lm: Automaton, tokens: np.ndarray, logprobs: np.ndarray) -> None:
    """Fill in the log-probability of each token, then of </s>."""
    state = start_state(lm)
    for position in range(len(tokens) + 1):
        token = tokens[position] if position < len(tokens) else EOS
        logprobs[position], state = advance(lm, state, token)


@compiled(nogil=True)
def score_next(lm: Automaton, history: np.ndarray, logprobs: np.ndarray) -> None:
    """Fill in the log-probability of every token after <s> and the history."""
    state = start_state(lm)
    for token in history:
        state = advance(lm, state, token)[1]
    for token in range(len(logprobs)):
        logprobs[token] = advance(lm, state, token)[0]


def build_automaton(sections: Sequence[Section], size: int) -> Automaton:
    """Index the n-grams whose words are all among the `size` tokens of the vocabulary."""
    words = np.full(size, UNK, np.int32)
    listed = sections[0].words[sections[0].words != FOREIGN]
    words[listed] = listed
    slots = int(_SLOTS_PER_NGRAM * sum(len(section.words) for section in sections)) + 16
    while (lm := _try_to_build(sections, words, slots)) is None:
        slots *= 2  # the file left out many prefixes of its n-grams
    return lm


def _try_to_build(sections: Sequence[Section], words: np.ndarray, slots: int) -> Automaton | None:
    lm = Automaton(np.zeros(len(words) + slots, ARC), np.zeros(len(words) + slots, STATE), words)
    lm.arcs["word"][: len(words)] = np.arange(len(words))
    lm.arcs["logprob"][: len(words)] = _MISSING_UNK_LOGPROB
    depths = np.zeros(len(lm.states), np.int8)
    room, used = int(0.8 * slots), 1
    for section in sections:
        # The longest n-grams are never a history, whatever weight the file gives them.
        backoffs = section.backoffs * np.float32(0 if section is sections[-1] else LN10)
        logprobs = section.logprobs * np.float32(LN10)
        room, used = _insert(lm, depths, section.words, logprobs, backoffs, room, used)
        if room < 0:
            return None
    _link(lm, depths, len(sections))
    return lm._replace(states=lm.states[:used].copy())


@compiled(allocates=False)
def _insert(
    lm: Automaton,
    depths: np.ndarray,
    ngrams: np.ndarray,
    logprobs: np.ndarray,
    backoffs: np.ndarray,
    room: int,
    used: int,
) -> tuple[int, int]:
    """Add n-grams and their prefixes as a trie. Return the free slots and the states in use."""
    arcs, states, words = lm
    order = ngrams.shape[1]
    for row in range(len(ngrams)):
        known = True
        for column in range(order):
            word = ngrams[row, column]
            known = known and word != FOREIGN and words[word] == word
        state = 0
        for column in range(order if known else 0):
            arc = arcs[_find_slot(arcs, len(words), state, ngrams[row, column])]
            if arc.source != state:
                room -= 1
                if room < 0:
                    return room, used
                arc.source, arc.word, arc.logprob = state, ngrams[row, column], np.nan
            if arc.target == 0 and (column < order - 1 or backoffs[row] != 0):
                arc.target = used
                depths[used] = column + 1
                used += 1
            state = arc.target
            if column == order - 1:
                arc.logprob = logprobs[row]
                if state != 0:
                    states[state].backoff = backoffs[row]
    return room, used


@compiled(allocates=False)
def _link(lm: Automaton, depths: np.ndarray, order: int) -> None:
    """Point states and dead ends to their longest suffix, and score the prefixes left out."""
    arcs, states, words = lm
    for depth in range(1, order):
        for slot in range(len(words), len(arcs)):
            arc = arcs[slot]
            if depths[arc.source] != depth:
                continue
            source = states[arc.source]
            logprob, suffix = advance(lm, wide(source.shorter), wide(arc.word))
            if np.isnan(arc.logprob):
                arc.logprob = source.backoff + logprob
            if arc.target == 0:
                arc.target = suffix
            else:
                states[arc.target].shorter = suffix
