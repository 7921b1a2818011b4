"""A tuned translation pack: where its time goes, what threads give, how it grows and starts.

python benchmarks/packed.py RUN FILE.mmi
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import medians, milliseconds

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.run.folder import TEXT_FOLDER, Run
from fairseq_mmi_nat.search.graph import best_texts

LINES, STARTS, ROUNDS = 300, 5, 5
STAGES = {"network": (Networks, "run"), "search": (best_texts, "_search_lines")}


def peak_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def first_reply(model: Path, system: str, line: str, **environment: str) -> tuple[float, float]:
    """The seconds until a new process answers, and its peak memory in MB."""
    command = [Path(sys.executable).with_name("mmi-nat"), "decode", model, "--system", system]
    start = time.perf_counter()
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=os.environ | environment,
    ) as child:
        child.stdin.write(f"{line}\n".encode())
        child.stdout.readline()
        return time.perf_counter() - start, peak_megabytes(child.pid)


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


def gain_of_threads(path: Path, lines: list[str], threads: int) -> float:
    """How many times as fast as one thread, in bulk."""
    calls = {str(n): fairseq_mmi_nat.load(path, threads=n).translate for n in (1, threads)}
    times = medians(calls, [lines] * ROUNDS)
    return times["1"] / times[str(threads)]


def cost(path: Path, lines: list[str], **flags: bool) -> tuple[float, float]:
    """The ms of one call, and the MB by which it raises the peak memory of a warm process."""
    model = fairseq_mmi_nat.load(path, **flags)
    for required in ([], ["a"]):  # a line that loses a name is searched again, with it required
        model.translate(lines[0][:20], require_words=required)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak_megabytes(os.getpid())
    return milliseconds(model.translate, lines), peak_megabytes(os.getpid()) - before


def growth(path: Path, lines: list[str]) -> Iterator[str]:
    joined = [" ".join(lines[n : n + 10]) for n in range(0, len(lines), 10)]
    cases = {
        "as they are": (lines[: len(joined)], {}),
        "ten times the lines": (lines, {}),
        "ten sentences a line": (joined, {}),
        "the same, unsplit": (joined, {"verbatim": True}),
    }
    for name, (own, flags) in cases.items():
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            spent, megabytes = fresh.apply(cost, (path, own), flags)
        yield f"{len(own)} lines, {name}: {spent:.0f} ms, {megabytes:.0f} MB more"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("pack", type=Path)
    args = parser.parse_args()
    run = Run.open(args.run)
    lines = list(read_lines(run.data_bin / TEXT_FOLDER / f"test.{run.langs[0]}"))
    system = fairseq_mmi_nat.load(args.pack).system
    starts = [
        [first_reply(x, system, lines[0]) for x in (args.run, args.pack)] for _ in range(STARTS)
    ]
    for name, own in zip(("run", "packed"), zip(*starts, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*own, strict=True))
        print(f"first reply, {name}: {seconds:.2f} s, {megabytes:.0f} MB")
    with tempfile.TemporaryDirectory() as empty:
        seconds, _ = first_reply(args.pack, system, lines[0], NUMBA_CACHE_DIR=empty)
    print(f"first reply after an install: {seconds:.1f} s")
    threads = os.cpu_count() or 1
    print(f"{threads} threads, in bulk: {gain_of_threads(args.pack, lines, threads):.2f} x")
    print(*growth(args.pack, lines), sep="\n")
    spent = stages(args.pack, lines[:LINES])
    spent["the rest"] = spent["all"] - spent["network"] - spent["search"]
    print(", ".join(f"{name} {ms:.2f} ms" for name, ms in spent.items()))


if __name__ == "__main__":
    main()
