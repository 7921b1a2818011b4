"""Untrained runs of base size, for timing: python benchmarks/base_size.py LIKE OUT

OUT/even has 6 + 6 layers. OUT/shallow has a deep encoder, with one decoder layer for AR and two
for the graph. Both take the tuned weights of the run LIKE.
"""

import argparse
import random
import shutil
import subprocess
import sys
from pathlib import Path

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import write_lines

TOKENS, LENGTH = 32000, 20
LINES = {"train": 1600, "valid": 64, "test": 64}
DECODER_LAYERS = {"even": {"ar": 6, "dag": 6}, "shallow": {"ar": 1, "dag": 2}}
LAYERS = 12


def command(*words: object) -> None:
    program = Path(sys.executable).with_name(str(words[0]))
    subprocess.run([program, *map(str, words[1:])], check=True, capture_output=True)


def prepare(folder: Path) -> None:
    """Random text in which every word occurs, with its LM and IBM model 1's table."""
    words, rng = [f"w{n}" for n in range(TOKENS - 4)], random.Random(1)
    write_lines(folder / "words", words)
    for split, count in LINES.items():
        for side in ("src", "tgt"):
            stream = rng.sample(words, len(words)) + words
            lines = (" ".join(stream[LENGTH * n : LENGTH * (n + 1)]) for n in range(count))
            write_lines(folder / f"{split}.{side}", lines)
    splits = [f"--{split}={folder / split}" for split in LINES]
    flags = ["--vocabulary", folder / "words", "--kind", "translation"]
    command("mmi-nat", "prepare", *splits, *flags, "--out", folder)
    command("mmi-nat", "lm", folder)
    command("mmi-nat", "counts", folder)


def initialise(run: Path, model: str, decoder_layers: int, *flags: str) -> None:
    command(
        *("fairseq-train", run / "data-bin", "--user-dir", fairseq_mmi_nat.__path__[0], "--cpu"),
        *("--task=mmi", "--criterion=mmi_joint", "--optimizer=sgd", "--lr=0", "--max-update=1"),
        *("--batch-size=1", "--disable-validation", "--no-epoch-checkpoints", *flags),
        *(f"--arch=mmi_{model}_base", "--save-dir", run / model),
        *(f"--encoder-layers={LAYERS - decoder_layers}", f"--decoder-layers={decoder_layers}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("like", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for name, layers in DECODER_LAYERS.items():
        prepare(run := args.out / name)
        initialise(run, "ar", layers["ar"], *["--direction=forward"] * (name == "shallow"))
        initialise(run, "dag", layers["dag"], "--backward-models=none")
        shutil.copy(args.like / "tuned.json", run)


if __name__ == "__main__":
    main()
