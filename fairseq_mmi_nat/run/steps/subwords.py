"""Learning a SentencePiece model."""

import io
import logging
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import chain

import numpy as np
import regex

from fairseq_mmi_nat.common.writing import WORD_CHARACTER
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.text.codec import LONE_UNKNOWN_WORD, WORD_START, with_stand_ins

logger = logging.getLogger(__name__)

# Words with their inner apostrophes, or runs of one other sign. No piece spans two of these.
UNIT = regex.compile(
    rf"(?:(?<!\S)['’])?{WORD_CHARACTER}+(?:['’]{WORD_CHARACTER}+)*|(\X)\1*", regex.DOTALL
)
UNIT_BORDER = "||||"
LONGEST_UNIT = 1000  # SentencePiece aborts on one of 65,536 characters
ALPHABET = 500
"""Characters beyond this many come on top of the size asked for, or Chinese would have no words."""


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
        units = (unit[0][:LONGEST_UNIT] for unit in UNIT.finditer(word))
        # A bar would run into the border. It stays a piece of its own.
        return UNIT_BORDER.join(unit for unit in units if "|" not in unit)

    for line in normalised:
        yield " ".join(map(bordered, _learnable(line).rstrip(" ").split(" ")))


def _learnable(normalised: str) -> str:
    return (
        normalised
        if normalised.isascii()
        else with_stand_ins(LONE_UNKNOWN_WORD.sub("", normalised))
    )


def characters_of(normalised: list[str]) -> set[str]:
    return set("".join(map(_learnable, normalised))) - {" "}


def learn_pieces(
    lines_in_units: Iterator[bytes],
    size: int,
    sample: int = 0,
    characters: Collection[str] = (),
    placeholders: Collection[str] = (),
) -> bytes:
    """Each of `characters` and `placeholders` becomes a piece, also one that the lines lack."""
    from sentencepiece import SentencePieceTrainer

    more = max(0, len(characters) - ALPHABET)
    on_top = f", and {more} more since the text has {len(characters)} characters" if more else ""
    logger.info(f"learning up to {size} sub-words{on_top}")
    whole = [start + x for x in sorted(placeholders) for start in ("", WORD_START)]
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=chain(lines_in_units, map(str.encode, sorted(characters))),
            model_writer=model,
            model_type="bpe",  # the unigram model splits frequent words such as "It's"
            vocab_size=size + more + len(whole),
            user_defined_symbols=whole,
            hard_vocab_limit=False,
            input_sentence_size=sample,
            max_sentence_length=2**30,
            normalization_rule_name="identity",
            character_coverage=1.0,
            split_by_unicode_script=False,
            pretokenization_delimiter=UNIT_BORDER,
            minloglevel=2,
        )
    except RuntimeError as error:
        reason = str(error).rsplit("] ", 1)[-1].strip()
        raise UserError(f"SentencePiece refused the text ({reason}): raise --vocab-size") from error
    return model.getvalue()


def keep_only(model: bytes, used: Collection[str]) -> tuple[bytes, list[str]]:
    """Return a model that gives smaller pieces in place of unused ones, and those it must keep.

    Many pieces were only steps on the way to longer ones, and no dictionary would know them.
    """
    from sentencepiece import sentencepiece_model_pb2 as schema

    proto = schema.ModelProto.FromString(model)  # type: ignore[attr-defined]
    characters = []
    for entry in proto.pieces:
        if len(entry.piece) == 1 or entry.type == entry.USER_DEFINED:
            characters.append(entry.piece)
        elif entry.type == entry.NORMAL and entry.piece not in used:
            entry.type = entry.UNUSED
    return proto.SerializeToString(), characters
