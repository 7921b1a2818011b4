"""--varied: one search for each reply, in which the tokens of the earlier replies cost extra."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import regex

from fairseq_mmi_nat.common.writing import WORD_CHARACTER, characters_and_words
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, best_first
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.errors import warn_once

OPENING_WORDS = 3
NARROWER = 2  # a later search's beam is the first one's over this, to save time
PENALTY = 2.0  # nats for each earlier reply that holds a token
FIRST_PENALTY = 3.0  # more, for a token of its opening
_LETTER = regex.compile(WORD_CHARACTER)
_SIGNS = regex.compile(rf"(?V1)[^\s{WORD_CHARACTER}]+")

Search = Callable[[DecodingOptions, Sequence[Course]], NBest]


def words(text: str) -> list[str]:
    return characters_and_words(_SIGNS.sub("", text.casefold()))


class _Suggestions:
    """Those of one line."""

    def __init__(self, text: Callable[[Sequence[int]], str], size: int, fixed: int) -> None:
        self.text, self.fixed = text, fixed
        self.chosen: dict[tuple[str, ...], Candidate] = {}
        self.spare: list[Candidate] = []
        self.penalties = np.zeros(size)

    def take(self, found: list[Candidate]) -> None:
        """The best with an opening of its own."""
        self.spare += found
        for candidate in found:
            said = words(self.text(candidate.tokens))
            opening = tuple(said[self.fixed : self.fixed + OPENING_WORDS])
            if self.chosen.setdefault(opening, candidate) is candidate:
                break
        if found:
            # Punctuation says nothing, and a reply that avoids it runs on.
            own = [token for token in candidate.tokens if _LETTER.search(self.text([token]))]
            self.penalties[own] += PENALTY
            self.penalties[own[: self.fixed + OPENING_WORDS]] += FIRST_PENALTY

    def best(self, count: int) -> list[Candidate]:
        """Where too few openings were found, any other text fills the list."""
        kept = list(self.chosen.values())
        if len(kept) < count:
            texts: dict[str, Candidate] = {}
            for candidate in (*kept, *best_first(self.spare)):
                texts.setdefault(self.text(candidate.tokens), candidate)
            kept = [*texts.values()][:count]
        return best_first(kept)


def varied(
    search: Search,
    options: DecodingOptions,
    courses: Sequence[Course],
    text: Callable[[Sequence[int]], str],
    size: int,
) -> NBest:
    """`size` is the vocabulary's. The first search is the plain one, so its best reply is kept."""
    if options.nbest == 1:
        warn_once("--varied does nothing to one reply: give --nbest 3, or another count")
    fixed = len(words(text(courses[0].control.rules.forced.tolist())))
    lines = [_Suggestions(text, size, fixed) for _ in courses]
    narrower = replace(options, search_beam=max(1, options.search_beam // NARROWER))
    for done in range(options.nbest):
        for line, found in zip(lines, search(narrower if done else options, courses), strict=True):
            line.take(found)
        courses = [c._replace(penalties=x.penalties) for c, x in zip(courses, lines, strict=True)]
    return [line.best(options.nbest) for line in lines]
