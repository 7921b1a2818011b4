"""A packed model beside its run, on valid lines."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from fairseq_mmi_nat.backends.onnx.model import PackedModel
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.evaluation import Scorer
from fairseq_mmi_nat.replies import Replier

TIMED_LINES = 50


def compare(
    hub: Replier, path: Path, sources: Sequence[str], references: Sequence[str], own: Sequence[str]
) -> str:
    """A report for the terminal. `own` are the run's replies to the sources."""
    packed, scorer = PackedModel(path), Scorer(references)
    replies = packed.translate(sources)
    before, after = (scorer.score(texts)["bleu"] for texts in (own, replies))
    slow, fast = _milliseconds([hub, packed], sources[:TIMED_LINES])
    same = statistics.mean(a == b for a, b in zip(own, replies, strict=True))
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


def _milliseconds(models: Sequence[Replier], lines: Sequence[str]) -> list[float]:
    def timed(model: Replier, line: str) -> float:
        start = time.perf_counter()
        model.translate(line)
        return 1000 * (time.perf_counter() - start)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return [statistics.median(timed(model, line) for line in lines) for model in models]
    finally:
        torch.set_num_threads(threads)
