"""Mining a list of replies: the training targets that recur across conversations, as templates."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import numpy as np

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import plain_words, reply_key
from fairseq_mmi_nat.placeholders.details import PLACEHOLDER, blanked, redacted, with_names
from fairseq_mmi_nat.placeholders.filling import RELIABLE, filled
from fairseq_mmi_nat.placeholders.offers import Conversation
from fairseq_mmi_nat.placeholders.templates import TemplateFinder, says
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.conversations import Conversations, Tally
from fairseq_mmi_nat.run.steps.stored_tokens import stored_lines, stored_side, stored_symbols
from fairseq_mmi_nat.text.history import turns_of

MIN_COUNT = 3
CACHED_REPLIES = 2**16
NO_REPLY = -1  # which `hash` never returns

Tokens = tuple[int, ...]


class _Targets:
    """A run's training pairs, whose targets it turns into templates.

    `prepare` has done most of that, unless the run is older or is not redacted.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.symbols = stored_symbols(run)
        self.sides = [stored_side(run, "train", lang) for lang in run.langs]
        self.count = len(self.sides[1].sizes) - run.facts.augmented_pairs
        self.text = lru_cache(CACHED_REPLIES)(self._text)
        self.template = lru_cache(CACHED_REPLIES)(self._template)
        finder, details_of = TemplateFinder(), lru_cache(CACHED_REPLIES)(with_names)
        for source, target in self.pairs("finding templates"):
            if details := details_of(text := self.text(target)):
                finder.add(text, details, self.conversation(source).values)
        self.templates = finder.templates()

    def pairs(self, name: str) -> Iterator[tuple[Tokens, Tokens]]:
        sources, targets = (stored_lines(side, len(self.symbols)) for side in self.sides)
        own = islice(zip(sources, targets, strict=True), self.count)
        return iter(progress(own, name, "pairs", self.count))

    def conversation(self, source: Tokens) -> Conversation:
        return Conversation(turns_of(self._text(source)))

    def _text(self, tokens: Tokens) -> str:
        return self.run.codec.decode([self.symbols[token] for token in tokens])

    def _template(self, tokens: Tokens) -> str:
        """Empty if it has an unknown word, or nothing but placeholders."""
        text = self.text(tokens)
        text = blanked(text, self.templates.slots(text, with_names(text)))
        if self.run.facts.dialogue is None and redacted(text) != text:
            return ""  # an older run's user never chose to keep private details
        is_bare = PLACEHOLDER.search(text) and not plain_words(PLACEHOLDER.sub("", text))
        return "" if UNKNOWN_WORD in text or is_bare else text

    def is_misfilled(self, source: Tokens, target: Tokens) -> bool:
        """Whether decoding would give this reply's template a wrong value."""
        text, template = self.text(target), self.template(target)
        if template in (text, ""):
            return False
        said = self.conversation(source)
        return not says(filled(template, said, self.run.facts.fills, is_listed=True), text)


def mine_replies(run: Run, min_count: int = MIN_COUNT, most: int | None = None) -> list[str]:
    """The replies of `min_count` conversations or more, commonest first, each spelt as is usual.

    Only hashes are kept of the pairs, and the texts that are chosen are read again.
    """
    targets = _Targets(run)
    conversations = Conversations.stored(run.data_bin, targets.count)
    hashed_key = lru_cache(CACHED_REPLIES)(lambda x: hash(reply_key(x)) if x else NO_REPLY)
    keys, pairs, spellings = np.empty((3, targets.count), np.int64)
    blanks = {UNK, *(n for n, x in enumerate(targets.symbols) if PLACEHOLDER.search(x))}
    misfilled = np.zeros(targets.count, bool)
    for row, (source, target) in enumerate(targets.pairs("mining")):
        key = hashed_key(template := targets.template(target))
        keys[row], spellings[row] = key, hash(template)
        # Sources that are alike but for what was left out of them are no copies.
        pairs[row] = hash((key, source if blanks.isdisjoint(source) else row))
        misfilled[row] = targets.is_misfilled(source, target)

    counted = np.arange(targets.count)
    if conversations.ids is None:  # then copies of a pair may well be of one conversation
        if _is_sorted_by_reply(keys):  # then neighbours are no likelier to share one
            conversations = Conversations(targets.count, counted)
        counted = np.sort(np.unique(pairs, return_index=True)[1])
    found, tally = [], Tally[int](conversations, min_count)
    for rows in _uses(keys, counted, min_count):
        for row in rows:
            tally.add({rows[0]}, row)
        if rows[0] in tally.common and misfilled[rows].mean() <= 1 - RELIABLE:
            spelt = spellings[rows].tolist()
            ((usual, _),) = Counter(spelt).most_common(1)
            found.append((-len(rows), rows[0], rows[spelt.index(usual)]))
    side = targets.sides[1]
    ends = np.cumsum(np.append(0, side.sizes[:]))
    chosen = (side.tokens[ends[row] : ends[row + 1] - 1] for *_, row in sorted(found)[:most])
    return [targets.template(tuple(tokens.tolist())) for tokens in chosen]


def _is_sorted_by_reply(keys: np.ndarray) -> bool:
    """Whether most of the replies that recur do so mostly in the very next pair.

    One alone shows nothing, since a conversation may be stuck on it.
    """
    uses = _uses(keys, np.arange(len(keys)), 2)
    in_runs = [np.mean(np.diff(rows) == 1) > 0.5 for rows in uses]
    return sum(in_runs) > max(1, len(in_runs) / 2)


def _uses(keys: np.ndarray, rows: np.ndarray, fewest: int) -> Iterator[list[int]]:
    """Among `rows`, yield those of each reply that has `fewest` or more."""
    rows = rows[keys[rows] != NO_REPLY]
    rows = rows[np.argsort(keys[rows], kind="stable")]
    _, starts, counts = np.unique(keys[rows], return_index=True, return_counts=True)
    for start, count in zip(starts[counts >= fewest], counts[counts >= fewest], strict=True):
        yield rows[start : start + count].tolist()
