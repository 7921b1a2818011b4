"""One sentence as the model reads it, and putting back into a translation what was taken out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import regex

from fairseq_mmi_nat.common.writing import UNSPACED, has_unspaced
from fairseq_mmi_nat.decoding.translation.constraints import whole
from fairseq_mmi_nat.placeholders.patterns import LETTER, compiled
from fairseq_mmi_nat.text.alignment import UNIT
from fairseq_mmi_nat.text.markup import Anchored, Mark, insertions
from fairseq_mmi_nat.text.sentences import Extent
from fairseq_mmi_nat.text.spans import ALL_SLOTS
from fairseq_mmi_nat.text.words import Edit, edited

Align = Callable[[list[str], list[str]], np.ndarray]
"""From both sides' units to `link_probs`."""

LONGEST_ENDING = 2  # letters; more are a word of their own
_TAIL = compiled("[a-z]+")
_ANY_SLOT = "|".join(ALL_SLOTS)
ENDING = compiled(r"(?r)(\s?)([.!?…,;:。！？、，；：]*)")
_WIDE, _NARROW = "。！？，；：", ".!?,;:"
_WIDENED, _NARROWED = str.maketrans(_NARROW, _WIDE), str.maketrans(f"、{_WIDE}", f",{_NARROW}")
# A slot is a token that begins with a space, which does not belong after these.
_TIGHT = compiled(
    r"(?<=(?:(?<!\S)[\p{Ps}\p{Pi}\"'»¿¡\p{Sc}#]|\w[\-/]"  # "X, $X, anti-X
    rf"|{UNSPACED}|[\u3001-\u303f\uff01-\uff20]) )"
)


class Kept(NamedTuple):
    """A span of the source, and what the model sees in its place."""

    text: str
    stand_in: str
    place: int  # in the model's text


def _pattern(stand_in: str) -> str:
    """A number or a word may take an ending, as in 3rd or Toms."""
    if stand_in.isdigit():
        return rf"(?<!\d[.,:]?|⟦\w){stand_in}(?![.,:]?\d)"
    return rf"(?<!{LETTER}){stand_in}(?=s?(?!{LETTER}))" if stand_in.isalpha() else stand_in


def _ended(translation: str, signs: str) -> str:
    """With these signs at its end, as wide and as spaced as its own are."""
    own = ENDING.match(translation)
    assert own
    text = translation[: own.start()]
    is_wide = not own[2].isascii() and own[2] != "…" if own[2] else has_unspaced(text[-1:])
    return text + own[1] * bool(signs) + signs.translate(_WIDENED if is_wide else _NARROWED)


@dataclass(frozen=True)
class Sentence:
    extent: Extent  # in its line
    text: str
    kept: Sequence[Kept] = ()
    marks: Sequence[Anchored] = ()
    ending: str | None = None  # what must replace the translation's last punctuation
    is_shouted: bool = False
    is_title: bool = False  # a few words with a capital, which the model may read without it
    is_padded: bool = False  # one word, of which a model that knows only sentences will make one
    second_try: "Callable[[], Sentence] | None" = None  # makes it with other stand-ins

    @cached_property
    def _stand_ins(self) -> regex.Pattern[str]:
        own = (_pattern(kept.stand_in) for kept in self.kept)
        return compiled(f"(?i){'|'.join([_ANY_SLOT, *dict.fromkeys(own)])}")

    def is_carried_by(self, translation: str) -> bool:
        """Whether it holds each stand-in as often as the source."""
        wanted = Counter(kept.stand_in.lower() for kept in self.kept)
        return not wanted or Counter(self._stand_ins.findall(translation.lower())) == wanted

    def with_stand_ins(self, phrase: str) -> str:
        """A phrase of the translation, as the model is to write it."""
        for kept in sorted(self.kept, key=lambda kept: -len(kept.text)):
            phrase = whole(kept.text).sub(kept.stand_in, phrase, 1)
        return phrase

    def restored(
        self, translation: str, align: Align, recase: Callable[[str], str], first_free: int = 0
    ) -> str:
        """Each span and each mark stands in the result once, whatever the model wrote.

        No mark is put before the offset `first_free`.
        """
        if self.kept or "⟦" in translation:
            translation = self._without_strays(translation)
        if self.ending is not None:
            translation = _ended(translation, self.ending)
        if not translation.strip():
            return ""
        edits, missing = self._replacements(translation)
        lost = [Anchored(Mark(0, 0, x.text), x.place, True, True) for x in missing]
        if marks := sorted([*self.marks, *lost], key=lambda anchored: anchored.place):
            source, target = (list(UNIT.finditer(text)) for text in (self.text, translation))
            links = align([unit[0] for unit in source], [unit[0] for unit in target])
            for place, text in insertions(marks, source, target, links):
                edits.append(Edit(max(place, first_free), max(place, first_free), text))
        return edited(translation, sorted(edits, key=lambda edit: edit[:2]), recase)

    def _without_strays(self, translation: str) -> str:
        left = Counter(kept.stand_in.lower() for kept in self.kept)
        strays = []
        for match in self._stand_ins.finditer(translation):
            left[match[0].lower()] -= 1
            if left[match[0].lower()] < 0:
                start = match.start() - (translation[match.start() - 1 : match.start()] == " ")
                strays.append(Edit(start, match.end(), ""))
        return edited(translation, strays).strip()

    def _replacements(self, translation: str) -> tuple[list[Edit], list[Kept]]:
        """The edits that put the spans for their stand-ins, and the spans that have none."""
        edits, waiting = [], list(self.kept)
        for match in self._stand_ins.finditer(translation) if waiting else ():
            found = (x for x in waiting if x.stand_in.lower() == match[0].lower())
            if kept := next(found, None):
                waiting.remove(kept)
                edits.append(self._replacement(match, kept))
                if _TIGHT.match(translation, match.start()):
                    edits.append(Edit(match.start() - 1, match.start(), ""))
        return edits, waiting

    def _replacement(self, match: regex.Match[str], kept: Kept) -> Edit:
        """An ending that the model has given the stand-in does not suit the span."""
        tail = _TAIL.match(match.string, match.end())
        own_end = self.text.find(kept.stand_in, kept.place) + len(kept.stand_in)
        if not tail or kept.text == kept.stand_in or self.text[own_end:][:1].isalpha():
            return Edit(match.start(), match.end(), kept.text)
        if len(tail[0]) > LONGEST_ENDING:
            return Edit(match.start(), match.end(), f"{kept.text} ")
        return Edit(match.start(), tail.end(), kept.text)
