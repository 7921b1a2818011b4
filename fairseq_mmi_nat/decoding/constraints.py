"""Lexical constraints: from banned words, required words and a prefix to automata."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from fairseq_mmi_nat.common.symbols import EOS, PAD, UNK
from fairseq_mmi_nat.common.writing import has_unspaced
from fairseq_mmi_nat.decoding.options import WIDEST_SEARCH, DecodingOptions
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.search.constraints import phrases
from fairseq_mmi_nat.search.constraints.automata import (
    DEAD,
    NO_AUTOMATA,
    Automata,
    ConstraintAutomata,
    TokenSpellings,
    need_after,
    side_by_side,
)
from fairseq_mmi_nat.text.codec import WORD_START

COMPLETIONS = 16  # tokens offered for the unfinished last word of a prefix, the commonest first
MOST_SPARE_TOKENS = 32
MOST_REQUIRED_TOKENS = 256  # of all the phrases together: a search keeps a beam for each


@dataclass(frozen=True, eq=False)
class Constraints:
    """What every reply of a search must obey, in the form that all kinds of system follow."""

    automata: ConstraintAutomata = NO_AUTOMATA
    needed: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Tokens that a lattice must offer, however unlikely they are. Ascending."""
    min_length: int = 0  # the tokens with which they can be met, if no phrases overlap
    is_whole_reply: bool = False  # whether the forced tokens are all of the reply
    bans: int = 0  # how many phrases are banned. If any, their automaton is the first
    problem: str = ""  # why no reply can meet them, if that is plain before any search
    fewest: int = 0  # the tokens that they take, however the phrases overlap

    def top_tokens(self, options: DecodingOptions) -> int:
        """--top-tokens, with spares for those that are banned. 0 stands for all."""
        wanted = max(options.top_tokens, options.sampling_topk if options.sampling else 0)
        return options.top_tokens and wanted + min(2 * self.bans, MOST_SPARE_TOKENS)

    def lengths(self, shortest: int, longest: int) -> tuple[int, int]:
        """Narrow the bounds of a chain, whose lengths are chosen before any search."""
        if self.is_whole_reply:
            shortest = longest = max(1, min(self.min_length, longest))
        return min(max(shortest, self.min_length), longest), longest


UNCONSTRAINED = Constraints()


def lack_of_room(tokens: int, room: int) -> str:
    return (
        f"the words that are asked for take at least {tokens:,} tokens, and a reply has at most "
        f"{room:,}: ask for fewer"
    )


class _Impossible(Exception):
    """Constraints that no reply can meet. The message says why."""


