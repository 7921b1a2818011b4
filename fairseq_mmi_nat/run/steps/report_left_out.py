"""Counting, for the report, the training pairs that were too long for a run's models."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.evaluation.left_out import LeftOut
from fairseq_mmi_nat.models.checkpoints import trained_with
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.models.datasets import PairLengths
from fairseq_mmi_nat.models.nat import MAX_LENGTH_DIFFERENCE
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.systems import find_system


def left_out(runs: Sequence[Run], names: Sequence[str]) -> dict[str, list[LeftOut]]:
    """Return the counts of each system's models."""
    count = cache(_count)  # systems share models
    by_system: dict[str, list[LeftOut]] = {}
    for run in (run for run in runs if run.has_split("train")):
        for system in map(find_system, names):
            paths = run.checkpoint(*system.nat), run.checkpoint("ar") if system.ar else None
            for counts in filter(None, (count(run, path) for path in paths if path)):
                name = str(run.folder / counts.model) if len(runs) > 1 else counts.model
                by_system.setdefault(system.name, []).append(replace(counts, model=name))
    return by_system


def _count(run: Run, checkpoint: Path) -> LeftOut | None:
    """Return nothing for a stock model, or one whose distilled pairs have been deleted."""
    flags = trained_with(checkpoint, "task", "dataset", "model")
    if not flags["arch"].startswith("mmi_"):
        return None
    data = run.distilled_bin if Path(str(flags["data"])).name == run.distilled_bin.name else None
    if data and not data.is_dir():
        return None
    source, target = (run.binarised("train", lang, data) for lang in run.langs)
    limit = min(flags[f"max_{side}positions"] for side in ("", "source_", "target_"))
    lengths = PairLengths.of([(source, target)], limit)
    counts = {"cut": np.maximum(source.sizes, target.sizes) > limit}
    if flags["max_tokens"]:
        counts["too_long_for_batch"] = np.maximum(*lengths) + 1 > flags["max_tokens"]
    if "extra_vertices" in flags:
        counts["too_long_for_graph"] = ~DagConfig.from_namespace(Namespace(**flags)).fits(*lengths)
    elif flags["arch"].startswith("mmi_nat") and not flags.get("absolute_length"):
        differences = abs(lengths.targets - lengths.sources)
        counts["length_out_of_reach"] = differences > MAX_LENGTH_DIFFERENCE
    sums = {name: int(marks.sum()) for name, marks in counts.items()}
    return LeftOut(checkpoint.parent.name, len(source), **sums)
