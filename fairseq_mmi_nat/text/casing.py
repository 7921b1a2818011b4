"""Truecasing: giving each word of a source the capitals that it had in training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import regex

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.placeholders.patterns import compiled
from fairseq_mmi_nat.text.lexicon import Lexicon
from fairseq_mmi_nat.text.words import capitalised

SENTENCE_START = rf"(?:^|[\n.!?{TURN_SEPARATOR}]|:(?= \p{{P}}))[^\w\n.!?]*+"
"""What stands before a word that has a capital only because it begins a sentence."""
_AFTER_START = compiled(rf"(?<={SENTENCE_START})")
FEWEST_IN_A_TITLE = 3
FIRST_CAPITAL = 8.0  # nats that a first word's capital may cost; in a lower-cased corpus it is more


def begins_sentence(word: regex.Match[str]) -> bool:
    return _AFTER_START.match(word.string, word.start()) is not None


def is_shouted(words: Sequence[str]) -> bool:
    letters = "".join(words).replace("ß", "")  # which many leave as it is
    return len(letters) > 1 and letters.isupper()


@dataclass(frozen=True)
class Truecaser:
    """Goes by the lexicon, and for other words by how likely their sub-words are."""

    lexicon: Lexicon
    cost: Callable[[str], float]  # of a word's sub-words, in nats

    def spellings(self, matches: Sequence[regex.Match[str]]) -> list[str]:
        """Respell all of a sentence's words if their case says nothing, and else the odd ones."""
        words = [match[0] for match in matches]
        if "".join(words).islower() or is_shouted(words) or self._is_title(words):
            return self.guesses(matches)
        for place, word in enumerate(words):
            is_odd = word not in self.lexicon.spellings and self._is_odd(word)
            if is_odd or not place and word.islower():
                words[place] = self._guess(matches[place], words[place - 1] if place else "")
        return words

    def guesses(self, matches: Sequence[regex.Match[str]]) -> list[str]:
        """Spell a sentence's words without regard to the case that they have."""
        before = ["", *(match[0] for match in matches)]
        return list(map(self._guess, matches, before))

    def _guess(self, match: regex.Match[str], previous: str) -> str:
        if begins_sentence(match):
            return self._as_first(self.usual(match[0]))
        return self.usual(match[0], previous)

    def _is_title(self, words: Sequence[str]) -> bool:
        """Whether Every Word Has A Capital, though some are not known to take one."""
        if len(words) < FEWEST_IN_A_TITLE or not all(word[0].isupper() for word in words):
            return False
        return any(map(self.has_no_capital, words[1:]))

    def _is_odd(self, word: str) -> bool:
        """An unseen first capital is left alone, since it may mark a name."""
        if word.islower():
            return self.lexicon.usual(word) is not None
        if word.istitle():
            return False
        return not self.lexicon.is_complete or bool(
            self.lexicon.usual(word) or self.lexicon.head(word)
        )

    def usual(self, word: str, previous: str = "") -> str:
        """A word's spelling inside a sentence."""
        if known := self.lexicon.usual(word, previous):
            return known
        small = word.lower().replace("i\u0307", "i")
        if head := self.lexicon.head(word):
            return small if head.islower() else capitalised(small)
        if (is_noun := self.lexicon.ends_like_a_noun(word)) is not None:
            return capitalised(small) if is_noun else small
        return min(small, capitalised(small), small.upper(), key=self.cost)

    def has_no_capital(self, word: str) -> bool:
        """Inside a sentence, so that one with a capital must begin one."""
        return self.usual(word).islower()

    def _as_first(self, word: str) -> str:
        first = capitalised(word)
        is_usual = first[0] in self.lexicon.initials
        return first if is_usual or self.cost(first) < self.cost(word) + FIRST_CAPITAL else word
