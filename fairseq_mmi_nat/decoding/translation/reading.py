"""From a line to the sentences that a translation model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import regex

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import UNSPACED, language_code
from fairseq_mmi_nat.decoding.spelling import Speller
from fairseq_mmi_nat.decoding.translation.constraints import is_banned
from fairseq_mmi_nat.decoding.translation.sentence import ENDING, Kept, Sentence
from fairseq_mmi_nat.decoding.translation.stand_ins import StandIns
from fairseq_mmi_nat.placeholders.patterns import compiled
from fairseq_mmi_nat.search.model1.table import Model1Table
from fairseq_mmi_nat.text.casing import is_shouted
from fairseq_mmi_nat.text.codec import WORD_START
from fairseq_mmi_nat.text.markup import BRACKET, Anchored, Mark, find_marks, paired
from fairseq_mmi_nat.text.names import NameFinder
from fairseq_mmi_nat.text.sentences import HIDDEN, MARKED, Extent, Splitter, inside
from fairseq_mmi_nat.text.spans import (
    NUMBER,
    SLOTS,
    THING,
    Span,
    covered,
    find_spans,
    outside,
)
from fairseq_mmi_nat.text.typography import INVISIBLE, SIGN
from fairseq_mmi_nat.text.words import WORD, Edit, capitalised, edited, moved

ROOM = 0.7  # of a model's tokens that a sentence may take, since its translation may be longer
MOST_TOKENS = 140  # the same share of the longest reply that a search writes by default
SHORTEST_LIMIT = 60  # characters that are translated at once, however short the training lines
LONGEST_FRAGMENT = 4  # words
RARE_SIGN = 9.0  # nats: a bracket that costs more was too rare for the model to learn

_REMOVED = compiled(rf"(?:(?<!\s)\s++)?{MARKED}[{MARKED}\s]*+|[{INVISIBLE}--[{MARKED}{HIDDEN}]]+")
_BINDS_LEFT = compiled(r"[.,;:!?)\]]|$")
_SYMBOLS = compiled(r"[\p{S}\p{P}--[.!?…,;:。！？]]+")
_LETTERS = compiled(rf"{WORD.pattern}|{UNSPACED}+")
_JOINS = {THING: compiled(r"[ \-/'’]?| & "), NUMBER: compiled(r"[^\w]{0,3}")}
_BETWEEN_WORDS = compiled(r", |[ \-]")
_SMALL_NUMBER = compiled(r"[0-9]{1,2}")


@dataclass(frozen=True)
class Constrained:
    """What a caller's constraints mean for the reading of a line."""

    typed: str = ""  # the prefix and the required phrases, which no stand-in may resemble
    has_glossary: bool = False  # then a word that may be an unknown noun is left to the glossary
    bans: Sequence[str] | None = None  # which are not copied
    copies_names: bool = True


FREELY = Constrained()


