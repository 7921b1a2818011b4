"""Leaving out of a pack what only one conversation said, where `prepare` did not."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from string import printable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import BOS, EOS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.placeholders.details import PRIVATE, find_details
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.conversations import Conversations
from fairseq_mmi_nat.run.steps.privacy import (
    PUBLIC,
    Privacy,
    check_hidden,
    find_rare_words,
    privacy_of,
    refuse_other_than_prepared,
)
from fairseq_mmi_nat.run.steps.stored_tokens import stored_lines, stored_side, stored_symbols
from fairseq_mmi_nat.search.lm.arpa import Section
from fairseq_mmi_nat.search.lm.backoff import make_trie, normalise
from fairseq_mmi_nat.search.lm.rows import find_rows
from fairseq_mmi_nat.search.model1.table import Model1Table
from fairseq_mmi_nat.text.codec import FILLER, WORD_START, is_special

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Secrets:
    """Where a run's training text has private details and rare words."""

    symbols: np.ndarray  # bool [V] whether a token stands only in those
    targets: np.ndarray  # int32 [T] the targets in a row, each from <s> to </s>
    is_secret: np.ndarray  # bool [T]

    @classmethod
    def of(cls, run: Run, privacy: Privacy) -> "Secrets":
        symbols = stored_symbols(run)
        texts = list(map(run.codec.spaced, symbols))
        sides = [stored_side(run, "train", lang) for lang in run.langs]
        conversations = Conversations.stored(run.data_bin, len(sides[0].sizes))

        def pairs() -> Iterator[tuple[tuple[int, ...], ...]]:
            return zip(*(stored_lines(side, len(symbols)) for side in sides), strict=True)

        def spelt(line: Sequence[int]) -> str:
            return "".join(texts[token] for token in line)

        rare = find_rare_words(((spelt(x), spelt(y)) for x, y in pairs()), conversations, privacy)

        def secret_tokens(line: Sequence[int]) -> np.ndarray:
            text, marked = spelt(line), np.zeros(len(line), bool)
            details = find_details(text) if privacy.redact else ()
            spans = [*rare.spans(text), *((x.start, x.end) for x in details if x.kind in PRIVATE)]
            ends = list(accumulate(len(texts[token]) for token in line)) if spans else []
            for start, end in spans:
                marked[np.searchsorted(ends, start, "right") : np.searchsorted(ends, end) + 1] = 1
            return marked

        seen = np.zeros((2, len(symbols)), bool)  # in the open, and in a secret
        targets, marks = [], []
        for pair in progress(pairs(), "finding secrets", "pairs", conversations.pairs):
            for line in pair:
                marked = secret_tokens(line)
                seen[marked.astype(int), list(line)] = True
            targets.append(np.array([BOS, *line, EOS], np.int32))
            marks.append(np.concatenate([[False], marked, [False]]))
        is_secret = np.concatenate(marks)
        written = len(is_secret) - 2 * len(marks)
        check_hidden(is_secret.sum() / max(written, 1), conversations, privacy)
        return cls(_secret_symbols(symbols, *seen), np.concatenate(targets), is_secret)

    def without_ngrams(self, lm: Sequence[Section]) -> list[Section]:
        """Drop the n-grams that the targets hold only where they touch a secret."""
        kept = []
        for order, section in enumerate(lm, 1):
            rows = find_rows(section.words, sliding_window_view(self.targets, order))
            touches = sliding_window_view(self.is_secret, order).any(1)
            dropped = np.zeros(len(section.words), bool)
            if order > 1:
                dropped[rows[touches & (rows >= 0)]] = True
                dropped[rows[~touches & (rows >= 0)]] = False
            kept.append(section.select(~dropped & ~self.symbols[section.words].any(1)))
        kept[0].logprobs[:] -= np.log10((10.0 ** kept[0].logprobs.astype(float)).sum())
        make_trie(kept)
        normalise(kept, len(self.symbols))
        return kept

    def without_tokens(self, pack: Pack) -> Pack:
        """The secret tokens lose their names. They keep their ids, which the networks go by."""
        named = list(zip(pack.symbols, self.symbols, strict=True))
        symbols = [f"{FILLER}_{n}" if secret else x for n, (x, secret) in enumerate(named)]
        gone = [symbol for symbol, secret in named if secret]
        return replace(
            pack,
            symbols=symbols,
            sentencepiece=pack.sentencepiece and _without_pieces(pack.sentencepiece, gone, symbols),
            counts=pack.counts and self._without_entries(pack.counts),
        )

    def _without_entries(self, table: Model1Table) -> Model1Table:
        sources = np.repeat(np.arange(len(self.symbols)), np.diff(table.starts))
        kept = ~(self.symbols[sources] | self.symbols[table.words])
        starts = np.append(0, np.cumsum(kept))[table.starts]
        return table._replace(starts=starts, words=table.words[kept], excess=table.excess[kept])


def _parts(symbols: Iterable[str]) -> set[str]:
    return {x[start:end] for x in symbols for end in range(len(x) + 1) for start in range(end)}


def _secret_symbols(symbols: list[str], in_open: np.ndarray, in_secret: np.ndarray) -> np.ndarray:
    """[V] whether a symbol is a part of some secret's token, and of no other that was used."""
    secret = _parts(compress(symbols, in_secret)) - _parts(compress(symbols, in_open))
    # A letter of the alphabet tells nothing, and inputs are spelt with it.
    secret -= {start + letter for letter in printable for start in ("", WORD_START)}
    return np.array([x in secret and not is_special(token, x) for token, x in enumerate(symbols)])


def _without_pieces(model: bytes, gone: Sequence[str], kept: Sequence[str]) -> bytes:
    """Drop those pieces too that were only steps on the way to the ones that are gone."""
    from sentencepiece import sentencepiece_model_pb2 as schema

    proto = schema.ModelProto.FromString(model)  # type: ignore[attr-defined]
    dropped = _parts(WORD_START + x for x in gone)
    dropped -= _parts(x for x in kept if not x.startswith(FILLER))
    for place, entry in reversed(list(enumerate(proto.pieces))):
        if entry.piece in dropped and entry.type in (entry.NORMAL, entry.UNUSED):
            del proto.pieces[place]
    return proto.SerializeToString()


def secrets_to_leave_out(
    run: Run, is_dialogue: bool, redact: bool | None, min_conversations: int | None
) -> Secrets | None:
    """Return None if there is nothing that packing could do, and say what the pack still holds."""
    facts = run.facts
    if facts.dialogue is not None:
        refuse_other_than_prepared(run, redact, min_conversations)
        if facts.inherits_text:
            logger.warning(
                f"warning: {run.folder} began from a run that kept its corpus's rare words or "
                "private details, and the pack holds those: share it only if that corpus is public"
            )
        return None
    if (privacy := privacy_of(is_dialogue, redact, min_conversations)) == PUBLIC:
        return None
    if not run.has_split("train"):
        raise UserError(
            f"{run.folder} has no training set, in which to find what is private: restore it, "
            f"or give {' '.join(PUBLIC.flags)} to pack every word"
        )
    secrets = Secrets.of(run, privacy)
    if secrets.is_secret.any() or secrets.symbols.any():
        logger.warning(
            f"warning: {run.folder} was trained on private details or rare words. They are left "
            "out of the pack's vocabulary, LM and table, but its network has learned from them, "
            "and may spell one out: to be rid of them, train a new run from the text"
        )
        return secrets
    return None
