"""What a model's training sources were like: their words, capitals, signs and lengths."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.records import from_record, read_record, write_record
from fairseq_mmi_nat.text.words import caseless

LEXICON = "lexicon.json"
SHORTEST_PART = 4  # of a compound or a stem: any name could be spelt with shorter ones
SHORTEST_NOUN = 3
LONGEST_COMPOUND, LONGEST_SUFFIX = 60, 5


@dataclass(frozen=True)
class Lexicon:
    """A translation run keeps one in its data-bin. Any other model's has no words."""

    words: list[str] = field(default_factory=list)
    """Spellings, the commonest first. A capital that begins a sentence hardly counts."""
    is_complete: bool = False  # whether a word that is not listed was never seen
    collocations: list[str] = field(default_factory=list)
    """Pairs whose second word is not spelt as usual there, such as "das Essen"."""
    copied: list[str] = field(default_factory=list)
    """The names and numbers that translations repeat, the commonest first."""
    noun_cues: list[str] = field(default_factory=list)
    """Words after which a capital usually begins a common noun, as after German's articles."""
    endings: list[str] = field(default_factory=list)  # by which the forms of a word differ
    target_script: str = ""
    signs: dict[str, str] = field(default_factory=dict)  # see `typography.usual_signs`
    stop: str = ""  # with which most sentences end, if any
    longest: int = 150  # characters; hardly a source had more

    @classmethod
    def load(cls, path: Path) -> "Lexicon":
        return from_record(cls, read_record(path), path)

    def save(self, path: Path) -> None:
        write_record(path, asdict(self))

    def extended(self, earlier: "Lexicon | None") -> "Lexicon":
        """For a fine-tuned model, which also knows what it learned before."""
        if earlier is None:
            return self
        larger, smaller = sorted((self, earlier), key=lambda lexicon: -len(lexicon.words))
        lists: dict[str, Any] = {
            name: list(dict.fromkeys([*value, *getattr(smaller, name)]))
            for name, value in asdict(larger).items()
            if isinstance(value, list)
        }
        longest = max(self.longest, earlier.longest)
        return replace(larger, **lists, is_complete=earlier.is_complete, longest=longest)

    @cached_property
    def spellings(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def initials(self) -> frozenset[str]:
        return frozenset(word[0] for word in self.words)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.copied)

    @cached_property
    def cues(self) -> frozenset[str]:
        return frozenset(self.noun_cues)

    @cached_property
    def _usual(self) -> dict[str, str]:
        return _by_caseless(self.words)

    @cached_property
    def _usual_after(self) -> dict[str, str]:
        return _by_caseless(self.collocations)

    def usual(self, word: str, previous: str = "") -> str | None:
        """How training most often spelt the word after `previous`, if it has seen it."""
        if previous and (pair := self._usual_after.get(caseless(f"{previous} {word}"))):
            return pair.partition(" ")[2]
        return self._usual.get(caseless(word))

    def ends_like_a_noun(self, word: str) -> bool | None:
        """Whether most known words with its longest common ending have a capital."""
        key = caseless(word)
        votes = (self._votes.get(key[-size:]) for size in range(LONGEST_SUFFIX, 1, -1))
        return next((vote > 0 for vote in votes if vote), None)

    @cached_property
    def _votes(self) -> Counter[str]:
        votes: Counter[str] = Counter()
        for key, word in self._usual.items():
            for size in range(2, min(LONGEST_SUFFIX, len(key) - 1) + 1):
                votes[key[-size:]] += -1 if word.islower() else 1
        return votes

    def head(self, word: str, whole: bool = True) -> str | None:
        """The known word that an unseen one ends in, as Schneebälle in Ball.

        If `whole`, all before it must be known words too (after Koehn and Knight 2003).
        """
        key = caseless(word)[-LONGEST_COMPOUND:]
        starts = [0] if whole else list(range(len(key)))
        for start in starts:  # which grows as parts are found
            if found := self._part(key[start:], is_all=not start):
                return found
            ends = (end for end in range(start + SHORTEST_NOUN, len(key)) if end not in starts)
            starts += [end for end in ends if self._part(key[start:end], is_all=False)]
        return None

    def _part(self, key: str, is_all: bool) -> str | None:
        """The known word, and no name, of which this is a form. Only `is_all` may swap endings."""
        endings = ("", *self.endings)
        for stem in (key.removesuffix(x) for x in endings if key.endswith(x)):
            forms = [stem + x for x in endings] if is_all or stem == key else [stem]
            for word in filter(None, map(self._usual.get, forms)):
                is_short_noun = len(stem) == len(word) == SHORTEST_NOUN and word.istitle()
                if (len(stem) >= SHORTEST_PART or is_short_noun) and word not in self.names:
                    return word
        return None


def _by_caseless(spellings: Iterable[str]) -> dict[str, str]:
    """Of those that differ only in case, the first."""
    return {caseless(spelling): spelling for spelling in reversed(list(spellings))}
