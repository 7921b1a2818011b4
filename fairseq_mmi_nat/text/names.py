"""Telling a name, which is copied, from a common noun that training happens to lack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import regex

from fairseq_mmi_nat.placeholders.patterns import TITLE, compiled
from fairseq_mmi_nat.text.casing import begins_sentence
from fairseq_mmi_nat.text.lexicon import SHORTEST_NOUN, Lexicon
from fairseq_mmi_nat.text.lexicon_learning import script_of
from fairseq_mmi_nat.text.spans import THING, Span

_AFTER_TITLE = compiled(rf"(?<=\b(?:{TITLE}\.?|(?i:namens|named))\s)")
_AFTER_PARTICLE = compiled(r"(?<=\b\p{Lu}['’])")  # O'Neill
_BEFORE_CAPITAL = compiled(r" \p{Lu}")  # in "die Xanten Halle" the article is the next word's
# German's nouns have capitals too, and many of its names are compounds of common words.
_GERMAN_NAME = compiled(
    r"(?:b[eu]rg|dorf|bach|beck|hausen|heim|ingen|st[ae]dt|stein|feld|hof|hofen|wald|tal|furt"
    r"|kirch|kirchen|brück|brunn|hagen|mann|m[ae][iy]er|müller|bauer|schmidt|huber)(?:er|s)?$"
)
SHORT_COMPOUND, LONG_COMPOUND = 9, 16  # letters
SHREDDED = 2.5  # letters in a sub-word: a word whose pieces are so short is hardly known


@dataclass(frozen=True)
class NameFinder:
    lexicon: Lexicon
    pieces: Callable[[str], int]  # how many sub-words a word takes

    def names(
        self,
        words: Sequence[regex.Match[str]],
        spellings: Sequence[str],
        spares_nouns: bool = False,
    ) -> list[Span]:
        """`spellings` are the words truecased. With `spares_nouns`, a doubtful one is no name."""
        runs: list[list[tuple[Span, bool]]] = []  # of neighbours, each with whether it needs help
        for match, word, previous in zip(words, spellings, ["", *spellings], strict=False):
            is_known = word in self.lexicon.names
            has_capital = word != word.lower()  # in a script without case, nothing marks a name
            if not has_capital or word in self.lexicon.spellings and not is_known:
                continue
            start, end = match.span()
            follows_name = bool(runs) and runs[-1][-1][0].end + 1 == start
            if is_known or self._is_name(match, word, previous, follows_name, spares_nouns):
                if not follows_name:
                    runs.append([])
                start -= 2 * bool(_AFTER_PARTICLE.match(match.string, start))
                # A model copies one token well enough.
                runs[-1].append((Span(start, end, THING), not is_known or self.pieces(word) > 1))
        return [span for run in runs if any(need for _, need in run) for span, _ in run]

    def _is_name(
        self,
        match: regex.Match[str],
        word: str,
        previous: str,
        follows_name: bool,
        spares_nouns: bool,
    ) -> bool:
        """For a word with a capital, of which this spelling was never seen."""
        lexicon = self.lexicon
        if lexicon.target_script not in ("", script_of(word[0])) or len(word) == 1:
            return False  # in another script, it is for the model to transliterate
        if _AFTER_TITLE.match(match.string, match.start()):
            return lexicon.is_complete or self.pieces(word) > 1
        after_cue = previous in lexicon.cues
        if spares_nouns and (after_cue or not lexicon.is_complete):
            return False
        if not lexicon.is_complete:
            is_known = begins_sentence(match) or lexicon.head(word) or lexicon.usual(word)
            return not is_known and self.pieces(word) >= max(2, len(word) / SHREDDED)
        return not (
            lexicon.usual(word) or self._is_common(match, word, after_cue and not follows_name)
        )

    def _is_common(self, match: regex.Match[str], word: str, after_cue: bool) -> bool:
        """Whether an unseen word is made of known ones, which the model can translate."""
        lexicon = self.lexicon
        if after_cue and not _BEFORE_CAPITAL.match(match.string, match.end()):
            return lexicon.head(word, whole=False) is not None
        if _GERMAN_NAME.search(word):
            return False
        if (head := lexicon.head(word, whole=len(word) < LONG_COMPOUND)) is None:
            return False
        if not head.istitle():
            return begins_sentence(match)
        # Wolfgang and Landshut split into nouns too, but true compounds are mostly longer.
        return not len(head) + SHORTEST_NOUN < len(word) <= SHORT_COMPOUND
