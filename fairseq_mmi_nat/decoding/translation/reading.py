"""From a line to the sentences that a translation model reads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, filterfalse

import regex

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import UNSPACED
from fairseq_mmi_nat.decoding.spelling import Speller, outside
from fairseq_mmi_nat.decoding.translation.sentence import ENDING, Kept, Sentence
from fairseq_mmi_nat.placeholders.patterns import compiled
from fairseq_mmi_nat.text.casing import is_shouted
from fairseq_mmi_nat.text.codec import WORD_START
from fairseq_mmi_nat.text.markup import Anchored, Mark, find_marks
from fairseq_mmi_nat.text.names import NameFinder
from fairseq_mmi_nat.text.sentences import HIDDEN, MARKED, Extent, Splitter, inside
from fairseq_mmi_nat.text.spans import ALL_SLOTS, NUMBER, SLOTS, THING, Span, find_spans
from fairseq_mmi_nat.text.typography import INVISIBLE, SIGN
from fairseq_mmi_nat.text.words import WORD, Edit, edited, moved

ROOM = 0.7  # of a model's tokens that a sentence may take, since its translation may be longer
MOST_TOKENS = 140  # the same share of the longest reply that a search writes by default
SHORTEST_LIMIT = 60  # characters that are translated at once, however short the training lines
LONGEST_FRAGMENT = 4  # words
SPARE_STAND_INS = {THING: ("Tom", "Max", "Eva"), NUMBER: ("17", "23", "46")}

_REMOVED = compiled(rf"\s*{MARKED}[{MARKED}\s]*|[{INVISIBLE}--[{MARKED}{HIDDEN}]]+")
_BINDS_LEFT = compiled(r"[.,;:!?)\]]|$")
_SYMBOLS = compiled(r"[\p{S}\p{P}--[.!?…,;:。！？]]+")
_LETTERS = compiled(rf"{WORD.pattern}|{UNSPACED}+")
_JOINS = {THING: compiled(r"[ \-/'’]?"), NUMBER: compiled(r"[^\w]{0,3}")}
_SMALL_NUMBER = compiled(r"[0-9]{1,2}")


@dataclass(frozen=True)
class Wishes:
    """How a caller's constraints bear on what is copied."""

    has_glossary: bool = False  # then a word that may be an unknown noun is left to the glossary
    is_banned: Callable[[str], bool] | None = None


