"""Diverse N-best lists (--varied): a search for each reply, where earlier ones' tokens cost."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import regex

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import WORD_CHARACTER, plain_words
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens, best_first
from fairseq_mmi_nat.decoding.meanings import letters
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.stance import (
    PLAIN_WORDS,
    STANCES,
    Stance,
    asks_yes_or_no,
    sentences,
    stance,
)
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import warn_once

OPENING_WORDS = 3
NARROWER = 2  # a later search's beam is the first one's over this, to save time
LATER_NBEST = 10  # the most that a later search finds, or time would go with the list's square
PENALTY = 2.0  # nats for each earlier reply that holds a token
FIRST_PENALTY = 3.0  # more, for a token of its opening
ANSWER_BONUS = 6.0  # nats for the plain yes or no that is sought, and against any other
_LETTER = regex.compile(WORD_CHARACTER)

Search = Callable[[DecodingOptions, Sequence[SearchSetup]], NBest]


@lru_cache(8)
def _answer_tokens(vocabulary: Vocabulary, side: Stance) -> tuple[list[int], list[int]]:
    """The tokens that are a plain yes or no: as a reply would begin with them, and in any case."""
    openers, all_cases = [], []
    for word in PLAIN_WORDS[side].split():
        spellings = map(vocabulary.reply_ids, (word.capitalize(), word))
        tokens = [ids[0] for ids in spellings if len(ids) == 1 and ids != [UNK]]
        openers += tokens[:1]
        all_cases += tokens
    return openers, all_cases


def _may_translate(texts: list[str], turn: str) -> bool:
    """Whether a search's texts ask what the turn asks. Then they must not be made to answer it."""
    if not set(map(stance, texts)) <= {None, stance(turn)}:
        return False
    asked, written = ([asks for _, asks in sentences(text)] for text in (turn, texts[0]))
    return len(asked) == len(written) and all(map(operator.le, asked, written))


class _Suggestions:
    """The replies chosen so far for one line, and the penalties that they put on tokens."""

    def __init__(self, vocabulary: Vocabulary, fixed: int, turn: str) -> None:
        """`fixed` is how many words a prefix dictates. An opening begins after them."""
        self.vocabulary = vocabulary
        self.text = vocabulary.text
        self.fixed = fixed
        self.turn = turn
        self.chosen: dict[tuple[str, ...], Candidate] = {}
        self.said = set[str]()
        self.spare: list[Candidate] = []
        self.penalties = np.zeros(len(vocabulary))
        self.is_asked = not fixed and asks_yes_or_no(turn)
        self.missing: list[Stance] = []  # the answers that are still to be looked for

    def next_penalties(self) -> np.ndarray:
        """Favour the first answer that is missing, and avoid a second of any other."""
        if not self.is_asked:
            return self.penalties
        steered = self.penalties.copy()
        for side in STANCES:
            openers, all_cases = _answer_tokens(self.vocabulary, side)
            if side in self.missing[:1]:
                steered[openers] = -ANSWER_BONUS
            else:
                steered[all_cases] += ANSWER_BONUS
        return steered

    def take_first(self, candidates: list[Candidate]) -> None:
        self._choose(candidates)
        if self.is_asked:
            texts = [self.text(candidate.tokens) for candidate in candidates]
            self.is_asked = bool(texts) and not _may_translate(texts, self.turn)
        if self.is_asked:
            self.missing = [side for side in STANCES if side != stance(texts[0])]

    def take(self, candidates: list[Candidate]) -> None:
        """Choose among what a search with `next_penalties` found."""
        if self.is_asked:
            side = self.missing.pop(0) if self.missing else None
            # The bonus is paid anywhere in a reply, but is meant only for its first word.
            paid = set(_answer_tokens(self.vocabulary, side)[0] if side else ())
            candidates = [x for x in candidates if paid.isdisjoint(x.tokens[1:])] or candidates
            candidates = sorted(candidates, key=lambda x: stance(self.text(x.tokens)) != side)
        self._choose(candidates)

    def _choose(self, candidates: list[Candidate]) -> None:
        """Choose the first of a search's candidates that opens unlike the earlier replies."""
        self.spare += candidates
        for candidate in candidates:
            text = self.text(candidate.tokens)
            opening = tuple(plain_words(text)[self.fixed : self.fixed + OPENING_WORDS])
            if opening not in self.chosen and (said := letters(text)) not in self.said:
                self.chosen[opening] = candidate
                self.said.add(said)
                break
        if candidates:
            # Punctuation says nothing, and a reply that avoids it runs on.
            wordy = [token for token in candidate.tokens if _LETTER.search(self.text([token]))]
            self.penalties[wordy] += PENALTY
            self.penalties[wordy[: self.fixed + OPENING_WORDS]] += FIRST_PENALTY

    def best(self, count: int) -> list[Candidate]:
        """Where too few openings were found, any text with other words fills the list."""
        kept = list(self.chosen.values())
        if len(kept) < count:
            texts: dict[str, Candidate] = {}
            for candidate in (*kept, *best_first(self.spare)):
                texts.setdefault(letters(self.text(candidate.tokens)), candidate)
            kept = [*texts.values()][:count]
        return best_first(kept)


def diverse_nbest(
    search: Search,
    options: DecodingOptions,
    setups: Sequence[SearchSetup],
    vocabulary: Vocabulary,
    sources: Sequence[Tokens],
) -> NBest:
    """Call `search` once for each reply. The first call is the plain one, so its best is kept.

    After a yes-or-no question, the next ones look for whichever answer is still missing.
    """
    if options.nbest == 1:
        warn_once("--varied does nothing to one reply: give --nbest 3, or another count")
    fixed = len(plain_words(vocabulary.text(setups[0].constraints.automata.forced.tolist())))
    turns = (vocabulary.text(source).rpartition(TURN_SEPARATOR)[2] for source in sources)
    lines = [_Suggestions(vocabulary, fixed, "" if options.prefix else turn) for turn in turns]
    for line, group in zip(lines, search(options, setups), strict=True):
        line.take_first(group)
    narrower = replace(options, search_beam=max(1, options.search_beam // NARROWER))
    if options.diverse_beam_groups <= 0:  # groups must divide the beam that the user has chosen
        narrower.nbest = min(options.nbest, LATER_NBEST)
    for _ in range(options.nbest - 1):
        paired = zip(setups, lines, strict=True)
        setups = [setup._replace(penalties=line.next_penalties()) for setup, line in paired]
        for line, group in zip(lines, search(narrower, setups), strict=True):
            line.take(group)
    return [line.best(options.nbest) for line in lines]
