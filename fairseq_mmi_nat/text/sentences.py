"""Finding the sentences of a line. All that lies between them comes through as it is."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

from sentencex import segment

from fairseq_mmi_nat.placeholders.patterns import LETTER, compiled
from fairseq_mmi_nat.text.casing import Truecaser
from fairseq_mmi_nat.text.markup import Mark
from fairseq_mmi_nat.text.spans import NUMBER, Span
from fairseq_mmi_nat.text.typography import INVISIBLE
from fairseq_mmi_nat.text.words import Edit, edited

FINAL_STOP = compiled(r"(?<![.\s])\s?[.。।]$")

MARKED, HIDDEN = "\x01", "\x02"
"""In a line's mask, these fill its marks, and its spans after their first character."""
_FOR_SPLITTER = str.maketrans({MARKED: " ", HIDDEN: "x"} | dict.fromkeys("\xa0\u202f\u2009", " "))

_BLANK = rf"[\s{INVISIBLE}--[{MARKED}{HIDDEN}]]"
_ORNAMENT = r"[\p{S}\p{Pd}*#•·>/|\\_--\p{Sc}]"
_LEADING = compiled(
    rf"{_BLANK}+|(?:{_ORNAMENT}+|\d{{1,3}}[.)]|[a-z]\))(?=[\s{MARKED}])|-(?={LETTER})"
)
_TRAILING = compiled(rf"(?r){_BLANK}+|(?<=[\s{MARKED}.!?]){_ORNAMENT}+")
_BRACKETED = compiled(r"\([^()]*\)|\[[^\[\]]*\]|（[^（）]*）")
_QUOTED = compiled(r"[\"„“«»][^\"„“”«»]*[\"“”«»]")
_HARD_BREAK = compiled(r"[\t\v\f\x1c-\x1e\u2029]|[\n\r\x85\u2028](?! *\p{Ll})")
_MAY_HOLD_SEVERAL = compiled(r"(?s)[^\p{Sentence_Terminal}…;]*+.\W*+\w")
_FIRST_LETTER = compiled(r"(?<=[.!?]\s+[\"„“«»(]?)\w")
_AFTER_SHORT_WORD = compiled(rf"(?<=(?<![\w.,:'’])(\d{{1,3}}|{LETTER}{{1,5}})\.\s*)({LETTER}+)")
_BREAKS = tuple(  # where to split a sentence that is too long, the best first
    map(
        compiled,
        (
            r"[;:]\s|[；：]",
            r",\s|\s\p{Pd}\s|[、，]",
            r"\s",
            rf"[^{HIDDEN}](?![\p{{M}}{MARKED}{HIDDEN}])",
        ),
    )
)
_MISSED_START = compiled(r"(?<=\w{4})[.!?…]\S?\s|[。！？]|(?<=\w)\s(?=(\p{Lu}\p{Ll}+) )")


def split_text(language: str, text: str) -> list[int]:
    """Where each sentence but the first begins. An unknown language is split like English."""
    starts, done = [], 0
    for sentence in filter(None, map(str.strip, segment(language, text))):
        if (found := text.find(sentence, done)) >= 0:
            starts.append(found)
            done = found + len(sentence)
    return starts[1:]


class Extent(NamedTuple):
    start: int
    end: int
    continues: bool = False  # it is a later part of a sentence that was too long


