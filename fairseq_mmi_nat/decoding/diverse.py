"""Diverse N-best lists (--varied): a search for each reply, where earlier ones' tokens cost."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import regex

from fairseq_mmi_nat.common.writing import WORD_CHARACTER, characters_and_words
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens, best_first
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import warn_once

OPENING_WORDS = 3
NARROWER = 2  # a later search's beam is the first one's over this, to save time
PENALTY = 2.0  # nats for each earlier reply that holds a token
FIRST_PENALTY = 3.0  # more, for a token of its opening
_LETTER = regex.compile(WORD_CHARACTER)
_SIGNS = regex.compile(rf"(?V1)[^\s{WORD_CHARACTER}]+")

Search = Callable[[DecodingOptions, Sequence[SearchSetup]], NBest]


def words(text: str) -> list[str]:
    return characters_and_words(_SIGNS.sub("", text.casefold()))


class _Suggestions:
    """The replies chosen so far for one line, and the penalties that they put on tokens."""

    def __init__(self, vocabulary: Vocabulary, fixed: int) -> None:
        """`fixed` is how many words a prefix dictates. An opening begins after them."""
        self.text = vocabulary.text
        self.fixed = fixed
        self.chosen: dict[tuple[str, ...], Candidate] = {}
        self.spare: list[Candidate] = []
        self.penalties = np.zeros(len(vocabulary))

    def take(self, candidates: list[Candidate]) -> None:
        """Choose the best of a search's candidates that opens unlike the earlier replies."""
        self.spare += candidates
        for candidate in candidates:
            said = words(self.text(candidate.tokens))
            opening = tuple(said[self.fixed : self.fixed + OPENING_WORDS])
            if self.chosen.setdefault(opening, candidate) is candidate:
                break
        if candidates:
            # Punctuation says nothing, and a reply that avoids it runs on.
            wordy = [token for token in candidate.tokens if _LETTER.search(self.text([token]))]
            self.penalties[wordy] += PENALTY
            self.penalties[wordy[: self.fixed + OPENING_WORDS]] += FIRST_PENALTY

    def best(self, count: int) -> list[Candidate]:
        """Where too few openings were found, any other text fills the list."""
        kept = list(self.chosen.values())
        if len(kept) < count:
            texts: dict[str, Candidate] = {}
            for candidate in (*kept, *best_first(self.spare)):
                texts.setdefault(self.text(candidate.tokens), candidate)
            kept = [*texts.values()][:count]
        return best_first(kept)


def diverse_nbest(
    search: Search,
    options: DecodingOptions,
    setups: Sequence[SearchSetup],
    vocabulary: Vocabulary,
    sources: Sequence[Tokens],
) -> NBest:
    """Call `search` once for each reply. The first call is the plain one, so its best is kept."""
    if options.nbest == 1:
        warn_once("--varied does nothing to one reply: give --nbest 3, or another count")
    fixed = len(words(vocabulary.text(setups[0].constraints.automata.forced.tolist())))
    lines = [_Suggestions(vocabulary, fixed) for _ in setups]
    narrower = replace(options, search_beam=max(1, options.search_beam // NARROWER))
    for done in range(options.nbest):
        for line, group in zip(lines, search(narrower if done else options, setups), strict=True):
            line.take(group)
        paired = zip(setups, lines, strict=True)
        setups = [setup._replace(penalties=line.penalties) for setup, line in paired]
    return [line.best(options.nbest) for line in lines]
