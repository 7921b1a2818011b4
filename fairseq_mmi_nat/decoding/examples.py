"""Scoring a template whose placeholders a model has not learned, by a likely example of it."""

from functools import cached_property, lru_cache

import numpy as np

from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.placeholders.details import PLACEHOLDER
from fairseq_mmi_nat.search import NgramModel

OPENINGS = 8  # tokens that are tried as the start of a value
LONGEST_VALUE = 4  # in tokens
RECENT_HISTORIES = 4096


class Examples:
    """Puts in each such slot the value that the LM finds likeliest. No reply ever shows it."""

    def __init__(self, vocabulary: Vocabulary, lm: NgramModel | None) -> None:
        self.vocabulary = vocabulary
        self.lm = lm
        self._values = lru_cache(RECENT_HISTORIES)(self._likely_values)

    def of(self, template: str) -> str:
        blanks = PLACEHOLDER.findall(template)
        if not self.lm or all(map(self.vocabulary.has_token, blanks)):
            return template
        text, *literals = PLACEHOLDER.split(template)
        for blank, literal in zip(blanks, literals, strict=True):
            known = self.vocabulary.has_token(blank)
            text = text + blank + literal if known else self._continued(text, literal, self.lm)
        return text

    def _continued(self, text: str, literal: str, lm: NgramModel) -> str:
        """The text, a value, and the words that follow the slot, which have their say in it."""
        ids, spell = self.vocabulary.reply_ids, self.vocabulary.text
        tokens = ids(text)
        values = self._values(tuple(tokens[-lm.order :]))
        texts = [text + spell(value) + literal for value in values] or [text + literal]
        return max(texts, key=lambda x: lm.score(ids(x))[:-1].sum())

    def _likely_values(self, history: tuple[int, ...]) -> list[tuple[int, ...]]:
        assert self.lm
        scores = np.where(self._openers, self.lm.next_scores(history), -np.inf)
        values: list[tuple[int, ...]] = []
        for first in np.argsort(-scores)[: min(OPENINGS, np.isfinite(scores).sum())].tolist():
            value: tuple[int, ...] = (first,)
            values.append(value)
            while len(value) < LONGEST_VALUE:
                following = self.lm.next_scores((*history, *value))
                value += (int(np.where(self.vocabulary.writable, following, -np.inf).argmax()),)
                values.append(value)
        return values

    @cached_property
    def _openers(self) -> np.ndarray:
        """[V] the tokens that may begin a name, a day or a number: none is in lower case."""
        firsts = (self.vocabulary.codec.spaced(x).lstrip()[:1] for x in self.vocabulary.symbols)
        return self.vocabulary.writable & [x.isalnum() and not x.islower() for x in firsts]