class ConstraintCompiler:
    """Makes `Constraints` for one vocabulary, and keeps those that it made last."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.symbols = vocabulary.symbols
        self.codec = vocabulary.codec
        self._compile = lru_cache(16)(self._build)  # few, since each has a copy of the bans
        self._banning = lru_cache(8)(self._ban)

    def compile(self, options: DecodingOptions, opening: Sequence[int] = ()) -> Constraints:
        """`opening` holds tokens that the reply must begin with, as --prefix-size gives them."""
        sequences = tuple(
            tuple(filter(str.strip, entry.split(IN_ORDER))) for entry in options.require_words or ()
        )
        opening = tuple(token for token in opening if token != PAD)
        asked = (options.ban_words or (), sequences, (options.prefix or "").lstrip(), opening)
        if not any(asked):
            return UNCONSTRAINED
        constraints = self._compile(*asked)
        beams, width = constraints.automata.banks, max(options.search_beam, options.nbest)
        if beams * width > WIDEST_SEARCH and (sequences or options.prefix):
            problem = (
                f"its constraints take {beams} beams of {width:,}, and a search holds at most "
                f"{WIDEST_SEARCH:,} texts: ask for fewer words, or lower --nbest or --search-beam"
            )
            return Constraints(problem=problem, fewest=constraints.fewest)
        return constraints

    @cached_property
    def _ids(self) -> dict[str, int]:
        writable = np.flatnonzero(self.vocabulary.writable).tolist()
        return {self.symbols[token]: token for token in writable}

    @cached_property
    def _texts(self) -> list[str]:
        return list(map(self.codec.spaced, self.symbols))

    @cached_property
    def _spellings(self) -> TokenSpellings:
        return phrases.token_spellings(self._texts)

    def _tokens(self, pieces: Sequence[str]) -> list[int]:
        return [self._ids.get(piece, UNK) for piece in pieces]

    def _text(self, tokens: Sequence[int]) -> str:
        return "".join(self._texts[token] for token in tokens)

    def _ban(self, banned: Sequence[str]) -> Automata:
        """Ban the phrases as they were typed, and as the run's normaliser would write them."""
        return phrases.banning({*banned, *map(self.codec.normalise, banned)})

    def _build(
        self,
        banned: Sequence[str],
        sequences: Sequence[Sequence[str]],
        prefix: str,
        opening: Sequence[int],
    ) -> Constraints:
        """Each of `sequences` holds required phrases that must stand in that order."""
        typed, *required = map(self._token_counts, [[prefix], *sequences])
        shared = dict(typed)  # one stretch of a reply may serve several sequences
        for counts in required:
            shared |= {token: max(count, shared.get(token, 0)) for token, count in counts.items()}
        fewest = sum(shared.values())
        # Before any automaton is built, since that takes more than linear time.
        if fewest > (longest := self.vocabulary.longest_source):
            return Constraints(problem=lack_of_room(fewest, longest), fewest=fewest)
        if (total := sum(map(Counter.total, required))) > MOST_REQUIRED_TOKENS:
            problem = (
                f"the required words have {total:,} tokens, and a search takes at most "
                f"{MOST_REQUIRED_TOKENS}: ask for fewer"
            )
            return Constraints(problem=problem, fewest=fewest)
        try:
            constraints = self._combined(banned, sequences, prefix, opening)
        except _Impossible as error:
            return Constraints(problem=str(error))
        return replace(constraints, fewest=min(fewest, constraints.min_length))

    def _token_counts(self, texts: Sequence[str]) -> Counter[int]:
        return Counter(token for text in texts for token in self._tokens(self.codec.encode(text)))

    def _combined(
        self,
        banned: Sequence[str],
        sequences: Sequence[Sequence[str]],
        prefix: str,
        opening: Sequence[int],
    ) -> Constraints:
        automata = [self._banning(banned)] if banned else []
        bans = ConstraintAutomata(self._spellings, side_by_side(automata), NO_AUTOMATA.forced, 2)
        forced = [token for token in opening if token != EOS]
        needed = set[int]()
        if prefix:
            forced, needed, automaton = self._opening(prefix)
            automata.append(automaton)
        if need_after(bans, forced) == DEAD:
            raise _Impossible("its opening holds a banned word")
        for sequence in sequences:
            spelt = [self._spelling(phrase, bans) for phrase in sequence]
            tokens = {token for _, spelling in spelt for token in spelling}
            texts = [text for text, _ in spelt]
            automata.append(phrases.requiring(texts, self._spellings, tokens))
            needed |= tokens
        both = side_by_side(automata)
        most = sum(int(automaton.needs.max()) for automaton in automata)
        combined = ConstraintAutomata(self._spellings, both, np.array(forced, np.int64), most + 1)
        if (need := need_after(combined, forced)) == DEAD:
            raise _Impossible("the model's vocabulary cannot spell a reply with these words")
        tokens_needed = np.array(sorted(needed.union(forced)), np.int64)
        return Constraints(combined, tokens_needed, len(forced) + need, EOS in opening, len(banned))

    def _spelling(self, phrase: str, bans: ConstraintAutomata) -> tuple[str, set[int]]:
        """Return a required phrase as the model writes it, and tokens that can spell it."""
        tokens = self._tokens(self.codec.encode(phrase))
        if UNK in tokens:
            raise _Impossible(f"the model's vocabulary cannot spell {phrase!r:.60}")
        if need_after(bans, tokens):
            raise _Impossible(f"{phrase!r:.60} is both required and banned")
        text = self._text(tokens).strip()
        if has_unspaced(text[:1]) or not text[:1].isalnum():  # it may follow without a space
            tight = self._tokens([self.symbols[tokens[0]].removeprefix(WORD_START)])
            tokens += [token for token in tight if token != UNK]
        return text, set(tokens)

    def _opening(self, prefix: str) -> tuple[list[int], set[int], Automata]:
        """Return a prefix's forced tokens, the tokens that may spell the rest, and its automaton.

        The last word is left to the search, since a longer word may be split otherwise.
        """
        tokens = self._tokens(self.codec.encode(prefix))
        text = self._text(tokens).strip()
        start = len(tokens) - 1  # of the last word
        while start and not (
            self._spaced(tokens, start) or has_unspaced(self._text(tokens[start:]))
        ):
            start -= 1
        if start and self._texts[tokens[start - 1]] == " ":  # a longer word may hold its space
            start -= 1
        word = self._text(tokens[start:])
        needed = set(tokens)
        lead = " " if self.codec.sentencepiece else ""
        if prefix[-1].isspace():
            text, start = f"{text} ", len(tokens)
            needed.update(self._starting_with(" ")[:1])
        elif UNK in tokens[start:]:  # the vocabulary may hold the word, though not its beginning
            head, _, typed = self.codec.normalise(prefix).rpartition(" ")
            if completions := self._starting_with(lead + typed)[:COMPLETIONS]:
                tokens = self._tokens(self.codec.encode(head))
                text = f"{self._text(tokens).strip()} {typed}".lstrip()
                needed = {*tokens, *completions}
            start = len(tokens)
        else:
            needed.update(self._starting_with(word.rstrip())[:COMPLETIONS])
        if self._text(tokens[:2]).startswith("  "):  # a lone space, and then that of <unk>
            if not self._text([token for token in tokens if token != UNK]).strip():
                raise _Impossible(f"the model's vocabulary cannot spell the prefix {prefix!r:.60}")
            lead += " "
        opening = phrases.opening_with(lead + text, self._spellings, needed)
        return tokens[:start], needed, opening

    def _spaced(self, tokens: Sequence[int], place: int) -> bool:
        return self._texts[tokens[place]][:1] == " " or self._texts[tokens[place - 1]][-1:] == " "

    def _starting_with(self, text: str) -> list[int]:
        return [token for token in self._ids.values() if self._texts[token].startswith(text)]
