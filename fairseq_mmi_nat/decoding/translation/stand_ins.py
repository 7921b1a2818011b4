"""What a model sees in place of a span: a slot, or else a name or a number that it knows."""

from collections.abc import Collection, Iterator
from itertools import chain, cycle

import numpy as np

from fairseq_mmi_nat.decoding.spelling import Speller
from fairseq_mmi_nat.search.model1.table import Model1Table, ratio_rows
from fairseq_mmi_nat.text.codec import WORD_START
from fairseq_mmi_nat.text.spans import ALL_SLOTS, NUMBER, SLOTS, THING

CONSIDERED = 200  # of the words that training most often copied
SPARE_NAMES, SPARE_NUMBERS = ("Tom", "Max", "Eva"), ("17", "23", "46")
LINKED = 20.0  # IBM model 1's ratio, above which a word of the source may become the stand-in


class StandIns:
    def __init__(self, speller: Speller, table: Model1Table | None) -> None:
        self.speller, self.table = speller, table
        self.are_slots = speller.vocabulary.has_token(WORD_START + ALL_SLOTS[0])
        if self.are_slots:
            things, numbers = SLOTS[THING], SLOTS[NUMBER]
            self.known = {THING: [*things, *numbers], NUMBER: [*numbers, *things]}
            return
        whole = [x for x in speller.lexicon.copied[:CONSIDERED] if len(speller.tokens(x)) == 1]
        names = [word for word in whole if word.isalpha()]
        digits = [word for word in whole if word.isdigit() and len(word) > 1]
        self.known = {THING: [*names, *digits, *SPARE_NAMES], NUMBER: [*digits, *SPARE_NUMBERS]}

    def choices(self, kind: str, text: str, taken: Collection[str]) -> Iterator[str]:
        """Those that no word of `text` could be taken for. When all are `taken`, they repeat."""
        known = self.known[kind]
        if not self.are_slots:
            known = [
                stand_in for stand_in in known if stand_in.lower() not in text.lower()
            ] or known
        free = (x for x in known if x not in taken and not self._is_linked(x, text))
        return chain(free, cycle(known))

    def _is_linked(self, stand_in: str, text: str) -> bool:
        """Whether it translates a word of the text, as Mary does Maria."""
        if self.are_slots or self.table is None:
            return False
        vocabulary = self.speller.vocabulary
        source = np.array(vocabulary.source_ids(text), np.int64)
        written = np.array(vocabulary.reply_ids(stand_in), np.int64)
        return ratio_rows(self.table, source, written).max(initial=0) > LINKED