class Reader:
    def __init__(self, speller: Speller) -> None:
        self.speller, self.lexicon, self.vocabulary = speller, speller.lexicon, speller.vocabulary
        self.names = NameFinder(self.lexicon, lambda word: len(speller.tokens(word)))
        self.has_slots = self.vocabulary.has_token(WORD_START + ALL_SLOTS[0])
        self.language = language_code(self.vocabulary.facts.source_lang)
        self._most_tokens = max(1, min(int(ROOM * self.vocabulary.longest_source), MOST_TOKENS))

    def sentences(self, line: str, wishes: Wishes) -> list[Sentence]:
        """Those that have something to translate. `line` is in NFC."""
        marks, spans = self._marks_and_spans(line)
        splitter = Splitter(
            line, marks, spans, self.language, self._fits, self._is_small, self._is_noun
        )
        found = (self._sentence(splitter, extent, wishes) for extent in splitter.extents())
        return list(filter(None, found))

    def _fits(self, text: str) -> bool:
        if len(text) > max(self.lexicon.longest, SHORTEST_LIMIT):
            return False
        few = len(text) < self._most_tokens
        return few or len(self.vocabulary.source_ids(text)) <= self._most_tokens

    def _is_small(self, word: str) -> bool:
        return self.speller.truecaser.usual(word).islower()

    def _is_noun(self, word: str) -> bool:
        usual = self.speller.truecaser.usual(word)
        return not (usual.islower() or usual in self.lexicon.names)

    def _marks_and_spans(self, line: str) -> tuple[list[Mark], list[Span]]:
        marks = find_marks(line)
        spans = find_spans(edited(line, (Edit(x.start, x.end, " " * len(x.text)) for x in marks)))
        if marks and spans:  # a mark inside a span is a part of that
            covered = {place for start, end, _ in spans for place in range(start, end)}
            marks = [mark for mark in marks if mark.start not in covered]
        if self.vocabulary.codec.knows(line):
            return marks, spans
        taken = sorted([*spans, *(Span(x.start, x.end, "") for x in marks)])
        for match in outside(_SYMBOLS, line, taken):
            if UNK in self.speller.tokens(SIGN.sub("", match[0])):
                marks.append(Mark(match.start(), match.end(), match[0]))
        return sorted(marks, key=lambda mark: mark.start), spans

    def _sentence(self, splitter: Splitter, extent: Extent, wishes: Wishes) -> Sentence | None:
        text, marks, spans = _without_marks(splitter, extent)
        words = outside(WORD, text, spans)
        spellings = self.speller.truecaser.spellings(words)
        spans = self._with_names(text, words, spellings, spans, wishes)
        if not outside(_LETTERS, text, spans):
            return None
        ending = ENDING.match(text, spans[-1].end if spans else 0)
        assert ending
        is_fragment = not ending[0] and 0 < len(words) <= LONGEST_FRAGMENT and not words[0].start()
        read, forced = self._ending(ending[2])
        if is_fragment and self.has_slots:  # as the fragments among its training pairs were
            spellings[0] = self.speller.truecaser.usual(words[0][0])
        elif is_fragment:
            read = self.lexicon.stop
        edits = self.speller.edits(text[: ending.start()], words, spellings, spans)
        edits.append(Edit(ending.start(), ending.end(), read))
        bare = Sentence(
            extent,
            text,
            marks=marks,
            ending=forced,
            is_shouted=is_shouted([word[0] for word in words]),
            is_title=is_fragment and text[0].isupper(),
            is_padded=is_fragment and not self.has_slots and text == words[0][0],
        )
        spans = _merged(text, spans, {mark.place for mark in marks})
        slotted = self._with_stand_ins(bare, edits, spans, plain_numbers=False)
        if not any(_SMALL_NUMBER.fullmatch(text, *span[:2]) for span in spans):
            return slotted
        return replace(self._with_stand_ins(bare, edits, spans, True), slotted=slotted)

    def _with_names(
        self,
        text: str,
        words: Sequence[regex.Match[str]],
        spellings: Sequence[str],
        spans: list[Span],
        wishes: Wishes,
    ) -> list[Span]:
        """Add the names, and the words with a letter that the model has never seen."""
        found = list(self.names.names(words, spellings, wishes.has_glossary))
        if not self.vocabulary.codec.knows(text):
            spelt = {word.start(): new for word, new in zip(words, spellings, strict=True)}
            for match in outside(_LETTERS, text, sorted([*spans, *found])):
                found += self._unspellable(match, spelt.get(match.start()))
        spans = sorted([*spans, *found])
        if is_banned := wishes.is_banned:
            return [span for span in spans if not is_banned(text[span.start : span.end])]
        return spans

    def _unspellable(self, match: regex.Match[str], spelling: str | None) -> list[Span]:
        """A whole word, but in a script without spaces only the unknown characters."""
        if spelling is not None:
            return [Span(match.start(), match.end(), THING)] * (
                UNK in self.speller.tokens(spelling)
            )
        places = enumerate(match[0], match.start())
        return [Span(n, n + 1, THING) for n, sign in places if UNK in self.speller.tokens(sign)]

    def _ending(self, signs: str) -> tuple[str, str | None]:
        """The punctuation that the model reads at the end, and what must replace its own.

        Training sentences end in one sign. A model would garble "?!!", or add a stop to a title.
        """
        if not signs:
            return "", "" if self.lexicon.stop else None
        space = " " * self.lexicon.stop.startswith(" ")  # in a tokenised corpus
        is_known = UNK not in self.speller.tokens(signs[0])
        if len(signs) == 1 and signs in ".!?。！？" and is_known:
            return space + signs, None
        return space + signs[0] if is_known and signs[0] in "!?！？" else self.lexicon.stop, signs

    @cached_property
    def _stand_ins(self) -> dict[str, list[str]]:
        """Slots, or for a model without them the names and numbers that it most often copied."""
        if self.has_slots:
            return {THING: [*SLOTS[THING], *SLOTS[NUMBER]], NUMBER: [*SLOTS[NUMBER], *SLOTS[THING]]}
        whole = [word for word in self.lexicon.copied[:200] if len(self.speller.tokens(word)) == 1]
        numbers = [word for word in whole if word.isdigit() and len(word) > 1]
        names = list(filterfalse(str.isdigit, whole))
        spare = SPARE_STAND_INS
        return {THING: [*names, *numbers, *spare[THING]], NUMBER: [*numbers, *spare[NUMBER]]}

    def _unused(self, kind: str, text: str, taken: set[str]) -> Iterator[str]:
        """The stand-ins of a kind, which are used again when none is left."""
        known = self._stand_ins[kind]
        usable = [stand_in for stand_in in known if stand_in.lower() not in text.lower()] or known
        return chain((x for x in usable if x not in taken), cycle(usable))

    def _with_stand_ins(
        self, bare: Sentence, edits: list[Edit], spans: Sequence[Span], plain_numbers: bool
    ) -> Sentence:
        """A small number first stands for itself, since words agree with it: 1 dog, 3rd."""
        text, taken, kept = bare.text, set[str](), []
        unused = {kind: self._unused(kind, text, taken) for kind in {x.kind for x in spans}}
        for start, end, kind in spans:
            is_plain = plain_numbers and _SMALL_NUMBER.fullmatch(text, start, end)
            taken.add(stand_in := text[start:end] if is_plain else next(unused[kind]))
            kept.append(Kept(text[start:end], stand_in, start))
            is_tight = start and not (is_plain or text[start - 1].isspace())
            others = [edit for edit in edits if not start <= edit.start < end]
            edits = [*others, Edit(start, end, " " * is_tight + stand_in)]
        edits = sorted(edits)
        return replace(
            bare,
            text=edited(text, edits),
            kept=_moved(kept, edits),
            marks=_moved(bare.marks, edits),
        )


def language_code(suffix: str | None) -> str:
    """From a corpus's suffix, such as de or pt_BR."""
    return regex.split("[-_]", (suffix or "").lower())[0]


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
        # Tags may stand inside a word, but not a lone mark, nor the border between two pairs.
        parts = {mark.opens if mark.partner else None for mark in own}
        is_gap = run[0].strip(MARKED).isspace() or None in parts or len(parts) > 1
        is_inner = run.start() > start and not _BINDS_LEFT.match(line, run.end(), end)
        edits.append(Edit(run.start() - start, run.end() - start, " " * (is_gap and is_inner)))
        for mark in own:
            spaced = (line[mark.start - 1 : mark.start].isspace(), line[mark.end :][:1].isspace())
            anchored.append(Anchored(mark, run.start() - start, *spaced))
    spans = splitter.spans[inside(splitter.spans, extent)]
    places = moved((place - start for span in spans for place in span[:2]), edits)
    spans = list(map(Span, places[::2], places[1::2], (span.kind for span in spans)))
    return edited(text, edits), _moved(anchored, edits), spans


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
