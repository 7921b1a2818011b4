"""Where a graph system's time goes at batch 1: python benchmarks/graph_stages.py RUN [SYSTEM]"""

import argparse
import statistics
from pathlib import Path

import torch
from timing import milliseconds

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.stages import Stage
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.tensors import Sentences

STAGES = ("network", "output layer, gains and candidates", "search", "exact scores")
LINES = 300


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("system", nargs="?", default="dag-mmi")
    args = parser.parse_args()
    torch.set_num_threads(1)
    hub = fairseq_mmi_nat.load(args.run, args.system, cpu=True)
    decoder = hub.generator.decoder
    stages = decoder.proposer.stages(decoder.ensemble.settle(hub.options()), {})
    times: dict[str, list[float]] = {name: [] for name in (*STAGES, "all, through the hub")}
    values: list = []

    def advance(stage: Stage) -> None:
        values.append(list(stage.run(values[-1])))

    for row in Run.open(args.run).sources("test")[:LINES]:
        values[:] = [Sentences.from_lists([row], hub.device)]
        for name, stage in zip(STAGES, stages, strict=True):
            times[name].append(milliseconds(advance, stage))
        times["all, through the hub"].append(milliseconds(hub.best_tokens, [row]))
    for name, own in times.items():
        print(f"{name}: {statistics.median(own):.2f} ms")


if __name__ == "__main__":
    main()
