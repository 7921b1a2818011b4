"""Where a packed graph's time goes, what threads give, and its start beside its run's.

python benchmarks/packed.py RUN FILE.mmi
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.decoding import graph
from fairseq_mmi_nat.run.folder import TEXT_FOLDER, Run

LINES, STARTS = 300, 5
STAGES = {"network": (Networks, "run"), "search": (graph, "search_lattice")}


def first_reply(model: Path, system: str, line: str) -> tuple[float, float]:
    """The seconds until a new process answers, and its peak memory in MB."""
    command = [Path(sys.executable).with_name("mmi-nat"), "decode", model, "--system", system]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        child.stdin.write(f"{line}\n".encode())
        child.stdout.readline()
        seconds = time.perf_counter() - start
        status = Path(f"/proc/{child.pid}/status").read_text()
    return seconds, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def stages(path: Path, lines: list[str]) -> dict[str, float]:
    """Mean ms a line, each line being new to the caches."""
    model, spent = fairseq_mmi_nat.load(path), dict.fromkeys([*STAGES, "all"], 0.0)
    model.translate(lines[-1])

    def timed(name, call):
        def counted(*arguments, **keywords):
            start = time.perf_counter()
            result = call(*arguments, **keywords)
            spent[name] += 1000 * (time.perf_counter() - start) / len(lines)
            return result

        return counted

    for name, (owner, attribute) in STAGES.items():
        setattr(owner, attribute, timed(name, getattr(owner, attribute)))
    for line in lines:
        timed("all", model.translate)(line)
    return dict(spent)


def threaded(path: Path, lines: list[str], threads: int) -> tuple[float, float]:
    """ms a line, alone and in bulk."""
    model = fairseq_mmi_nat.load(path, threads=threads)
    model.translate(lines[-1])
    start = time.perf_counter()
    for line in lines:
        model.translate(line)
    middle = time.perf_counter()
    model.translate(lines)
    return 1000 * (middle - start) / len(lines), 1000 * (time.perf_counter() - middle) / len(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("pack", type=Path)
    args = parser.parse_args()
    run = Run.open(args.run)
    lines = list(read_lines(run.data_bin / TEXT_FOLDER / f"test.{run.langs[0]}"))[:LINES]
    system = fairseq_mmi_nat.load(args.pack).system
    starts = [
        [first_reply(x, system, lines[0]) for x in (args.run, args.pack)] for _ in range(STARTS)
    ]
    for name, own in zip(("run", "packed"), zip(*starts, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*own, strict=True))
        print(f"first reply, {name}: {seconds:.2f} s, {megabytes:.0f} MB")
    counts = sorted({1, os.cpu_count() or 1})
    rounds = [[threaded(args.pack, lines, count) for count in counts] for _ in range(3)]
    for count, own in zip(counts, zip(*rounds, strict=True), strict=True):
        alone, bulk = map(statistics.median, zip(*own, strict=True))
        print(f"{count} threads: {alone:.2f} ms alone, {bulk:.2f} ms in bulk")
    spent = stages(args.pack, lines)
    spent["the rest"] = spent["all"] - spent["network"] - spent["search"]
    print(", ".join(f"{name} {ms:.2f} ms" for name, ms in spent.items()))


if __name__ == "__main__":
    main()