class Reader:
    def __init__(self, speller: Speller, table: Model1Table | None) -> None:
        self.speller, self.lexicon, self.vocabulary = speller, speller.lexicon, speller.vocabulary
        self.names = NameFinder(self.lexicon, lambda word: len(speller.tokens(word)))
        self.stand_ins = StandIns(speller, table)
        self.language = language_code(self.vocabulary.facts.source_lang)
        self._most_tokens = max(1, min(int(ROOM * self.vocabulary.longest_source), MOST_TOKENS))
        self._knows_brackets = speller.source_cost("(") < RARE_SIGN

    def sentences(self, line: str, asked: Constrained = FREELY) -> list[Sentence]:
        """Those that have something to translate. `line` is in NFC."""
        if self._is_as_in_training(line):
            return [Sentence(Extent(0, len(line)), line)]
        marks, spans = self._marks_and_spans(line)
        splitter = Splitter(line, marks, spans, self.language, self._fits, self.speller.truecaser)
        found = (self._sentence(splitter, extent, asked) for extent in splitter.extents())
        return list(filter(None, found))

    def _is_as_in_training(self, line: str) -> bool:
        """Whether it is one sentence of familiar words, which no step would change. Most are."""
        first, *others = _BETWEEN_WORDS.split(line[:-1])
        return (
            line[-1:] in self._usual_endings
            and first in self._openers
            and self._familiar.issuperset(others)
            and any(map(str.islower, others))
            and ("-" not in line or self.lexicon.signs.get("hyphen", "-") == "-")
            and self.vocabulary.codec.knows(line)
            and self._fits(line)
        )

    @cached_property
    def _usual_endings(self) -> set[str]:
        return {sign for sign in ".?!" if self._as_read(sign) == sign}

    @cached_property
    def _familiar(self) -> frozenset[str]:
        """Words that are read as they are written. A name of several tokens is copied instead."""
        names = filter(str.isalpha, self.lexicon.names)  # the others are numbers
        whole = (x for x in names if self.vocabulary.has_token(WORD_START + x))
        return (self.lexicon.spellings - self.lexicon.names).union(whole)

    @cached_property
    def _openers(self) -> set[str]:
        capitals = (x for x in map(capitalised, self._familiar) if x.istitle())
        return {x for x in capitals if x in self._familiar or x not in self.lexicon.names}

    def _fits(self, text: str) -> bool:
        if len(text) > max(self.lexicon.longest, SHORTEST_LIMIT):
            return False
        few = len(text) < self._most_tokens
        return few or len(self.vocabulary.source_ids(text)) <= self._most_tokens

    def _marks_and_spans(self, line: str) -> tuple[list[Mark], list[Span]]:
        """The signs that the model does not know are marks too."""
        marks = find_marks(line)
        spans = find_spans(edited(line, (Edit(x.start, x.end, " " * len(x.text)) for x in marks)))
        taken = covered(spans) if marks else set()
        marks = [mark for mark in marks if mark.start not in taken]  # or it is a part of that span
        if not self._knows_brackets and BRACKET.search(line):
            marks += map(Mark.of, _between(BRACKET, line, marks, spans))
        if not self.vocabulary.codec.knows(line):
            symbols = _between(_SYMBOLS, line, marks, spans)
            marks += (Mark.of(x) for x in symbols if self._is_unknown(SIGN.sub("", x[0])))
        return paired(sorted(marks, key=lambda mark: mark.start)), spans

    def _is_unknown(self, text: str) -> bool:
        return UNK in self.speller.tokens(text)

    def _sentence(self, splitter: Splitter, extent: Extent, asked: Constrained) -> Sentence | None:
        text, marks, spans = _without_marks(splitter, extent)
        words = outside(WORD, text, spans)
        spellings = self.speller.truecaser.spellings(words)
        if asked.copies_names:
            spans = sorted(spans + self._names(text, words, spellings, spans, asked))
        spans = _merged(text, spans, {mark.place for mark in marks})
        spans = [span for span in spans if not is_banned(text[span.start : span.end], asked.bans)]
        if not outside(_LETTERS, text, spans):
            return None
        ending = ENDING.match(text, spans[-1].end if spans else 0)
        assert ending
        signs, has_slots = ending[2], self.stand_ins.are_slots
        is_fragment = not signs and 0 < len(words) <= LONGEST_FRAGMENT and not words[0].start()
        if is_fragment and has_slots:  # as the fragments among its training pairs were
            spellings[0] = self.speller.truecaser.usual(words[0][0])
        read = self.lexicon.stop if is_fragment and not has_slots else self._as_read(signs)
        edits = self.speller.edits(text[: ending.start()], words, spellings, spans)
        edits.append(Edit(ending.start(), ending.end(), read))
        is_usual = read.strip() == signs and bool(signs or not self.lexicon.stop)
        bare = Sentence(
            extent,
            text,
            marks=marks,
            ending=None if is_usual else signs,
            is_shouted=is_shouted([word[0] for word in words]),
            is_title=is_fragment and text[0].isupper(),
            is_padded=is_fragment and not has_slots and text == words[0][0],
        )
        make = partial(self._with_stand_ins, bare, edits, spans, asked.typed)
        first = make()
        return replace(first, second_try=partial(make, first.kept)) if spans else first

    def _names(
        self,
        text: str,
        words: Sequence[regex.Match[str]],
        spellings: Sequence[str],
        spans: list[Span],
        asked: Constrained,
    ) -> list[Span]:
        """Those of the lexicon's judgement, and the words with a letter that the model lacks."""
        names = self.names.names(words, spellings, spares_nouns=asked.has_glossary)
        if self.vocabulary.codec.knows(text):
            return names
        spelt = {word.start(): new for word, new in zip(words, spellings, strict=True)}
        for run in outside(_LETTERS, text, sorted(spans + names)):
            if run.start() not in spelt:  # in a script without spaces, each character counts alone
                places = (n for n in range(*run.span()) if self._is_unknown(text[n]))
                names += (Span(place, place + 1, THING) for place in places)
            elif self._is_unknown(spelt[run.start()]):
                names.append(Span(run.start(), run.end(), THING))
        return names

    def _as_read(self, ending: str) -> str:
        """Training sentences end in one sign, and a model would garble "?!!" or a comma there."""
        if not ending:
            return ""
        is_final = ending in (".", "。") or ending[0] in "!?！？"
        if not is_final or self._is_unknown(ending[0]):
            return self.lexicon.stop
        is_tokenised = self.lexicon.stop.startswith(" ")
        return f" {ending[0]}" if is_tokenised else ending[0]

    def _with_stand_ins(
        self,
        bare: Sentence,
        edits: list[Edit],
        spans: Sequence[Span],
        typed: str,
        failed: Sequence[Kept] = (),
    ) -> Sentence:
        """At the first try a small number stands for itself, as words agree with it: 1 dog, 3rd."""
        text, kept = bare.text, []
        taken = set() if self.stand_ins.are_slots else {old.stand_in for old in failed}
        rest = f"{edited(text, edits)} {typed}" if spans else ""
        choices = {kind: self.stand_ins.choices(kind, rest, taken) for kind in SLOTS if spans}
        for start, end, kind in spans:
            is_plain = not failed and _SMALL_NUMBER.fullmatch(text, start, end)
            taken.add(stand_in := text[start:end] if is_plain else next(choices[kind]))
            kept.append(Kept(text[start:end], stand_in, start))
            is_tight = start and not (is_plain or text[start - 1].isspace())
            edits = [*edits, Edit(start, end, f" {stand_in}" if is_tight else stand_in)]
        edits = sorted(edits)
        marks = _moved(bare.marks, edits)
        return replace(bare, text=edited(text, edits), kept=_moved(kept, edits), marks=marks)


