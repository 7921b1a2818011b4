"""Lexical constraints, as automata over characters that a search steps through a token at a time.

Characters, not tokens, are matched, so a constraint holds however sub-words spell a word. A
hypothesis has one state in each of M automata, which `phrases.py` builds. Its need is the fewest
tokens that it must still add before it may end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairseq_mmi_nat.common.compiler import compiled

DEAD = -1
"""The state, and the need, of a text that breaks a constraint whatever follows."""


class TokenSpellings(NamedTuple):
    """Each token's characters: row `token` as written, and row V + `token` with case folded."""

    starts: np.ndarray  # int32 [2 V + 1]
    characters: np.ndarray  # int32


class Automata(NamedTuple):
    """M deterministic automata, with S states and A arcs in all. The arrays are int32."""

    starts: np.ndarray  # [M] each automaton's first state
    folds: np.ndarray  # [M] 1 where it reads the folded characters
    arcs: np.ndarray  # [S + 1] a state's arcs are arcs[s] : arcs[s + 1]
    labels: np.ndarray  # [A] ascending for one state
    targets: np.ndarray  # [A]
    fallbacks: np.ndarray  # [S] tried for a character without an arc; a root names itself
    needs: np.ndarray  # [S] tokens before the text may end, or DEAD


class ConstraintAutomata(NamedTuple):
    """All the constraints on one text."""

    spellings: TokenSpellings
    automata: Automata
    forced: np.ndarray  # int64: the tokens with which every text begins
    banks: int
    """One more than the highest need. A search keeps a beam for each need, so that hypotheses that
    have paid for a required word do not compete with those that have yet to."""

    def need(self, states: np.ndarray) -> int:
        return sum(self.automata.needs[states].tolist())


def int32(values: ArrayLike = ()) -> np.ndarray:
    return np.array(values, np.int32)


NO_AUTOMATA = ConstraintAutomata(
    TokenSpellings(int32([0]), int32()),
    Automata(*(int32() for _ in Automata._fields)),
    np.zeros(0, np.int64),
    1,
)


def side_by_side(parts: Sequence[Automata]) -> Automata:
    """Join sets of automata into one, renumbering their states and arcs."""
    if len(parts) <= 1:
        return parts[0] if parts else NO_AUTOMATA.automata
    moved: list[Automata] = []
    states, arcs = 0, 0
    for part in parts:
        old = {name: getattr(part, name) for name in ("starts", "targets", "fallbacks")}
        new = {name: np.where(ids == DEAD, DEAD, ids + states) for name, ids in old.items()}
        moved.append(part._replace(arcs=part.arcs[bool(moved) :] + arcs, **new))
        states, arcs = states + len(part.needs), arcs + len(part.labels)
    return Automata(*map(np.concatenate, zip(*moved, strict=True)))


@compiled(allocates=False, nogil=True)
def walk(spellings: TokenSpellings, automata: Automata, state: int, row: int) -> int:
    """The state of one automaton after the characters of one row."""
    arcs, labels, fallbacks = automata.arcs, automata.labels, automata.fallbacks
    for place in range(spellings.starts[row], spellings.starts[row + 1]):
        character = spellings.characters[place]
        while state != DEAD:
            arc, end = arcs[state], arcs[state + 1]
            while arc < end and labels[arc] < character:
                arc += 1
            if arc < end and labels[arc] == character:
                state = automata.targets[arc]
                break
            if fallbacks[state] == state:
                break
            state = fallbacks[state]
    return state


@compiled(nogil=True)
def transitions(spellings: TokenSpellings, automata: Automata, rows: np.ndarray) -> np.ndarray:
    """[S, R] where each of the `rows` takes each state."""
    targets = np.empty((len(automata.needs), len(rows)), np.int32)
    for state in range(len(targets)):
        for index, row in enumerate(rows):
            targets[state, index] = walk(spellings, automata, state, np.int64(row))  # type: ignore[arg-type]
    return targets


@compiled(allocates=False, nogil=True, forceinline=True)
def follow(
    constraints: ConstraintAutomata,
    states: np.ndarray,
    position: int,
    token: int,
    after: np.ndarray,
) -> int:
    """Put the states [M] after `token` into `after`, and return the need there, or DEAD."""
    if position < len(constraints.forced) and token != constraints.forced[position]:
        return DEAD
    automata = constraints.automata
    size = len(constraints.spellings.starts) // 2
    need = 0
    for index in range(len(states)):
        row = token + size * automata.folds[index]
        state = walk(constraints.spellings, automata, np.int64(states[index]), row)  # type: ignore[arg-type]
        if state == DEAD or automata.needs[state] == DEAD:
            return DEAD
        after[index] = state
        need += automata.needs[state]
    return need


@compiled(nogil=True)
def needs_after(
    constraints: ConstraintAutomata, states: np.ndarray, position: int, tokens: np.ndarray
) -> np.ndarray:
    """[C] the need, or DEAD, after each of `tokens` as the next one."""
    needs, after = np.empty(len(tokens), np.int32), np.empty_like(states)
    for index, token in enumerate(tokens):
        needs[index] = follow(constraints, states, position, token, after)
    return needs


def need_after(constraints: ConstraintAutomata, tokens: Sequence[int]) -> int:
    """The need of a text that begins with `tokens`, or DEAD."""
    states = constraints.automata.starts.copy()
    need = constraints.need(states)
    for position, token in enumerate(tokens):
        if (need := follow(constraints, states, position, token, states)) == DEAD:
            break
    return need
