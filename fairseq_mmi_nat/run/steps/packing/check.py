"""A packed model beside its run, on valid lines."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.evaluation import Scorer
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run.opening import open_model

TIMED_LINES = 50


def compare(
    hub: Model,
    path: Path,
    sources: Sequence[str],
    references: Sequence[str],
    expected: Sequence[str],
) -> str:
    """Return a report for the terminal. `expected` are the run's replies to the sources."""
    packed = open_model(path, None, {})
    scorer = Scorer(references)
    replies = packed.translate(sources)
    before, after = (scorer.score(texts)["bleu"] for texts in (expected, replies))
    slow, fast = _milliseconds([hub, packed], sources[:TIMED_LINES])
    same = statistics.mean(a == b for a, b in zip(expected, replies, strict=True))
    rows = [
        ["", "BLEU", "ms a line"],
        ["run", f"{before:.2f}", f"{slow:.1f}"],
        ["packed", f"{after:.2f}", f"{fast:.1f}"],
        ["difference", f"{after - before:+.2f}", f"{slow / fast:.1f} x as fast"],
    ]
    return (
        f"{align(rows)}\n{same:.1%} of {len(sources)} valid lines have the same text. "
        "Times are for one line at a time, on one thread."
    )


def _milliseconds(models: Sequence[Model], lines: Sequence[str]) -> list[float]:
    def timed(model: Model, line: str) -> float:
        start = time.perf_counter()
        model.translate(line)
        return 1000 * (time.perf_counter() - start)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return [statistics.median(timed(model, line) for line in lines) for model in models]
    finally:
        torch.set_num_threads(threads)
