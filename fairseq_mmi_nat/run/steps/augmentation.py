"""Further training pairs, made from a corpus's own, that prepare a translation model for real text.

They are of three kinds: sentences with slots, which teach it to copy; single words; and phrases.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import regex

from fairseq_mmi_nat.common.symbols import EOS, SPECIAL_SYMBOLS
from fairseq_mmi_nat.run.steps.conversations import Pair
from fairseq_mmi_nat.search.model1.estimation import estimate_table
from fairseq_mmi_nat.search.vocabulary import Side
from fairseq_mmi_nat.text.alignment import UNIT, best_gap, best_stretch, link_probs
from fairseq_mmi_nat.text.casing import Truecaser
from fairseq_mmi_nat.text.lexicon import Lexicon
from fairseq_mmi_nat.text.sentences import FINAL_STOP
from fairseq_mmi_nat.text.spans import NUMBER, SLOTS, THING
from fairseq_mmi_nat.text.words import WORD, Edit, edited

SLOTTED, WORDS, PHRASES = 0.09, 0.06, 0.06  # new pairs for each one of the sample
FEWEST_PAIRS, MOST_PAIRS = 1000, 100_000  # fewer give no links worth trusting, and more take long
SURE = 0.8  # the share of a phrase's links that its translation must hold
LONGEST_PHRASE, LONGEST_SENTENCE = 4, 80  # in units
FUNCTION_SHARE = 0.002  # of all words: a more frequent one, such as an article, ends no phrase
FEWEST_OF_A_FUNCTION_WORD = 100
MOST_WORDS, VOTES = 8000, 3  # words to look up, and sentences that are asked about each
NOUN_LANGUAGE = 0.02  # noun cues for each word, where every noun has a capital
INSERTED, NUMBERED, STOPLESS, MISCASED = 0.25, 0.35, 0.25, 0.3  # shares of the slots or sentences


def augmented(pairs: Sequence[Pair], lexicon: Lexicon, with_slots: bool = True) -> list[Pair]:
    """The new pairs, which depend only on the arguments."""
    if len(pairs) < FEWEST_PAIRS:
        return []
    pairs = random.Random(1).sample(pairs, min(len(pairs), MOST_PAIRS))
    corpus = _Corpus(pairs, lexicon)
    kinds = ((corpus.slotted(), SLOTTED * with_slots), (corpus.words(), WORDS))
    made = [*kinds, (corpus.phrases(), PHRASES)]
    return [pair for kind, share in made for pair in islice(kind, int(share * len(pairs)))]


class _Aligned:
    """A pair with its links."""

    def __init__(self, pair: Pair, corpus: "_Corpus") -> None:
        self.pair, self.corpus = pair, corpus
        self.source, self.target = (list(UNIT.finditer(side)) for side in pair)
        sides = ([(x[0], [corpus.ids[x[0]]]) for x in side] for side in (self.source, self.target))
        self.links = link_probs(next(sides), next(sides), corpus.table)

    def translation(self, phrase: range) -> range | None:
        """The target units of a phrase, if the links are sure and neither side has a sign."""
        found = best_stretch(self.links, phrase, [range(len(self.target))])
        held = self.links[:, found.start : found.stop].sum(1)
        own = held[phrase.start : phrase.stop].sum()
        units = [*(self.source[n] for n in phrase), *(self.target[n] for n in found)]
        is_sure = own >= SURE * len(phrase) and held.sum() - own < 1 - SURE / 2
        fits = abs(len(found) - len(phrase)) <= 1 and all(unit[0][0].isalnum() for unit in units)
        is_whole = not any(map(self._is_stray, (found.start - 1, found.stop)))
        return found if is_sure and fits and is_whole else None

    def _is_stray(self, place: int) -> bool:
        """A content word without a link may belong to its neighbour, as in "picnic table"."""
        is_there = 0 <= place < len(self.target) and self.corpus.is_content(self.target[place][0])
        return is_there and self.links[:, place].sum() < 1 - SURE

    def texts(self, phrase: range, translation: range) -> Pair:
        return _text(self.source, phrase), _text(self.target, translation)


def _text(units: Sequence[regex.Match[str]], stretch: range) -> str:
    return units[0].string[units[stretch[0]].start() : units[stretch[-1]].end()]


def _slot_edit(units: Sequence[regex.Match[str]], stretch: range, slot: str) -> Edit:
    """A slot follows a space, so that it is always the same token."""
    if stretch:
        return Edit(units[stretch[0]].start(), units[stretch[-1]].end(), f" {slot}")
    if stretch.start:
        gap = units[stretch.start - 1].end()
        return Edit(gap, gap, f" {slot}")
    return Edit(0, 0, f"{slot} ")


class _Corpus:
    def __init__(self, pairs: Sequence[Pair], lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.random = random.Random(1)
        self.ids: dict[str, int] = defaultdict(lambda: len(self.ids) + len(SPECIAL_SYMBOLS))
        self.counts: Counter[str] = Counter()  # of the sources' units
        both: Counter[str] = Counter()
        self.pairs: list[Pair] = []
        tokens: tuple[list[int], list[int]] = ([], [])
        for pair in pairs:
            source, target = sides = [UNIT.findall(side) for side in pair]
            if source and target and max(map(len, sides)) <= LONGEST_SENTENCE:
                self.pairs.append(pair)
                self.counts.update(source)
                both.update(target)
                for flat, units in zip(tokens, sides, strict=True):
                    flat += [*map(self.ids.__getitem__, units), EOS]
        size = len(self.ids) + len(SPECIAL_SYMBOLS)
        self.table = estimate_table(_side(tokens[0]), _side(tokens[1]), size)
        most = max(FUNCTION_SHARE * self.counts.total(), FEWEST_OF_A_FUNCTION_WORD)
        self.function_words = {word for word, count in (both | self.counts).items() if count > most}
        self.marks_nouns = len(lexicon.noun_cues) > NOUN_LANGUAGE * len(lexicon.words)

    def is_content(self, unit: str) -> bool:
        return unit not in self.function_words

    def _ends_phrase(self, units: list[str]) -> bool:
        last = units[-1]
        return self.is_content(last) or last.istitle() and last.lower() not in self.function_words

    def _is_noun_phrase(self, units: list[str]) -> bool:
        """As far as capitals show. Where they do not, a content word may have an article."""
        if not self.marks_nouns:
            return self._ends_phrase(units) and not any(map(self.is_content, units[:-1]))
        is_noun = self._ends_phrase(units) and (self.lexicon.usual(units[-1]) or "").istitle()
        return is_noun and self.lexicon.cues.issuperset(units[:-1])

    def _shuffled(self) -> list[Pair]:
        return self.random.sample(self.pairs, len(self.pairs))

    def _phrases(
        self, aligned: _Aligned, size: int, suits: Callable[[list[str]], bool]
    ) -> Iterator[tuple[range, range]]:
        """The suitable phrases of `size` units in a random order, each with its translation."""
        units = [unit[0] for unit in aligned.source]
        ends = range(size, len(units) + 1)
        for end in self.random.sample(ends, len(ends)):
            phrase = range(end - size, end)
            if suits(units[end - size : end]) and (found := aligned.translation(phrase)):
                yield phrase, found

    def phrases(self) -> Iterator[Pair]:
        """From inside sentences, where no capital is owed to the place."""
        for pair in self._shuffled():
            aligned = _Aligned(pair, self)
            size = self.random.randint(2, LONGEST_PHRASE)
            for phrase, found in self._phrases(aligned, size, self._ends_phrase):
                if phrase.start and found.start and len(found) >= size:
                    yield aligned.texts(phrase, found)
                    break

    def words(self) -> Iterator[Pair]:
        """The commonest words, each with the translation that its sentences agree on."""
        wanted = [word for word, n in self.counts.most_common() if n > 1 and word[0].isalpha()]
        wanted = wanted[: min(int(2 * WORDS * len(self.pairs)), MOST_WORDS)]
        votes: dict[str, Counter[str]] = {word: Counter() for word in wanted}
        asked = dict.fromkeys(wanted, 0)
        for pair in self._shuffled():
            units = enumerate(UNIT.findall(pair[0]))
            open_words = [(n, word) for n, word in units if n and asked.get(word, VOTES) < VOTES]
            aligned = _Aligned(pair, self) if open_words else None
            for place, word in open_words:
                assert aligned
                asked[word] += 1
                if (found := aligned.translation(range(place, place + 1))) and found.start:
                    votes[word][_text(aligned.target, found)] += 1
        for word, own in votes.items():
            yield from ((word, best) for best, count in own.most_common(1) if count > 1)

    def slotted(self) -> Iterator[Pair]:
        """Sentences with a name or a number of their own come first, up to a half."""
        pairs = self._shuffled()
        natural = (pair for pair in pairs if any(map(self._is_rare_name, UNIT.findall(pair[0]))))
        for pair in [*islice(natural, int(SLOTTED * len(pairs) / 2)), *pairs[::-1]]:
            aligned = _Aligned(pair, self)
            if holes := self._holes(aligned):
                yield self._roughened(self._with_slots(aligned, holes))

    def _is_rare_name(self, word: str) -> bool:
        return word[0].isdigit() or word in self.lexicon.names and self.is_content(word)

    def _holes(self, aligned: _Aligned) -> list[tuple[range, range, str]]:
        """Stretches of both sides, or gaps in them, that do not touch, each with a kind of slot."""
        targets, holes = [unit[0] for unit in aligned.target], []
        for here, word in enumerate(unit[0] for unit in aligned.source):
            if (word[0].isdigit() or word in self.lexicon.names) and targets.count(word) == 1:
                there, kind = targets.index(word), NUMBER if word[0].isdigit() else THING
                holes.append((range(here, here + 1), range(there, there + 1), kind))
        more = self.random.choice((0, 0, 1) if holes else (1, 1, 2, 2, 3, 4))
        holes += filter(None, (self._made_up_hole(aligned) for _ in range(more)))
        apart: list[tuple[range, range, str]] = []
        for hole in holes:
            sides = (pair for other in apart for pair in zip(hole[:2], other[:2], strict=True))
            if all(x.stop < y.start or y.stop < x.start for x, y in sides):
                apart.append(hole)
        return apart

    def _made_up_hole(self, aligned: _Aligned) -> tuple[range, range, str] | None:
        kind = NUMBER if self.random.random() < NUMBERED else THING
        if self.random.random() < INSERTED:
            gap = self.random.randrange(len(aligned.source))
            there = best_gap(aligned.links, gap, range(len(aligned.target) - 1))
            return range(gap, gap), range(there, there), kind
        sizes = range(self.random.choice((1, 2, 2, 3)), 0, -1)
        phrases = (x for size in sizes for x in self._phrases(aligned, size, self._is_noun_phrase))
        return next(((*found, kind) for found in phrases), None)

    def _with_slots(self, aligned: _Aligned, holes: list[tuple[range, range, str]]) -> Pair:
        unused = {kind: self.random.sample(slots, len(slots)) for kind, slots in SLOTS.items()}
        filled = [(x, y, unused[kind].pop()) for x, y, kind in holes if unused[kind]]
        edits = (
            sorted(_slot_edit(aligned.source, x, slot) for x, _, slot in filled),
            sorted(_slot_edit(aligned.target, y, slot) for _, y, slot in filled),
        )
        source, target = (
            " ".join(filter(None, x.split(" "))) for x in map(edited, aligned.pair, edits)
        )
        return source, target

    def _roughened(self, pair: Pair) -> Pair:
        """Some lose their full stops, as titles do, and some get the truecaser's mistakes."""
        source, target = pair
        if self.random.random() < STOPLESS and all(map(FINAL_STOP.search, pair)):
            source, target = (FINAL_STOP.sub("", side) for side in pair)
        if self.random.random() < MISCASED:
            words = [x for x in WORD.finditer(source) if source[x.start() - 1] != "⟦"]
            guessed = Truecaser(self.lexicon, len).guesses(words)
            source = edited(
                source, (Edit(x.start(), x.end(), y) for x, y in zip(words, guessed, strict=True))
            )
        return source, target


def _side(tokens: list[int]) -> Side:
    flat = np.array(tokens, np.int32)
    return Side(flat, np.diff(np.flatnonzero(flat == EOS), prepend=-1))
