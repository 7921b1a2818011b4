"""Train, resume and decode every architecture in fp16, and print a table: make gpu-check

It uses one GPU, or else the CPU. The status is 1 if a check fails.
"""

import argparse
import json
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.cli.main import main as mmi_nat
from fairseq_mmi_nat.common.files import read_lines, write_lines

WORDS, LINES = 24, {"train": 4000, "valid": 32, "test": 100}
# The default size is narrower than tiny, since most CPUs only emulate half precision.
NARROW = "--embed-dim 64 --ffn-dim 128 --encoder-layers 1"
RATES = {None: 8e-3, "tiny": 4e-3, "small": 1e-3, "base": 7e-4}
# Flags for training and for decoding. {ar} is the AR pair's checkpoint, and {own} the model's.
MODELS = {
    "dag": ("--arch mmi_dag_{size} --glancing-updates {updates}", "--path {own} --mmi-lambda 0.1"),
    "nat": (
        "--arch mmi_nat_{size} --glancing 0.5 --mask-predict 0.3",
        "--path {own} --mmi-lambda 0.3 --top-tokens 2 --length-beam 2",
    ),
    "ar": ("--arch mmi_ar_{size}", "--path {own} --rerank-lambda 0.3"),
    "critic": ("--arch mmi_critic --frozen-pair {ar}", "--path {ar}:{own} --critic-weight 0.3"),
}
MOST_LOSS_LEFT, MOST_SKIPPED, FEWEST_RIGHT, LEAST_AGREEMENT = 0.5, 0.1, 0.5, 0.9
WINDOW = 5  # updates over which a loss is averaged


class Finished(NamedTuple):
    output: str
    resident_megabytes: float

    def updates(self) -> list[dict[str, float]]:
        found = (json.loads(text) for text in re.findall(r'\{.*"update".*\}', self.output))
        return [{name: float(value) for name, value in row.items() if value} for row in found]

    def texts(self) -> list[str]:
        found = {int(n): text for n, text in re.findall(r"^D-(\d+)\t.*\t(.*)$", self.output, re.M)}
        return [found.get(line, "") for line in range(LINES["test"])]


