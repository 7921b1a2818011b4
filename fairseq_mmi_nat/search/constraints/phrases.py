"""Building constraint automata from banned phrases, required phrases and prefixes.

Text is read with a mark, `EDGE`, wherever a word may start or end. A whole word is then a plain
substring, "|cat|", which "|cats|" does not hold, and Aho and Corasick's (1975) automaton finds it.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import regex

from fairseq_mmi_nat.common.writing import UNSPACED, WORD_CHARACTER
from fairseq_mmi_nat.search.constraints.automata import (
    DEAD,
    Automata,
    TokenSpellings,
    int32,
    transitions,
)

EDGE = "\0"  # no text holds it
_EDGES = regex.compile(f"{EDGE}+")
_INSIDE_A_WORD = regex.compile(rf"(?!{UNSPACED}){WORD_CHARACTER}")
_INVISIBLE = regex.compile(r"(?!\u200b)\p{Default_Ignorable_Code_Point}")
_FIRST = 1  # the state after the edge with which every text and every pattern begins


@cache
def _marked(character: str) -> str:
    if _INVISIBLE.match(character):
        return ""
    return character if _INSIDE_A_WORD.match(character) else f"{EDGE}{character}{EDGE}"


@cache
def _folded(character: str) -> str:
    if character.isspace() or character == "\u200b":
        return EDGE
    # Through capitals, which joins Turkish ı to i; İ then leaves a dot behind.
    plain = unicodedata.normalize("NFKC", character).upper().casefold().replace("i\u0307", "i")
    if regex.match(WORD_CHARACTER, character) is None:
        # A sign stays one, though NFKC would spell ™ with letters.
        return _marked(plain.replace("\u2019", "'") if len(plain) == 1 else character)
    if _INSIDE_A_WORD.match(character):  # a token may be an accent alone
        plain = unicodedata.normalize("NFD", plain)
    return "".join(map(_marked, plain))


def as_written(text: str) -> str:
    """The text with an `EDGE` at each word boundary."""
    return _EDGES.sub(EDGE, "".join(map(_marked, text)))


def folded(text: str) -> str:
    """Like `as_written`, but the same whatever the letter case, width and spacing."""
    return _EDGES.sub(EDGE, "".join(map(_folded, text)))


def _whole(marked: str) -> str:
    return f"{EDGE}{marked.strip(EDGE)}{EDGE}"


def token_spellings(texts: Sequence[str]) -> TokenSpellings:
    """`texts` hold the spaces that joining the tokens puts between them."""
    rows = [*map(as_written, texts), *map(folded, texts)]
    characters = np.frombuffer("".join(rows).encode("utf-32-le"), "<i4")
    return TokenSpellings(int32(np.cumsum([0, *map(len, rows)])), int32(characters))


class _Trie:
    """An Aho-Corasick automaton whose root is state 0. If `anchored`, it matches only prefixes."""

    def __init__(self, patterns: Iterable[str], anchored: bool = False) -> None:
        self.arcs: list[dict[str, int]] = [{EDGE: _FIRST}, {}]
        self.matches: set[int] = set()
        for pattern in patterns:
            state = 0
            for character in pattern:
                state = self.arcs[state].setdefault(character, len(self.arcs))
                if state == len(self.arcs):
                    self.arcs.append({})
            self.matches.add(state)
        self.fallbacks = [DEAD if anchored else 0] * len(self.arcs)
        if not anchored:
            self._link()
        for state in [arcs[EDGE] for arcs in self.arcs if EDGE in arcs]:
            self.arcs[state][EDGE] = state  # edges in a row are one

    def _link(self) -> None:
        """A state falls back on its longest suffix in the trie, and matches if that does."""
        queue = [_FIRST]
        for state in queue:
            for character, child in self.arcs[state].items():
                shorter = self.fallbacks[state]
                while shorter and character not in self.arcs[shorter]:
                    shorter = self.fallbacks[shorter]
                self.fallbacks[child] = self.arcs[shorter].get(character, 0)
                if self.fallbacks[child] in self.matches:
                    self.matches.add(child)
                queue.append(child)


def _automaton(tries: Sequence[_Trie], last: int | None = None) -> Automata:
    """A match in one trie leads into the next, and in the last to `last` or a state of rest."""
    offsets = np.cumsum([0, *(len(trie.arcs) for trie in tries)]).tolist()
    rest = offsets.pop()
    onward = [*(offset + _FIRST for offset in offsets[1:]), rest if last is None else last]
    counts, labels, targets, fallbacks, needs = [0], [], [], [], []
    for trie, offset, after in zip(tries, offsets, onward, strict=True):
        for arcs, fallback in zip(trie.arcs, trie.fallbacks, strict=True):
            for character, target in sorted(arcs.items()):
                labels.append(ord(character))
                targets.append(after if target in trie.matches else offset + target)
            counts.append(len(labels))
            fallbacks.append(DEAD if fallback == DEAD else offset + fallback)
            needs.append(DEAD)
    columns = ([_FIRST], [0], [*counts, len(labels)], labels, targets, [*fallbacks, rest])
    return Automata(*map(int32, (*columns, [*needs, 0])))


def _after_an_edge(automaton: Automata) -> np.ndarray:
    """[S] where the end of the text takes each state.

    All fall back together, twice as far each time. One by one, "ha ha ha" takes quadratic time.
    """
    states = np.arange(len(automaton.needs))
    is_edge = automaton.labels == ord(EDGE)
    with_arc = states.repeat(np.diff(automaton.arcs))[is_edge]
    targets, stops = np.append(states, DEAD), np.append(automaton.fallbacks, DEAD)
    targets[with_arc], stops[with_arc] = automaton.targets[is_edge], with_arc
    while (stops != stops[stops]).any():
        stops = stops[stops]
    return targets[stops[:-1]]


def _with_needs(automaton: Automata, spellings: TokenSpellings, tokens: Iterable[int]) -> Automata:
    """Count, for each state, the fewest of `tokens` after which the text may end."""
    size = len(automaton.needs)
    steps = transitions(spellings, automaton, int32([*tokens]))
    needs = np.where(_after_an_edge(automaton) == size - 1, 0, np.inf)
    needs = np.append(needs, np.inf)  # that of DEAD, which is the index -1
    while True:
        before = needs.copy()
        for state in reversed(range(size)):  # a match leads to later states, so few rounds do
            needs[state] = min(needs[state], 1 + needs[steps[state]].min(initial=np.inf))
        if (needs == before).all():
            return automaton._replace(needs=int32(np.where(np.isinf(needs), DEAD, needs)[:size]))


def banning(phrases: Iterable[str]) -> Automata:
    """Ban `phrases`. A text that ends in one needs a further token, to make a longer word."""
    marked = (folded(phrase).strip(EDGE) for phrase in phrases)
    automaton = _automaton([_Trie(map(_whole, filter(None, marked)))], DEAD)
    return automaton._replace(folds=int32([1]), needs=int32(_after_an_edge(automaton) == DEAD))


def requiring(phrases: Sequence[str], spellings: TokenSpellings, tokens: Iterable[int]) -> Automata:
    """Require `phrases`, as written and in this order. `tokens` must suffice to spell them."""
    tries = [_Trie([_whole(as_written(phrase))]) for phrase in phrases]
    return _with_needs(_automaton(tries), spellings, tokens)


def opening_with(text: str, spellings: TokenSpellings, tokens: Iterable[int]) -> Automata:
    """Require `text` as a prefix, whose last word may be continued."""
    pattern = EDGE + as_written(text).removeprefix(EDGE)
    return _with_needs(_automaton([_Trie([pattern], anchored=True)]), spellings, tokens)
