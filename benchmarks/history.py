"""Do earlier turns help? Train one system with and without them, and compare on the same lines.

    python benchmarks/history.py DATA OUT [--turns 2] [flags of mmi-nat train]

DATA holds {train,valid,test}.{src,tgt}.gz in the order of the conversations: a pair continues the
one before if its source is that one's target.
"""

import argparse
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines, write_lines
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.evaluation import evaluate


def histories(sources: Sequence[str], targets: Sequence[str]) -> Iterator[list[str]]:
    turns: list[str] = []
    for source, before in zip(sources, [None, *targets], strict=False):
        turns = [*turns, source] if source == before else [source]
        yield turns


def read_split(data: Path, split: str) -> tuple[list[list[str]], list[str]]:
    sources, targets = ([*read_lines(data / f"{split}.{side}.gz")] for side in ("src", "tgt"))
    return list(histories(sources, targets)), targets


def train(data: Path, out: Path, earlier: int, flags: Sequence[str]) -> Path:
    text, run = out / f"data-{earlier}", out / f"run-{earlier}"
    for split in ("train", "valid", "test"):
        talks, targets = read_split(data, split)
        joined = (f" {TURN_SEPARATOR} ".join(turns[-1 - earlier :]) for turns in talks)
        write_lines(text / f"{split}.src", joined)
        write_lines(text / f"{split}.tgt", targets)
    subprocess.run(["mmi-nat", "train", "--data", text, "--out", run, *flags], check=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--turns", type=int, default=2, help="earlier turns to train with")
    args, flags = parser.parse_known_args()
    runs = [train(args.data, args.out, earlier, flags) for earlier in (args.turns, 0)]
    aware, plain = map(fairseq_mmi_nat.load, runs)
    pairs = list(zip(*read_split(args.data, "test"), strict=True))
    for least in (0, args.turns):
        talks, references = zip(*(pair for pair in pairs if len(pair[0]) > least), strict=True)
        outputs = {
            "trained without": [plain.translate(talks)],
            "trained with": [aware.translate(talks)],
            "trained with, given none": [aware.translate([turns[-1] for turns in talks])],
        }
        print(f"\nThe {len(talks)} test lines with at least {least} earlier turns:")
        print(evaluate(outputs, references, baseline="trained without").table())


if __name__ == "__main__":
    main()
