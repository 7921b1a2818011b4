"""Timing for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


def milliseconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def medians(calls: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any]) -> dict[str, float]:
    """Warm, and taking turns on each input, so that a drift in the machine's speed hits all."""
    for call in calls.values():
        call(inputs[0])
    times = [{name: milliseconds(call, item) for name, call in calls.items()} for item in inputs]
    return {name: statistics.median(row[name] for row in times) for name in calls}


def in_turns(
    calls: Mapping[str, Callable[[Any], Any]], blocks: Sequence[Sequence[Any]]
) -> dict[str, float]:
    """As `medians`, but a turn is a block of inputs, so that weights stay in the cache."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for block in blocks:
        for name, call in calls.items():
            call(block[0])
            times[name] += [milliseconds(call, item) for item in block]
    return {name: statistics.median(own) for name, own in times.items()}
