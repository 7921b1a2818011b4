"""A conversation as one source: the turns that a model was trained to see, and that fit it."""

from collections.abc import Collection, Sequence, Sized
from typing import TypeVar

import numpy as np

from fairseq_mmi_nat.corpora import TURN_SEPARATOR

Token = TypeVar("Token", str, int)
AGES = 3
"""The newest turns that are told apart by a model that reads each turn alone."""


def as_source(turns: Sequence[str], earlier: int) -> str:
    """Join the newest turn and at most `earlier` turns before it. Blank turns do not count."""
    if not turns or not turns[-1].strip():
        return ""
    said = [turn.replace(TURN_SEPARATOR, "|") for turn in turns if turn.strip()]
    return f" {TURN_SEPARATOR} ".join(said[-1 - earlier :])


def turns_of(source: str) -> list[str]:
    """A source's turns, oldest first."""
    return [turn.strip() for turn in source.split(TURN_SEPARATOR)]


def turn_marks(symbols: Sequence[str]) -> frozenset[int]:
    """Return the ids of the symbols that separate turns."""
    return frozenset(index for index, symbol in enumerate(symbols) if TURN_SEPARATOR in symbol)


def split_turns(tokens: Sequence[int], marks: Collection[int]) -> list[Sequence[int]]:
    """A source's turns, oldest first, without the marks between them."""
    ends = [*(place for place, token in enumerate(tokens) if token in marks), len(tokens)]
    return [tokens[start + 1 : end] for start, end in zip([-1, *ends], ends, strict=False)]


def ages_of_rows(turns: Sequence[Sized]) -> np.ndarray:
    """For each row of these turns, its turn's age. The last turn's is 0."""
    ages = np.arange(len(turns))[::-1].clip(max=AGES - 1)
    return ages.repeat(list(map(len, turns)))


def newest_turns(tokens: Sequence[Token], most: int, marks: Collection[Token]) -> Sequence[Token]:
    """Drop whole turns, the oldest first, until `most` tokens are left or only the newest turn."""
    if len(tokens) <= most:
        return tokens
    starts = [0, *(place + 1 for place, token in enumerate(tokens[:-1]) if token in marks)]
    return tokens[next((start for start in starts if len(tokens) - start <= most), starts[-1]) :]


def newest_pieces(pieces: Sequence[str], most: int) -> Sequence[str]:
    """Apply `newest_turns` to pieces, where even a separator that the dictionary lacks shows."""
    return newest_turns(pieces, most, {piece for piece in pieces if TURN_SEPARATOR in piece})
