"""Kendall's tau of each binarization with each orientation model, as a Markdown table.

The folder holds SPLIT.en.gz, SPLIT.en.tree.gz, SPLIT.ja.gz and SPLIT.align.gz for train, valid
and test.
"""

import argparse
import time
from itertools import islice
from pathlib import Path

from fairseq_mmi_nat.syntax.binarize import BINARIZATIONS
from fairseq_mmi_nat.syntax.corpus import Pair, read_pairs
from fairseq_mmi_nat.syntax.kendall import score
from fairseq_mmi_nat.syntax.orientation import ORIENTATION_MODELS
from fairseq_mmi_nat.syntax.reorderer import train_binarizer, train_reorderer

COLUMNS = [
    *("Binarization", "Model", "Valid τ", "Unordered τ", "τ", "Tree oracle τ"),
    *("Gap to tree oracle closed", "Gap to target order closed", "Training, CPU s"),
]


def read_split(folder: Path, split: str, limit: int | None = None) -> list[Pair]:
    paths = (folder / f"{split}.{suffix}.gz" for suffix in ("en", "en.tree", "ja", "align"))
    return list(islice(read_pairs(*paths), limit))


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the parsed and aligned corpus")
    parser.add_argument("--split", default="test", help="the split to score (default: test)")
    parser.add_argument("--limit", type=int, help="train on this many pairs (default: all)")
    args = parser.parse_args()
    train = read_split(args.folder, "train", args.limit)
    valid, held_out = read_split(args.folder, "valid"), read_split(args.folder, args.split)

    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    for method in BINARIZATIONS:
        start = time.process_time()
        binarizer = train_binarizer(train, method)
        binarizer_seconds = time.process_time() - start
        for orientation in ORIENTATION_MODELS:
            start = time.process_time()
            reorderer = train_reorderer(train, binarizer, orientation)
            seconds = binarizer_seconds + time.process_time() - start
            scores = score(held_out, reorderer)
            valid_tau = score(valid, reorderer)["reordered"]
            taus = valid_tau, scores["unordered"], scores["reordered"], scores["tree_oracle"]
            gaps = scores["tree_gap_closed"], scores["target_gap_closed"]
            print_row(
                [
                    *(method, orientation),
                    *(f"{tau:.3f}" for tau in taus),
                    *("-" if gap is None else f"{gap:.1%}" for gap in gaps),
                    f"{seconds:.0f}",
                ]
            )


if __name__ == "__main__":
    main()
