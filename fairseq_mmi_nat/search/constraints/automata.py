"""Rules on a reply's text, as automata over its characters that a search steps through by token.

Characters, not tokens, are matched, so a rule holds however sub-words spell a word. A hypothesis
has one state in each of M automata. `phrases.py` builds them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairseq_mmi_nat.common.compiler import compiled

DEAD = -1
"""The state, and the need, of a text that breaks a rule whatever follows."""


class TokenSpellings(NamedTuple):
    """Each token's characters: row `token` as written, and row V + `token` with case folded."""

    starts: np.ndarray  # int32 [2 V + 1]
    characters: np.ndarray  # int32


class Automata(NamedTuple):
    """All arrays are int32."""

    starts: np.ndarray  # [M] each automaton's first state
    folds: np.ndarray  # [M] 1 where it reads the folded characters
    arcs: np.ndarray  # [S + 1] a state's arcs are arcs[s] : arcs[s + 1]
    labels: np.ndarray  # [A] ascending for one state
    targets: np.ndarray  # [A]
    fallbacks: np.ndarray  # [S] tried for a character without an arc; a root names itself
    needs: np.ndarray  # [S] tokens before the text may end, or DEAD


class ConstraintAutomata(NamedTuple):
    spellings: TokenSpellings
    automata: Automata
    forced: np.ndarray  # int64: the tokens with which every text begins
    banks: int
    """More than any text needs. A search keeps a beam for each need, so that hypotheses which
    have paid for a required word do not compete with those that have yet to."""


def int32(values: ArrayLike = ()) -> np.ndarray:
    return np.array(values, np.int32)


NO_AUTOMATA = ConstraintAutomata(
    TokenSpellings(int32([0]), int32()),
    Automata(*(int32() for _ in Automata._fields)),
    np.zeros(0, np.int64),
    1,
)


def side_by_side(parts: Sequence[Automata]) -> Automata:
    if len(parts) <= 1:
        return parts[0] if parts else NO_AUTOMATA.automata
    moved: list[Automata] = []
    states, arcs = 0, 0
    for part in parts:
        own = {name: getattr(part, name) for name in ("starts", "targets", "fallbacks")}
        own = {name: np.where(x == DEAD, DEAD, x + states) for name, x in own.items()}
        moved.append(part._replace(arcs=part.arcs[bool(moved) :] + arcs, **own))
        states, arcs = states + len(part.needs), arcs + len(part.labels)
    return Automata(*map(np.concatenate, zip(*moved, strict=True)))


@compiled(nogil=True)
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
def follow(
    rules: ConstraintAutomata, states: np.ndarray, position: int, token: int, after: np.ndarray
) -> int:
    """Put the states [M] after `token` into `after`. Gives the tokens still needed, or DEAD."""
    if position < len(rules.forced) and token != rules.forced[position]:
        return DEAD
    automata, size, need = rules.automata, len(rules.spellings.starts) // 2, 0
    for index in range(len(states)):
        row = token + size * automata.folds[index]
        state = walk(rules.spellings, automata, np.int64(states[index]), row)  # type: ignore[arg-type]
        if state == DEAD or automata.needs[state] == DEAD:
            return DEAD
        after[index] = state
        need += automata.needs[state]
    return need


@compiled(nogil=True)
def need_of(rules: ConstraintAutomata, states: np.ndarray) -> int:
    need = 0
    for state in states:
        need += rules.automata.needs[state]
    return need


@compiled(nogil=True)
def needs_after(
    rules: ConstraintAutomata, states: np.ndarray, position: int, tokens: np.ndarray
) -> np.ndarray:
    """[C] `follow` for each of `tokens`."""
    needs, after = np.empty(len(tokens), np.int32), np.empty_like(states)
    for index, token in enumerate(tokens):
        needs[index] = follow(rules, states, position, token, after)
    return needs


def need_after(rules: ConstraintAutomata, tokens: Sequence[int]) -> int:
    """What a text that begins with `tokens` still needs, or DEAD."""
    states = rules.automata.starts.copy()
    need = need_of(rules, states)
    for position, token in enumerate(tokens):
        if (need := follow(rules, states, position, token, states)) == DEAD:
            break
    return need
