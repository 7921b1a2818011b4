"""Decoding is a list of stages, each fed by the one before. Tuning keeps their results."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from fairseq_mmi_nat.decoding.options import DecodingOptions

Result = TypeVar("Result")
Memo = dict[tuple[Any, ...], Any]
"""The stages' results for one batch, under the options that each depends on."""

# These only weigh finished candidates.
RANKING_ONLY = {
    "lenpen": 1.0,
    "length_reward": 0.0,
    "length_weight": 0.0,
    "rerank_lambda": 0.0,
    "proposal_weight": 0.0,
    "order_weight": 0.0,
}


class Stage(NamedTuple):
    """A stage may return an iterator, so that only a part of the batch is in memory at a time."""

    run: Callable[[Any], Any]
    reads: Hashable = None
    """The options that the result depends on, beyond earlier stages'. None is not worth keeping."""


def search_options(options: DecodingOptions) -> tuple[Any, ...]:
    """Every value that could change which candidates a search finds."""
    return tuple(value for name, value in vars(options).items() if name not in RANKING_ONLY)


def remember(memo: Memo, key: tuple[Any, ...], compute: Callable[[], Result]) -> Result:
    if key not in memo:
        memo[key] = compute()
    return memo[key]


def run_stages(stages: Sequence[Stage], value: Any, memo: Memo | None = None) -> Any:
    """With the same `memo` for the same batch, only stages whose options changed run again."""
    for count, stage in enumerate(stages, 1):
        key = tuple(earlier.reads for earlier in stages[:count])
        if memo is None or None in key:
            value = stage.run(value)
        else:
            value = remember(memo, key, partial(_whole, stage, value))
    return value


def _whole(stage: Stage, value: Any) -> Any:
    result = stage.run(value)
    return list(result) if isinstance(result, Iterator) else result
