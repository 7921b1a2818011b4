"""An ARPA language model over a run's vocabulary, with a binary cache beside its file."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.common.symbols import BOS, EOS, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.lm.arpa import FOREIGN, Section, read_arpa, round_as_written, write_arpa
from fairseq_mmi_nat.search.lm.automaton import (
    Automaton,
    build_automaton,
    score_next,
    score_sentence,
)
from fairseq_mmi_nat.search.vocabulary import vocabulary_digest

logger = logging.getLogger(__name__)

CACHE_VERSION = 1
FEW_TOKENS = 500  # which Python goes through sooner than NumPy starts
_WORD_START = "\u2581"


@dataclass(frozen=True, eq=False)
class NgramModel:
    """A back-off n-gram model over the ids of one vocabulary. `load` reads one."""

    order: int
    automaton: Automaton
    ceilings: np.ndarray
    """For each token, a log-probability that no history lets it exceed."""
    foreign_words: int
    """How many of the file's words the vocabulary lacks."""

    @classmethod
    def load(cls, path: Path, vocabulary: Sequence[str]) -> "NgramModel":
        """Load a plain or gzipped ARPA file. Tokens are indexes into `vocabulary`."""
        cache = _cache_of(path)
        fingerprint = _fingerprint(path, vocabulary)
        cached = _read_cache(cache, fingerprint)
        model = cached or _parse(path, vocabulary)
        _check_vocabulary(model, path, vocabulary)
        if cached is None:
            _write_cache(model, cache, fingerprint)
        return model

    @classmethod
    def store(cls, sections: Sequence[Section], vocabulary: Sequence[str], path: Path) -> None:
        """Write an ARPA file, and its cache directly, so that the file is never parsed."""
        write_arpa(sections, vocabulary, path)
        round_as_written(sections)
        model = cls.of(sections, len(vocabulary))
        _check_vocabulary(model, path, vocabulary)
        _write_cache(model, _cache_of(path), _fingerprint(path, vocabulary))

    @classmethod
    def of(cls, sections: Sequence[Section], size: int) -> "NgramModel":
        """Build a model from the n-grams of each order, over a vocabulary of `size` tokens."""
        automaton = build_automaton(sections, size)
        order, foreign_words = len(sections), int((sections[0].words == FOREIGN).sum())
        return cls(order, automaton, automaton.ceilings(order), foreign_words)

    def score(self, tokens: Sequence[int]) -> np.ndarray:
        """The natural-log probability of each token after <s>, then of </s>."""
        ids = np.array(tokens, np.int64)
        self.check_tokens(ids)
        logprobs = np.empty(len(ids) + 1)
        score_sentence(self.automaton, ids, logprobs)
        return logprobs

    def next_scores(self, history: Sequence[int]) -> np.ndarray:
        """[V] the natural-log probability of each token after <s> and the history."""
        ids = np.array(history, np.int64)
        self.check_tokens(ids)
        logprobs = np.empty(len(self.ceilings))
        score_next(self.automaton, ids, logprobs)
        return logprobs

    def check_tokens(self, tokens: np.ndarray) -> None:
        """Compiled code checks no bounds, so ids are checked on their way in."""
        ids = tokens.ravel().tolist() if tokens.size < FEW_TOKENS else (tokens.min(), tokens.max())
        if ids and not 0 <= min(ids) <= max(ids) < len(self.ceilings):
            raise ValueError(f"token ids must lie in the vocabulary of {len(self.ceilings)}")

    def unigram_logprobs(self, tokens: np.ndarray) -> np.ndarray:
        return self.automaton.arcs["logprob"][self.automaton.words[tokens]]


def automaton_for(lm: NgramModel | None, tokens: np.ndarray) -> Automaton:
    """The automaton that scores `tokens`. Without a model it scores them all 0."""
    if lm is None:
        return Automaton.flat(tokens.max(initial=EOS) + 1)
    lm.check_tokens(tokens)
    return lm.automaton


def _cache_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.cache")


def _parse(path: Path, vocabulary: Sequence[str]) -> NgramModel:
    sections = read_arpa(path, vocabulary)
    if BOS not in sections[0].words or EOS not in sections[0].words:
        raise UserError(f"{path} lacks <s> or </s>: estimate it with sentence boundaries")
    return NgramModel.of(sections, len(vocabulary))


def _check_vocabulary(model: NgramModel, path: Path, vocabulary: Sequence[str]) -> None:
    symbols = vocabulary[UNK + 1 :]
    listed = model.automaton.words[UNK + 1 :] != UNK
    shared = [symbol for symbol, is_listed in zip(symbols, listed, strict=True) if is_listed]
    words = len(shared) + model.foreign_words
    # Short whole words are also the insides of longer ones, so a count alone can mislead.
    lacks_word_starts = _has_word_starts(symbols) and not _has_word_starts(shared)
    if len(shared) < model.foreign_words or (model.foreign_words and lacks_word_starts):
        raise UserError(
            f"{path} is over another vocabulary (the run knows {len(shared)} of its {words} "
            f"words{', and no sub-word that starts a word' if lacks_word_starts else ''}): "
            "estimate it on the run's sub-words, as mmi-nat lm does"
        )
    # A joint dictionary holds the source language too, so half of it may rightly be absent.
    # That language's single characters, which may be thousands, do not count against the model.
    longer = [sum(len(word) > 1 for word in side) for side in (shared, symbols)]
    if model.foreign_words or (len(shared) < len(symbols) / 4 and longer[0] <= longer[1] / 4):
        logger.warning(
            f"{path} matches the run in part: the run knows {len(shared)} of its {words} words, "
            f"and {len(symbols) - len(shared)} of the run's {len(symbols)} are scored as <unk>"
        )


def _has_word_starts(symbols: Sequence[str]) -> bool:
    return any(symbol.startswith(_WORD_START) for symbol in symbols)


def _fingerprint(path: Path, vocabulary: Sequence[str]) -> str:
    """A hash of content alone, so a folder may be moved or copied with its cache."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: vocabulary_digest(vocabulary)).hexdigest()


def _read_cache(cache: Path, fingerprint: str) -> NgramModel | None:
    try:
        with cache.open("rb") as stream, np.load(stream) as saved:
            if saved["version"] != CACHE_VERSION or saved["fingerprint"] != fingerprint:
                return None
            automaton = Automaton(*(saved[name] for name in Automaton._fields))
            return NgramModel(
                int(saved["order"]), automaton, saved["ceilings"], int(saved["foreign_words"])
            )
    except Exception:  # zip's checksums catch damage, which surfaces as errors of many types
        return None


def _write_cache(model: NgramModel, cache: Path, fingerprint: str) -> None:
    try:
        with staged(cache) as scratch, scratch.open("wb") as stream:
            np.savez(
                stream,
                version=CACHE_VERSION,
                fingerprint=fingerprint,
                order=model.order,
                ceilings=model.ceilings,
                foreign_words=model.foreign_words,
                **model.automaton._asdict(),
            )
    except OSError as error:
        logger.info(f"{cache} could not be written ({error.strerror}), so loading stays slow")
