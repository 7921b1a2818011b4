"""Peak memory and CPU time of `mmi-nat lm` and `counts` on corpora grown from a real one (Linux).

    python benchmarks/lm_scale.py RUN SCRATCH --pairs 1000000 10000000

RUN is a prepared run. A grown line starts as a real one does and copies it, but now and then goes
on from another place where its last token stands, or from anywhere. So new n-grams keep coming.
"""

import argparse
import multiprocessing
import os
import shlex
import shutil
import struct
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
from numba import njit

from fairseq_mmi_nat.common.files import read_lines, staged
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.stored_tokens import stored_side
from fairseq_mmi_nat.search.lm.rows import blocks

SPLICE, JUMP = 0.6, 0.1  # chances at each token; with these, n-grams grow about as real ones do
LONGEST = 64


@njit
def grow(real, starts, places, firsts, rng):
    """`places[firsts[w] : firsts[w + 1]]` are where the token w stands in `real`."""
    tokens, sizes = np.empty(len(starts) * LONGEST, np.uint16), np.zeros(len(starts), np.int32)
    used = 0
    for line, at in enumerate(starts):
        while real[at] != EOS and sizes[line] < LONGEST - 1:
            word = tokens[used] = real[at]
            used, sizes[line], chance = used + 1, sizes[line] + 1, rng.random()
            if chance < SPLICE:
                at = places[firsts[word] + int(rng.random() * (firsts[word + 1] - firsts[word]))]
            elif chance < SPLICE + JUMP:
                at = int(rng.random() * (len(real) - 1))
            at += 1
        tokens[used] = EOS
        used, sizes[line] = used + 1, sizes[line] + 1
    return tokens[:used], sizes


def synthesise(run: Run, folder: Path, pairs: int) -> None:
    with staged(Run(folder).data_bin) as data_bin:
        shutil.copytree(run.data_bin, data_bin)
        for seed, lang in enumerate(run.langs):
            real, lengths = (x[:].astype(np.int64) for x in stored_side(run, "train", lang))
            places, firsts = real.argsort(kind="stable"), np.append(0, np.bincount(real).cumsum())
            starts, rng = lengths.cumsum() - lengths, np.random.default_rng(seed)
            prefix, sizes = data_bin / run.binarised_prefix("train", lang), np.empty(pairs, "i4")
            with Path(f"{prefix}.bin").open("wb") as stream:
                for lines in blocks(pairs):
                    first = starts[np.arange(lines.start, lines.stop) % len(starts)]
                    tokens, sizes[lines] = grow(real, first, places, firsts, rng)
                    stream.write(tokens)
            with Path(f"{prefix}.idx").open("wb") as stream:  # fairseq's mmap format, of uint16
                stream.write(struct.pack("<9sQBQ", b"MMIDIDX", 1, 8, pairs))
                stream.writelines([sizes, 2 * (sizes.cumsum(dtype="i8") - sizes)])


def measure(folder: Path, step: str, pairs: int) -> None:
    name, *flags = shlex.split(step)
    command = [Path(sys.executable).with_name("mmi-nat"), name, folder, "--overwrite", *flags]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"{step} failed")
    kept = islice(read_lines(folder / "lm.arpa"), 1, 6) if name == "lm" else []
    counts = " ".join(line.split("=")[1] for line in kept if "=" in line)
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"| {pairs:,} | `{step}` | {counts} | {megabytes:,.0f} | {seconds:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a prepared run of at most 65,536 symbols")
    parser.add_argument("scratch", type=Path, help="folder for the grown runs, which are reused")
    parser.add_argument("--pairs", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--steps", nargs="+", default=["lm", "lm --memory 500M", "counts"])
    args = parser.parse_args()
    print("| Pairs | Step | N-grams kept | Peak MB | CPU seconds |\n|---|---|---|---|---|")
    for pairs in args.pairs:
        folder = args.scratch / str(pairs)
        if not Run(folder).data_bin.exists():
            # In a process of its own, since a child's peak starts at its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(synthesise, (Run.open(args.run), folder, pairs))
        for step in args.steps:
            measure(folder, step, pairs)


if __name__ == "__main__":
    main()
