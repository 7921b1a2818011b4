"""The time for three varied suggestions, by the size of the reply set and against free generation.

    python benchmarks/reply_sets.py TURNS [--model PACK] [--peer PACK] [--sizes 2000 100000]

The larger sets are made up from the model's own, each reply of the halves of two. Preparing a set
is not timed. No turn comes twice, so that no model can remember its states.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from timing import medians

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.tables import align


def made_up(replies: Sequence[str], size: int) -> list[str]:
    rng, words = random.Random(1), [reply.split() for reply in replies]
    made = dict.fromkeys(rng.sample(replies, min(size, len(replies))))
    while len(made) < size:
        first, second = rng.sample(words, 2)
        made[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(made)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", type=Path)
    parser.add_argument("--model", help="a pack with a reply set (default: the shipped one)")
    parser.add_argument("--peer", help="another pack to time")
    parser.add_argument("--sizes", type=int, nargs="*", default=[2000, 100_000])
    args = parser.parse_args()
    load = partial(fairseq_mmi_nat.load, nbest=3, varied=True, threads=1)
    models = {"its own set": load(args.model), "--replies none": load(args.model, replies="none")}
    own = models["its own set"].options().replies
    for size in args.sizes:
        models[f"{size:,} replies"] = load(args.model, replies=made_up(own, size))
    if args.peer:
        models["the peer"] = load(args.peer)
    calls: dict[str, Callable[[str], Any]] = {name: x.generate for name, x in models.items()}
    times = medians(calls, list(dict.fromkeys(read_lines(args.turns))))
    print(align([["", "ms"], *([name, f"{time:.1f}"] for name, time in times.items())]))


if __name__ == "__main__":
    main()
