"""The backward transformer's time, decoding's memory and a training step's time, on Linux.

python benchmarks/costs.py RUN
"""

import argparse
import ctypes
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from searches import builder_for
from timing import medians, milliseconds
from torch.nn.functional import linear

import fairseq_mmi_nat
from fairseq_mmi_nat.models.config import SIZES
from fairseq_mmi_nat.models.nat_pair import NatPair
from fairseq_mmi_nat.plugin.criterion import JointCriterion, JointCriterionConfig
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.tensors import Sentences

PLAIN_BATCH = 256
BUDGET_MB = 128
BUDGET = 2**29  # bytes, for the backward transformer


@torch.no_grad()
def backward_transformer(hub: MmiHub, sources: list[list[int]]) -> None:
    def queries(rows: list[list[int]]) -> tuple:
        builder = builder_for(hub, rows, 3)
        tokens = torch.from_numpy(builder.build(0.0, hub.options().top_tokens).tokens)
        return builder.source, builder.slots(builder.mask), tokens[builder.mask]

    def plain(source: Sentences, slots, tokens: torch.Tensor) -> torch.Tensor:
        """Every query in padded batches, with a log-softmax over the vocabulary."""
        scores = []
        for part in torch.arange(tokens.numel()).split(PLAIN_BATCH):
            rows = slots.select(part // tokens.size(1))
            x = source.select(rows.sentence)
            states = model.states(tokens.flatten()[part], rows.position, rows.length, x.lengths)
            log_probs = linear(states, model.embedding.weight).log_softmax(-1)
            scores.append((log_probs.gather(2, x.tokens[..., None])[..., 0] * x.mask).sum(1))
        return torch.cat(scores).view_as(tokens)

    model = hub.models[0].backward_models["transformer"]
    timed, found = queries(sources[:32]), []
    ours = partial(model.score, *timed, BUDGET)
    times = {"plain": milliseconds(lambda: found.append(plain(*timed)))}
    times["cold"] = milliseconds(lambda: found.append(ours()))
    times["the same sentences again"] = milliseconds(ours)
    model.cache.clear()
    model.score(*queries(sources[32:232]), BUDGET)
    times["after 200 other sentences"] = milliseconds(ours)
    for name, time in times.items():
        print(f"backward transformer, {name}: {time / 32:.1f} ms, x{times['plain'] / time:.1f}")
    print(f"largest difference: {(found[0] - found[1]).abs().max():.1e}")


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def memory(run: Run, sources: list[list[int]]) -> None:
    long = [[token for row in sources[at : at + 10] for token in row] for at in range(0, 160, 10)]
    many = {"length_beam": 5, "candidates_per_length": 40}
    cases = [
        ("nat-best", "200 candidates", sources[:16], many),
        ("nat-mmi", "200 candidates", sources[:2], many),
        ("nat-best", "ten times the length", long, {}),
        ("nat-mmi", "ten times the length", long[:1], {"length_beam": 1, "top_tokens": 4}),
    ]
    for system, label, rows, flags in cases:
        hub = fairseq_mmi_nat.load(run.folder, system, cpu=True, memory_budget=BUDGET_MB)
        hub.best_tokens(sources[:1])
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = megabytes("VmRSS")
        hub.decoder.decode(rows, hub.options(**flags))
        print(f"{system}, {label}: {megabytes('VmHWM') - before:.0f} MB of {BUDGET_MB}")


def training_step(hub: MmiHub, run: Run) -> None:
    hub.task.load_dataset("valid")
    data = hub.task.dataset("valid")
    criterion = JointCriterion(JointCriterionConfig(label_smoothing=0.1), hub.task)
    order = data.ordered_indices()
    starts = (len(order) * tenths // 10 for tenths in (2, 5, 8))
    batches = [data.collater([data[i] for i in order[at : at + 32]]) for at in starts]

    def step(model: NatPair, batch: dict) -> None:
        criterion(model, batch)[0].backward()

    for size in ("tiny", "base"):
        cfg = replace(hub.models[0].cfg, **{"backward_layers": 0} | SIZES[size])
        calls = {
            names: partial(step, NatPair(replace(cfg, backward_models=names), run.dictionary))
            for names in ("none", "transformer", "transformer,lexical")
        }
        times = medians(calls, batches)
        ratios = (f"{name} x{time / times['none']:.2f}" for name, time in times.items())
        print(f"training step at {size} size, by backward models:", *ratios, sep="  ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    run = Run.open(parser.parse_args().run)
    torch.set_num_threads(1)
    hub = fairseq_mmi_nat.load(run.folder, "nat-eq7", cpu=True)
    memory(run, run.sources("valid"))
    backward_transformer(hub, run.sources("valid"))
    training_step(hub, run)


if __name__ == "__main__":
    main()