def _between(
    pattern: regex.Pattern[str], line: str, marks: Sequence[Mark], spans: Sequence[Span]
) -> list[regex.Match[str]]:
    return outside(pattern, line, sorted([*spans, *(Span(x.start, x.end, "") for x in marks)]))


def _moved(items: Sequence, edits: Sequence[Edit]) -> list:
    places = moved((item.place for item in items), edits) if items else ()
    return [item._replace(place=place) for item, place in zip(items, places, strict=True)]


def _without_marks(splitter: Splitter, extent: Extent) -> tuple[str, list[Anchored], list[Span]]:
    """A sentence's text without marks and invisible characters, and where all stands in that."""
    line, (start, end, _) = splitter.line, extent
    text, marks = line[start:end], splitter.marks[inside(splitter.marks, extent)]
    edits, anchored = [], []
    for run in _REMOVED.finditer(splitter.mask, start, end):
        own = marks[inside(marks, Extent(*run.span()))]
        is_inner = run.start() > start and not _BINDS_LEFT.match(line, run.end(), end)
        gap = " " if is_inner and _parts_words(run[0], own) else ""
        edits.append(Edit(run.start() - start, run.end() - start, gap))
        for mark in own:
            before, after = (line[n : n + 1].isspace() for n in (mark.start - 1, mark.end))
            after = after or _BINDS_LEFT.match(line, mark.end, end) is not None
            anchored.append(Anchored(mark, run.start() - start, before, after))
    spans = splitter.spans[inside(splitter.spans, extent)]
    places = moved((place - start for span in spans for place in span[:2]), edits)
    spans = list(map(Span, places[::2], places[1::2], (span.kind for span in spans)))
    return edited(text, edits), _moved(anchored, edits), spans


def _parts_words(run: str, marks: Sequence[Mark]) -> bool:
    """Whether a run of marks and spaces does. <b>H</b>und is one word, but not Hund😀Katze."""
    is_one_way = {mark.opens for mark in marks} != {True, False}  # unlike </a><a>
    is_tag = all(mark.partner and mark.text not in "()[]" for mark in marks)
    return any(map(str.isspace, run)) or not (is_one_way and is_tag)


def _merged(text: str, spans: Sequence[Span], marks: set[int]) -> list[Span]:
    """Neighbours share a stand-in: a first and a last name, or the groups of a phone number."""
    merged: list[Span] = []
    for span in spans:
        last = merged[-1] if merged else None
        if last and marks.isdisjoint(range(last.end, span.start + 1)):
            gap = text[last.end : span.start]
            if gap in ("", "-") or last.kind == span.kind and _JOINS[span.kind].fullmatch(gap):
                span = merged.pop()._replace(end=span.end)
        merged.append(span)
    return merged
