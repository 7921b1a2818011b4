"""How a translation model stands up to real text, and what reading it so costs on clean lines."""

import argparse
from functools import partial
from pathlib import Path

from timing import medians

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.evaluation import Scorer
from fairseq_mmi_nat.evaluation.robustness import measure_robustness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a run or a pack")
    parser.add_argument("sources", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--lines", type=int, help="take only the first so many")
    parser.add_argument("--time", action="store_true", help="only time the clean lines")
    args = parser.parse_args()
    files = (args.sources, args.references)
    sources, references = (list(read_lines(path))[: args.lines] for path in files)
    model = fairseq_mmi_nat.load(args.model)
    ways = {"default": model.translate, "verbatim": partial(model.translate, verbatim=True)}
    if args.time:
        times = medians(ways, sources)
        print(*(f"{name} {ms:.3f} ms," for name, ms in times.items()), end=" ")
        print(f"{times['default'] / times['verbatim'] - 1:+.1%}")
        return
    for name, translate in ways.items():
        print(f"cased BLEU, {name}: {Scorer(references).score(translate(sources))['bleu']:.2f}")
    for name, figure in measure_robustness(sources, references, model.translate).items():
        print(f"{name}: {figure:.3f}")


if __name__ == "__main__":
    main()
