"""Telling a name, which is copied, from a common noun that training happens to lack."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import regex

from fairseq_mmi_nat.placeholders.patterns import TITLE, compiled
from fairseq_mmi_nat.text.casing import begins_sentence
from fairseq_mmi_nat.text.lexicon import SHORTEST_NOUN, Lexicon
from fairseq_mmi_nat.text.lexicon_learning import script_of
from fairseq_mmi_nat.text.spans import THING, Span

_AFTER_TITLE = compiled(rf"(?<=\b(?:{TITLE}\.?|(?i:namens|named))\s)")
_WITH_PARTICLE = compiled(r"(?<=(\b\p{Lu}['’])?)")  # O'Neill
_BEFORE_CAPITAL = compiled(r" \p{Lu}")  # in "die Xanten Halle" the article is the next word's
# German's nouns have capitals too, and many of its names are compounds of common words.
_GERMAN_NAME = compiled(
    r"(?:b[eu]rg|dorf|bach|beck|hausen|heim|ingen|st[ae]dt|stein|feld|hof|hofen|wald|tal|furt"
    r"|kirch|kirchen|brück|brunn|hagen|mann|m[ae][iy]er|müller|bauer|schmidt|huber)(?:er|s)?$"
)
SHORT_COMPOUND = 9  # letters
SHREDDED = 2.5  # letters in a sub-word: a word whose pieces are so short is hardly known


@dataclass(frozen=True)
class NameFinder:
    lexicon: Lexicon
    pieces: Callable[[str], int]  # how many sub-words a word takes

    def names(
        self, words: Sequence[regex.Match[str]], spellings: Sequence[str], sure: bool = False
    ) -> Iterator[Span]:
        """`spellings` are the words truecased. If `sure`, none that may be a noun is a name."""
        end = -2  # of the last name
        for place, (match, word) in enumerate(zip(words, spellings, strict=True)):
            if word.islower():
                continue
            previous = spellings[place - 1] if place else ""
            follows_name = end + 1 == match.start()
            if word in self.lexicon.names:
                end = match.end()
                is_name = self.pieces(word) > 1  # a model copies one token well enough
            elif word in self.lexicon.spellings:
                continue
            else:
                is_name = self._is_name(match, word, previous, follows_name, sure)
            if is_name:
                end, particle = match.end(), _WITH_PARTICLE.match(match.string, match.start())
                yield Span(end - len(match[0]) - 2 * bool(particle and particle[1]), end, THING)

    def _is_name(
        self, match: regex.Match[str], word: str, previous: str, follows_name: bool, sure: bool
    ) -> bool:
        """For a word with a capital, of which this spelling was never seen."""
        lexicon = self.lexicon
        if lexicon.target_script not in ("", script_of(word[0])) or len(word) == 1:
            return False  # in another script, it is for the model to transliterate
        if _AFTER_TITLE.match(match.string, match.start()):
            return lexicon.is_complete or self.pieces(word) > 1
        is_first, after_cue = begins_sentence(match), previous in lexicon.cues
        if sure and (after_cue or not lexicon.is_complete):
            return False
        if not lexicon.is_complete:
            is_known = is_first or lexicon.head(word) or lexicon.usual(word)
            return not is_known and len(word) <= SHREDDED * self.pieces(word) > SHREDDED
        if lexicon.usual(word):
            return False
        if after_cue and not (follows_name or _BEFORE_CAPITAL.match(match.string, match.end())):
            return not lexicon.head(word, whole=False)
        if _GERMAN_NAME.search(word):
            return True
        if (head := lexicon.head(word)) is None or head.islower() and not is_first:
            return True
        # Wolfgang and Landshut split into nouns too, but true compounds are mostly longer.
        return head.istitle() and len(head) + SHORTEST_NOUN < len(word) <= SHORT_COMPOUND