@dataclass(frozen=True)
class Splitter:
    """Splits one line."""

    line: str
    marks: Sequence[Mark]
    spans: Sequence[Span]
    language: str
    fits: Callable[[str], bool]  # whether the model can translate so much at once
    casing: Truecaser

    @cached_property
    def mask(self) -> str:
        """The line, in which no dot of a link or a tag can pass for a full stop."""
        edits = [Edit(x.start, x.end, MARKED * (x.end - x.start)) for x in self.marks]
        for start, end, kind in self.spans:
            if kind != NUMBER or not self.line[start:end].isdigit() or end - start > 3:
                edits.append(Edit(start, end, "X".ljust(end - start, HIDDEN)))
        plain = self.line.replace(MARKED, "\u200b").replace(HIDDEN, "\u200b")
        return edited(plain, sorted(edits))

    @cached_property
    def _edges(self) -> tuple[dict[int, Mark], dict[int, Mark]]:
        return {x.start: x for x in self.marks}, {x.end: x for x in self.marks}

    def extents(self) -> Iterator[Extent]:
        breaks = [match.start() for match in _HARD_BREAK.finditer(self.mask)]
        breaks += [x.start if x.opens else x.end for x in self.marks if x.breaks]
        for start, end in pairwise([0, *sorted(breaks), len(self.line)]):
            yield from self._sentences(start, end)

    def _sentences(self, start: int, end: int, depth: int = 2) -> Iterator[Extent]:
        """`depth` is how often a part is split again, once its quotes or brackets are off."""
        start, end = self._peeled(start, end)
        is_quoted = _QUOTED.fullmatch(self.mask, start, end)
        if is_quoted and (inner := self._boundaries(start + 1, end - 1)):
            cuts = [start + 1, *inner, end - 1]
        else:
            cuts = [start, *self._boundaries(start, end), end]
        for first, last in pairwise(cuts):
            if len(cuts) > 2 and depth:
                yield from self._sentences(first, last, depth - 1)
            else:
                yield from self._parts(Extent(first, last))

    def _boundaries(self, start: int, end: int) -> list[int]:
        text = self.mask[start:end]
        if not _MAY_HOLD_SEVERAL.match(text):
            return []
        text, has_case = text.translate(_FOR_SPLITTER), _has_case(self.line[start:end])
        if not has_case:  # the splitter goes by capitals, and knows abbreviations in lower case
            text = "".join(character.lower()[0] for character in text)
        text = _FIRST_LETTER.sub(lambda x: x[0] if has_case and x[0].isalpha() else "X", text)
        found = (start + offset for offset in split_text(self.language, text))
        return [self._before_tags(x, start) for x in found if not self._after_abbreviation(x)]

    def _after_abbreviation(self, place: int) -> bool:
        """In "am 3. Mai", "M. Dupont" and "inkl. Steuer" the capital begins no sentence."""
        if not (found := _AFTER_SHORT_WORD.match(self.mask, place)):
            return False
        short, following = found.groups()
        if self.casing.has_no_capital(following):
            return False
        if len(short) == 1 and short.isalpha():
            return True
        lexicon = self.casing.lexicon
        is_unseen = short.islower() and lexicon.is_complete and not lexicon.usual(short)
        return (short.isdigit() or is_unseen) and lexicon.usual(following) not in lexicon.names

    def _before_tags(self, place: int, least: int) -> int:
        """A tag that opens before a sentence's first word belongs to that sentence."""
        cut = place
        while place > least:
            if self.mask[place - 1].isspace():
                place -= 1
            elif (mark := self._edges[1].get(place)) and mark.opens:
                cut = place = mark.start
            else:
                break
        return cut

    def _peeled(self, start: int, end: int) -> tuple[int, int]:
        """Without the spaces, bullets, brackets and marks around the words."""
        while start < end:
            first, last = self._edges[0].get(start), self._edges[1].get(end)
            if leading := _LEADING.match(self.mask, start, end):
                start = leading.end()
            elif trailing := _TRAILING.match(self.mask, start, end):
                end = trailing.start()
            elif first and not (first.partner and start < first.partner.end < end):
                start = first.end
            elif last and not (last.partner and start <= last.partner.start < last.start):
                end = last.start
            elif _BRACKETED.fullmatch(self.mask, start, end):
                start, end = start + 1, end - 1
            else:
                break
        return start, end

    def _parts(self, extent: Extent) -> Iterator[Extent]:
        """Halve a sentence at its strongest break until the model can take each part."""
        start, end = self._peeled(extent.start, extent.end)
        text = self.mask[start:end].replace(MARKED, "").replace(HIDDEN, "")
        if len(text) < 2 or self.fits(text):
            yield from [Extent(start, end, extent.continues)] * bool(text)
            return
        places = [n for n in range(start, end) if self.mask[n] not in (MARKED, HIDDEN)]
        middle, margin = places[len(places) // 2], len(places) // 5
        inner = (places[margin], places[-margin - 1] + 1)
        # The splitter misses a sentence inside quotes, and one after a sentence without a stop.
        missed = _MISSED_START.finditer(self.mask, *inner)
        starts = [
            x.end()
            for x in missed
            if x.end() < inner[1] and (not x[1] or self.casing.has_no_capital(x[1]))
        ]
        breaks = ([x.end() for x in kind.finditer(self.mask, *inner)] for kind in _BREAKS)
        cuts = next(filter(None, chain([starts], breaks)), [middle])
        cut = self._before_tags(min(cuts, key=lambda place: abs(place - middle)), start)
        cut = min(max(cut, places[1]), places[-1])
        yield from self._parts(Extent(start, cut, extent.continues))
        yield from self._parts(Extent(cut, end, continues=not starts))


def _has_case(text: str) -> bool:
    """Whether a text's capitals say anything. A link in a line of capitals may keep its own."""
    words = [word for word in text.split() if word.rstrip(".,!?").isalpha()]
    return not (all(map(str.islower, words)) or all(map(str.isupper, words)))


def inside(items: Sequence[Mark] | Sequence[Span], extent: Extent) -> slice:
    """Which of a line's marks or spans stand in a sentence."""
    return slice(*(bisect_left(items, x, key=lambda item: item.start) for x in extent[:2]))
