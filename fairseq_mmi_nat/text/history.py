"""A conversation as one source: the turns that a model was trained to see, and that fit it."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from fairseq_mmi_nat.corpora import TURN_SEPARATOR

Token = TypeVar("Token", str, int)


def as_source(turns: Sequence[str], earlier: int) -> str:
    """Join the newest turn and at most `earlier` turns before it. Blank turns do not count."""
    if not turns or not turns[-1].strip():
        return ""
    said = [turn.replace(TURN_SEPARATOR, "|") for turn in turns if turn.strip()]
    return f" {TURN_SEPARATOR} ".join(said[-1 - earlier :])


def turn_marks(symbols: Sequence[str]) -> frozenset[int]:
    """Return the ids of the symbols that separate turns."""
    return frozenset(index for index, symbol in enumerate(symbols) if TURN_SEPARATOR in symbol)


def newest_turns(tokens: Sequence[Token], most: int, marks: Collection[Token]) -> Sequence[Token]:
    """Drop whole turns, the oldest first, until `most` tokens are left or only the newest turn."""
    if len(tokens) <= most:
        return tokens
    starts = [0, *(place + 1 for place, token in enumerate(tokens[:-1]) if token in marks)]
    return tokens[next((start for start in starts if len(tokens) - start <= most), starts[-1]) :]


def newest_pieces(pieces: Sequence[str], most: int) -> Sequence[str]:
    """Apply `newest_turns` to pieces, where even a separator that the dictionary lacks shows."""
    return newest_turns(pieces, most, {piece for piece in pieces if TURN_SEPARATOR in piece})
