"""One numbering for both sides of a data-bin that has a dictionary for each.

The target's symbols keep their ids, and those that only sources have follow them. The plugin's
models and tables know only this joint dictionary, in which a word of both sides is one token.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np


def joint_symbols(source: Sequence[str], target: Sequence[str]) -> list[str]:
    known = set(target)
    return [*target, *dict.fromkeys(symbol for symbol in source if symbol not in known)]


def renumbering(symbols: Sequence[str], other: Sequence[str]) -> np.ndarray:
    """The id in `other` of each of the symbols, and -1 where it has none."""
    ids = {symbol: index for index, symbol in enumerate(other)}
    return np.array([ids.get(symbol, -1) for symbol in symbols])


def joint_dictionary(source: Any, target: Any) -> Any:
    """Merge two fairseq dictionaries. If they are equal, return the target's itself."""
    if source.symbols == target.symbols:
        return target
    joint = copy.deepcopy(target)
    for symbol, count in zip(source.symbols, source.count, strict=True):
        joint.add_symbol(symbol, count)
    return joint
