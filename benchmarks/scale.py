"""Time and peak memory of `prepare` and `evaluate` on large texts made from real ones (Linux)."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.common.files import read_lines, write_text
from fairseq_mmi_nat.run.steps.prepare import Corpus

MAIN = "import sys; from fairseq_mmi_nat.cli.main import main; sys.exit(main())"
BLOCK = 50_000
MOST_WORDS = 60
JUMP = 0.3
INVENTED = 0.005
HELD_OUT = 2000


class Walk:
    """Reads along real lines, and often jumps to another place of the word that it is at.

    So words and bigrams keep their frequencies, and few lines repeat. Some words are spliced
    from two, so that the vocabulary goes on growing as a real one does.
    """

    def __init__(self, folders: list[Path]) -> None:
        corpora = [Corpus({"train": folder / "train"}) for folder in folders]
        files = [corpus.file("train", lang) for corpus in corpora for lang in ("src", "tgt")]
        ids = {"\n": 0}
        lines = ([*line.split(), "\n"] for path in files for line in read_lines(path))
        self.text = np.array([ids.setdefault(w, len(ids)) for line in lines for w in line])
        self.words = np.array(["\n", *(f" {word}" for word in list(ids)[1:])], object)
        self.openings = np.flatnonzero(np.roll(self.text, 1) == 0)
        self.places = np.argsort(self.text, kind="stable")
        self.counts = np.bincount(self.text)
        self.first_place = np.cumsum(self.counts) - self.counts

    def lines(self, count: int, random: np.random.Generator) -> str:
        rows = np.full((count, MOST_WORDS + 1), -1)
        going, at = np.arange(count), random.choice(self.openings, count)
        for step in range(MOST_WORDS):
            rows[going, step] = word = self.text[at]
            going, at, word = going[word > 0], at[word > 0], word[word > 0]
            elsewhere = self.places[self.first_place[word] + random.integers(self.counts[word])]
            at = np.where(random.random(len(at)) < JUMP, elsewhere, at) + 1
        rows[going, -1] = 0
        ids = rows[rows >= 0]
        words = self.words[ids]
        for place in np.flatnonzero((random.random(len(ids)) < INVENTED) & (ids > 0)):
            head, tail = self.words[random.integers(1, len(self.words), 2)]
            words[place] = head[: len(head) // 2 + 1] + tail[len(tail) // 2 :]
        return "".join(words).replace("\n ", "\n").removeprefix(" ")


def synthesise(folders: list[Path], sizes: dict[Path, int]) -> None:
    """Write the files that are not there yet. A file's name is its seed."""
    if missing := {path: size for path, size in sizes.items() if not path.exists()}:
        walk = Walk(folders)
    for path, size in missing.items():
        random = np.random.default_rng(list(path.name.encode()))
        with write_text(path) as stream:
            stream.writelines(
                walk.lines(min(BLOCK, size - n), random) for n in range(0, size, BLOCK)
            )


def resident(pid: int) -> Iterator[int]:
    """In kB, for a process and each of its descendants."""
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        yield from (int(line.split()[1]) for line in status if line.startswith("VmRSS:"))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from resident(int(child))


def measure(name: str, source: Path, *arguments: object) -> None:
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-c", MAIN, *map(str, arguments)]
    child = subprocess.Popen(command, cwd=source, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        peak = max(peak, sum(resident(child.pid)))
        time.sleep(0.1)
    _, status, usage = ended
    if status:
        sys.exit(f"{name} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"| {name} | {wall:.0f} | {cpu:.0f} | {peak / 1024:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", nargs="+", type=Path, help="folders with train.src and train.tgt, plain or gzipped")
    add("--out", type=Path, required=True, help="keeps the text, for later calls too")
    add("--pairs", type=int, nargs="*", default=[10**6, 10**7], help="sizes for prepare")
    add("--lines", type=int, nargs="*", default=[30_000], help="sizes for evaluate")
    add("--systems", type=int, default=2, help="hypothesis files for evaluate")
    add("--workers", type=int, help="for prepare (default: its own)")
    add("--source", type=Path, default=Path(), help="the checkout to measure (default: this one)")
    args = parser.parse_args()
    out = args.out.resolve()
    systems = [f"system{number}" for number in range(args.systems)]
    sizes = {f"valid.{side}": HELD_OUT for side in ("src", "tgt")}
    sizes |= {f"train{n}.{side}": n for n in args.pairs for side in ("src", "tgt")}
    sizes |= {f"test{n}.{side}": n for n in args.lines for side in ("src", "tgt", *systems)}
    synthesise(args.data, {out / name: size for name, size in sizes.items()})

    print("| Command | Seconds | CPU seconds | Peak, MB |\n|---|---|---|---|", flush=True)
    for n in args.pairs:
        run = out / f"run{n}"
        shutil.rmtree(run, ignore_errors=True)
        flags = ["--train", out / f"train{n}", "--valid", out / "valid", "--out", run]
        flags += ["--no-redact", "--min-conversations", 1]  # as in the paper's recipe
        flags += ["--workers", args.workers] if args.workers else []
        measure(f"`prepare`, {n:,} pairs", args.source, "prepare", *flags)
    for n in args.lines:
        files = [out / f"test{n}.{system}" for system in systems]
        flags = ["--ref", out / f"test{n}.tgt", "--src", out / f"test{n}.src"]
        measure(f"`evaluate`, {n:,} lines", args.source, "evaluate", *files, *flags)


if __name__ == "__main__":
    main()
