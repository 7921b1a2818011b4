"""Test perplexity of an old run's LM and table, of a new run's alone, and of their mixtures.

    python benchmarks/lm_adaptation.py OLD_RUN RUN

RUN comes from `mmi-nat prepare --init OLD_RUN`, with a test set. Neither run is changed.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.cli.main import dispatch
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.stored_tokens import stored_side
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.mixing_weight import perplexity
from fairseq_mmi_nat.search.model1.estimation import source_probabilities
from fairseq_mmi_nat.search.model1.table import Model1Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", type=Path)
    parser.add_argument("run", type=Path)
    args = parser.parse_args()
    old, run = Run.open(args.old), Run.open(args.run)
    symbols, replies = run.dictionary.symbols, run.targets("test")
    sides = [stored_side(run, "test", lang) for lang in run.langs]

    def of_model(path: Path) -> np.ndarray:
        return np.exp(np.concatenate([*map(NgramModel.load(path, symbols).score, replies)]))

    def of_table(path: Path) -> np.ndarray:
        return source_probabilities(Model1Table.load(path, symbols), *sides)

    print("| | Old | New alone | Mixed |\n|---|---|---|---|")
    for command, stored, probs in (
        ("lm", old.language_model, of_model),
        ("counts", old.counts, of_table),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            alone, mixed = Path(scratch, "alone"), Path(scratch, "mixed")
            dispatch([command, str(args.run), "--out", str(alone)])
            dispatch([command, str(args.run), "--out", str(mixed), "--init", str(args.old)])
            cells = (f"{perplexity(probs(path)):.1f}" for path in (stored, alone, mixed))
            print(f"| `{command}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
