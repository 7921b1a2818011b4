"""Learning a SentencePiece model."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import UNKNOWN_WORD

logger = logging.getLogger(__name__)

# Words with their inner apostrophes, or runs of one other mark. No piece spans two of these.
UNIT = re.compile(r"(?:(?<!\S)['’])?[^\W_]+(?:['’][^\W_]+)*|(\S)\1*")
UNIT_BORDER = "||||"


def draw_lines(block_sizes: list[int], sample: int) -> Iterator[np.ndarray]:
    """Each block's part of a uniform sample, as its own line numbers. A sample of 0 is all.

    SentencePiece would draw another sample in each process, even when it is given a seed.
    """
    total = sum(block_sizes)
    if not 0 < sample < total:
        yield from map(np.arange, block_sizes)
        return
    chosen = np.sort(np.random.default_rng(1).choice(total, sample, replace=False, shuffle=False))
    starts = np.cumsum([0, *block_sizes[:-1]])
    for start, part in zip(starts, np.split(chosen, chosen.searchsorted(starts[1:])), strict=True):
        yield part - start


def in_units(normalised: Iterable[str]) -> Iterator[str]:
    """Contractions stay whole: a fixed-length search pads with apostrophes that stand alone."""

    @cache
    def bordered(word: str) -> str:
        return UNIT_BORDER.join(unit[0] for unit in UNIT.finditer(word))

    for line in normalised:
        yield " ".join(map(bordered, line.replace(UNKNOWN_WORD, " ").rstrip().split(" ")))


def learn_pieces(lines_in_units: Iterator[bytes], size: int, sample: int) -> bytes:
    from sentencepiece import SentencePieceTrainer

    logger.info(f"learning up to {size} sub-words")
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=lines_in_units,
            model_writer=model,
            model_type="bpe",  # the unigram model splits frequent words such as "It's"
            vocab_size=size,
            hard_vocab_limit=False,
            input_sentence_size=sample,
            character_coverage=0.9999,
            split_by_unicode_script=False,
            pretokenization_delimiter=UNIT_BORDER,
            minloglevel=2,
        )
    except RuntimeError as error:
        reason = str(error).rsplit("] ", 1)[-1].strip()
        raise UserError(
            f"SentencePiece refused the text ({reason}): raise --vocab-size or --sample"
        ) from error
    return model.getvalue()
