"""Respelling a source with the capitals and the typography that the model was trained on."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import regex

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import composed
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.placeholders.patterns import compiled
from fairseq_mmi_nat.search.model1.table import Model1Table
from fairseq_mmi_nat.text.casing import Truecaser
from fairseq_mmi_nat.text.lexicon import Lexicon
from fairseq_mmi_nat.text.lexicon_learning import lexicon_of_pieces
from fairseq_mmi_nat.text.spans import Span, covered, find_spans, outside
from fairseq_mmi_nat.text.typography import INVISIBLE, sign_edits
from fairseq_mmi_nat.text.words import WORD, Edit, edited

UNKNOWN_COST = 30.0  # nats
KEPT_WORDS = 4096
INVISIBLES = compiled(rf"{INVISIBLE}+")


class Speller:
    """Knows how one model's sources were written."""

    def __init__(
        self, vocabulary: Vocabulary, lexicon: Lexicon | None, table: Model1Table | None = None
    ) -> None:
        """Without a lexicon it goes by the sub-words, whose counts among sources `table` has."""
        self.vocabulary = vocabulary
        # A dictionary lists its commonest tokens first, so Zipf's law gives their probabilities.
        self._by_rank = np.log(10 * (np.arange(len(vocabulary)) + 10.0))
        self._by_rank[UNK] = UNKNOWN_COST
        self._costs = self._by_rank if table is None else -table.log_unigram.astype(float)
        self._costs[UNK] = UNKNOWN_COST
        texts = map(vocabulary.codec.spaced, vocabulary.symbols)
        self.lexicon = lexicon or lexicon_of_pieces(list(texts), self._costs, table)
        self.tokens = lru_cache(KEPT_WORDS)(vocabulary.source_ids)
        self.truecaser = Truecaser(self.lexicon, self.source_cost)

    def source_cost(self, word: str) -> float:
        """-log p of its sub-words."""
        return self._costs[self.tokens(word)].sum()

    def target_cost(self, word: str) -> float:
        return self._by_rank[self.vocabulary.reply_ids(word)].sum()

    def respelt(self, source: str) -> str:
        """Each turn is judged alone. Links, codes and numbers stay as they are."""
        turns = INVISIBLES.sub("", composed(source)).split(TURN_SEPARATOR)
        return TURN_SEPARATOR.join(map(self._turn, turns)) if any(turns) else source

    def _turn(self, text: str) -> str:
        spans = find_spans(text)
        words = outside(WORD, text, spans)
        return edited(text, self.edits(text, words, self.truecaser.spellings(words), spans))

    def edits(
        self,
        text: str,
        words: Sequence[regex.Match[str]],
        spellings: Sequence[str],
        spans: Sequence[Span],
    ) -> list[Edit]:
        """Give `words` their `spellings`, and signs their usual forms, outside the `spans`."""
        changed = zip(words, spellings, strict=True)
        edits = [Edit(word.start(), word.end(), new) for word, new in changed if new != word[0]]
        edits += sign_edits(text, self.lexicon.signs)
        taken = covered(spans)
        return sorted(x for x in edits if x.start not in taken and x.end - 1 not in taken)