def launch(command: str, arguments: Sequence[str]) -> Finished:
    words = [sys.executable, "-m", f"fairseq_cli.{command}", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, text=True, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError(f"this failed: {shlex.join(words)}\n{output[-3000:]}")
    return Finished(output, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def make_data(folder: Path) -> None:
    """Each source word has one translation, in the same place."""
    rng = random.Random(1)
    write_lines(folder / "words", (f"{side}{n}" for side in "xy" for n in range(WORDS)))
    for split, count in LINES.items():
        rows = [rng.sample(range(WORDS), rng.randint(3, 8)) for _ in range(count)]
        for lang, side in (("src", "x"), ("tgt", "y")):
            lines = (" ".join(f"{side}{n}" for n in row) for row in rows)
            write_lines(folder / f"{split}.{lang}", lines)
    splits = [f"--{split}={folder / split}" for split in LINES]
    flags = [f"--vocabulary={folder / 'words'}", "--kind=translation", f"--out={folder}"]
    if mmi_nat(["prepare", *splits, *flags]):
        raise ChildProcessError("mmi-nat prepare failed")


def share_equal(first: Sequence[str], second: Sequence[str]) -> float:
    return statistics.mean(a == b for a, b in zip(first, second, strict=True))


def mean_loss(updates: Sequence[dict[str, float]]) -> float:
    return statistics.mean(update["loss"] for update in updates)


@dataclass(frozen=True)
class Check:
    folder: Path
    size: str | None
    updates: int
    max_tokens: int
    on_gpu: bool

    def _run(self, command: str, name: str, flags: str) -> Finished:
        paths = {"ar": self.folder / "ar", "own": self.folder / name}
        values = {key: path / "checkpoint_last.pt" for key, path in paths.items()}
        values |= {"size": self.size or "tiny", "updates": self.updates, "folder": paths["own"]}
        flags += f" --task mmi --distributed-world-size 1 --num-workers {int(self.on_gpu)}"
        given = [word.format(**values) for word in flags.split()] + ["--cpu"] * (not self.on_gpu)
        plugin = ["--user-dir", fairseq_mmi_nat.__path__[0]]
        return launch(command, [str(self.folder / "data-bin"), *plugin, *given])

    def train(self, name: str, until: int) -> Finished:
        shape = "" if name == "critic" else f"--dropout 0 {'' if self.size else NARROW}"
        return self._run(
            "train",
            name,
            f"{MODELS[name][0]} {shape} --fp16 --criterion mmi_joint --optimizer muon "
            f"--lr {RATES[self.size]} --lr-scheduler polynomial_decay --max-update {until} "
            f"--total-num-update {self.updates} --warmup-updates {self.updates // 10} "
            f"--max-tokens {self.max_tokens} --log-format json --log-interval 1 "
            "--save-dir {folder} --no-epoch-checkpoints --save-interval 9999",
        )

    def decode(self, name: str, precision: str) -> Finished:
        flags = f"{MODELS[name][1]} {precision} --batch-size 50 --max-len-b 12"
        return self._run("generate", name, flags)

    def peak_memory(self, runs: Sequence[Finished]) -> str:
        if not self.on_gpu:
            return f"{max(run.resident_megabytes for run in runs) / 1024:.1f} GB resident"
        least = min(update["gb_free"] for run in runs for update in run.updates())
        return f"{torch.cuda.get_device_properties(0).total_memory / 2**30 - least:.1f} GB"

    def model(self, name: str) -> tuple[dict[str, str], list[str]]:
        """A row of the table, and the checks that failed."""
        half = self.updates // 2
        runs = [self.train(name, half), self.train(name, self.updates)]
        first, second = (run.updates() for run in runs)
        # Single precision goes first, and so pays for compiling the search.
        single, halved = (self.decode(name, precision) for precision in ("", "--fp16"))
        skipped = sum(run.output.count("overflow detected") for run in runs)
        before, after = first[0]["loss"], mean_loss(second[-WINDOW:])
        stopped, resumed = mean_loss(first[-WINDOW:]), mean_loss(second[:WINDOW])
        right = share_equal(halved.texts(), list(read_lines(self.folder / "test.tgt")))
        agreement = share_equal(halved.texts(), single.texts())
        (rate,) = re.findall(r"([\d.]+) sentences/s", halved.output)
        speed = statistics.median(update["wps"] for update in second[1:])
        row = {
            "Model": f"`mmi_{name}`",
            "Tokens a second": f"{speed:,.0f}",
            "Peak memory": self.peak_memory(runs),
            "Skipped steps": str(skipped),
            "Loss: first, resumed, last": f"{before:.2f}, {resumed:.2f}, {after:.2f}",
            "Lines decoded a second": f"{float(rate):.0f}",
            "Right": f"{right:.0%}",
            "Same in fp32": f"{agreement:.0%}",
        }
        counted = [update["num_updates"] for update in second]
        checks = {
            "its loss did not halve": after < MOST_LOSS_LEFT * before,
            "it skipped too many steps": skipped <= MOST_SKIPPED * self.updates,
            "it did not go on from its checkpoint": (
                counted == list(range(half + 1, self.updates + 1))
                and resumed < (before + stopped) / 2
            ),
            "it gets too few lines right": right >= FEWEST_RIGHT,
            "fp16 and fp32 decode differently": agreement >= LEAST_AGREEMENT,
        }
        return row, [f"mmi_{name}: {fault}" for fault, passed in checks.items() if not passed]


def report(check: Check) -> int:
    start, rows, faults = time.monotonic(), [], []
    make_data(check.folder)
    for name in MODELS:
        print(f"checking mmi_{name}", file=sys.stderr, flush=True)
        try:
            row, found = check.model(name)
            rows.append(row)
        except ChildProcessError as error:
            found = [f"mmi_{name}: {error}"]
        faults += found
    where = torch.cuda.get_device_name() if check.on_gpu else "the CPU. NO GPU WAS USED"
    print(
        f"Device: {where}. torch {torch.__version__}, size {check.size or 'narrow'}, "
        f"{check.updates} updates of {check.max_tokens} tokens, {time.monotonic() - start:.0f} s.\n"
    )
    if rows:
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print(f"| {' | '.join(cells)} |")
    print("", *(f"FAILED {fault}" for fault in faults) if faults else ["All passed."], sep="\n")
    return int(bool(faults))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=list(filter(None, RATES)), help="default: below tiny")
    parser.add_argument("--updates", type=int, default=160, help="of each model (default: 160)")
    parser.add_argument("--max-tokens", type=int, default=256, help="in a batch (default: 256)")
    parser.add_argument("--cpu", action="store_true", help="even where there is a GPU")
    args = parser.parse_args(arguments)
    if args.updates < 4:
        parser.error("--updates: give 4 or more")
    on_gpu = torch.cuda.is_available() and not args.cpu
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        return report(Check(Path(folder), args.size, args.updates, args.max_tokens, on_gpu))


if __name__ == "__main__":
    sys.exit(main())
