"""Tune variants of systems on the valid set, and compare them on the test set.

    python benchmarks/ablation.py RUN 'nat-fast' 'nat-fast --mmi-lambda 0' ...

A variant is a system with generation flags, which tuning leaves as given. Nothing is stored.
"""

import argparse
import shlex
from pathlib import Path

from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.evaluation import evaluate
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import open_run
from fairseq_mmi_nat.run.steps.tune import tune
from fairseq_mmi_nat.run.systems import as_arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--metric", default="bleu")
    parser.add_argument("--lines", type=int, default=500, help="valid lines to tune on")
    parser.add_argument("--split", default="test")
    parser.add_argument("--texts", type=Path, help="folder for each variant's output")
    args = parser.parse_args()
    run, outputs = Run.open(args.run), {}
    for number, variant in enumerate(args.variants, 1):
        system, *words = shlex.split(variant)
        flags = parse_flags(words)
        tuned = tune(run, system, flags, args.metric, args.lines)
        weights = as_arguments(tuned.flags)
        print(f"{number}: {variant}: valid {tuned.score:.2f} with", *weights, flush=True)
        hub = open_run(run, system, flags | tuned.flags, tuned=False)
        texts = [hub.vocabulary.text(tokens) for tokens in hub.best_tokens(run.sources(args.split))]
        outputs[str(number)] = [texts]
        if args.texts:
            write_lines(args.texts / f"{number}.txt", texts)
    print(evaluate(outputs, run.lines(args.split, run.langs[1]), baseline="1").table())


if __name__ == "__main__":
    main()
