"""Our systems against their peers, on the same sentences and threads.

    python benchmarks/speed.py RUN            the run's trained models, with BLEU
    python benchmarks/speed.py RUN --base     untrained base size, 32,000 tokens, 20 in and out

Times are from token ids to token ids.
"""

import argparse
import logging
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
import torch
from timing import medians

import fairseq_mmi_nat
from fairseq_mmi_nat.evaluation import Scorer
from fairseq_mmi_nat.evaluation.results import align
from fairseq_mmi_nat.files import write_lines
from fairseq_mmi_nat.models.nat_forward import MAX_LENGTH_DIFFERENCE
from fairseq_mmi_nat.pipeline.run import Run

BASE_TOKENS, BASE_LENGTH = 32000, 20
FAIRSEQ, CTRANSLATE2, FAIRSEQ_NAT = "fairseq AR + MMI", "CTranslate2 AR + MMI", "fairseq NAT"


def command(*words: object) -> None:
    program = Path(sys.executable).with_name(str(words[0]))
    subprocess.run([program, *map(str, words[1:])], check=True, capture_output=True)


def untrained_base_run(like: Run, folder: Path) -> Run:
    """With the tuned settings of `like`, and an LM of random text."""
    words, rng = [f"w{n}" for n in range(BASE_TOKENS - 4)], random.Random(1)
    write_lines(folder / "words", words)
    for name in ("train.src", "train.tgt", "valid.src", "valid.tgt"):
        count = 1600 if name.startswith("train") else 64
        stream = rng.sample(words, len(words)) + words
        write_lines(
            folder / name, (" ".join(stream[BASE_LENGTH * n :][:BASE_LENGTH]) for n in range(count))
        )
    text = [
        "--train",
        folder / "train",
        "--valid",
        folder / "valid",
        "--vocabulary",
        folder / "words",
    ]
    command("mmi-nat", "prepare", *text, "--out", folder)
    command("mmi-nat", "lm", folder)
    command("mmi-nat", "counts", folder)
    train = [
        "fairseq-train",
        folder / "data-bin",
        "--user-dir",
        fairseq_mmi_nat.__path__[0],
        "--cpu",
    ]
    train += ["--task=mmi", "--criterion=mmi_joint", "--optimizer=sgd", "--lr=0", "--max-update=1"]
    train += ["--batch-size=1", "--disable-validation", "--no-epoch-checkpoints"]
    fast = ["--backward-models=lexical", "--vocab-attention-layers=none", "--mask-predict=1"]
    command(*train, "--arch=mmi_ar_base", "--save-dir", folder / "ar")
    command(*train, "--arch=mmi_dag_base", "--backward-models=none", "--save-dir", folder / "dag")
    command(*train, "--arch=mmi_nat_base", *fast, "--save-dir", folder / "nat-fast")
    if like.tuned.exists():
        shutil.copy(like.tuned, folder)
    return Run.open(folder)


def measure(args: argparse.Namespace, scratch: Path) -> None:
    run, length = Run.open(args.run), BASE_LENGTH if args.base else None
    if args.base:
        run = untrained_base_run(run, scratch)
    flags = {"cpu": args.device == "cpu", "fp16": args.fp16, "batch_size": args.bulk}
    ar = fairseq_mmi_nat.load(run.folder, "ar-mmi", **flags)
    engines = {
        FAIRSEQ: peers.fairseq_mmi(ar, length),
        CTRANSLATE2: peers.ctranslate2_mmi(ar, run, scratch / "export", length),
        FAIRSEQ_NAT: peers.fairseq_nat(ar),
    }
    for name in args.systems.split(","):
        graph = name.startswith("dag")
        limits = {"min_len": length, "max_len_b": length} if graph else {}
        hub = fairseq_mmi_nat.load(run.folder, name, **flags, **limits)
        if args.base and not graph:  # lengths centre on the source's
            classifier = hub.models[0].forward_model.length_classifier
            offsets = torch.arange(len(classifier.bias)) - MAX_LENGTH_DIFFERENCE
            classifier.bias.copy_(-10 * offsets.abs())
        engines[name] = hub.best_tokens

    split = "valid" if args.base else "test"
    sources = run.sources(split)[: args.lines or (16 if args.base else 320)]
    alone = medians(engines, [[row] for row in sources[: len(sources) // 3]])
    by_length = sorted(sources, key=len)
    batches = [by_length[at : at + args.bulk] for at in range(0, len(sources), args.bulk)]
    bulk = medians(engines, batches * (3 if len(batches) == 1 else 1))
    scorer = Scorer(run.lines(split, run.langs[1])[: len(sources)])
    table = [
        ["System", "BLEU", "Batch 1, ms", "x fairseq", "x CT2", "Bulk, ms", "x fairseq", "x CT2"]
    ]
    for name, engine in engines.items():
        row = [name, "-"]
        if not args.base and name != FAIRSEQ_NAT:
            found = [
                y
                for at in range(0, len(sources), args.bulk)
                for y in engine(sources[at : at + args.bulk])
            ]
            row[1] = f"{scorer.score([ar.text(y) for y in found])['bleu']:.1f}"
        for times, size in ((alone, 1), (bulk, len(batches[0]))):
            gains = [times[peer] / times[name] for peer in (FAIRSEQ, CTRANSLATE2)]
            row += [f"{value:.1f}" for value in (times[name] / size, *gains)]
        table.append(row)
    print(align(table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--base", action="store_true")
    parser.add_argument("--systems", default="dag-mmi,dag-best,nat-fast")
    parser.add_argument("--lines", type=int, help="default: 320, or 16 with --base")
    parser.add_argument("--bulk", type=int, default=32, help="sentences in a batch")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--fp16", action="store_true")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    torch.set_num_threads(args.threads)
    logging.root.setLevel(logging.WARNING)  # importing fairseq sets it to print everything
    with tempfile.TemporaryDirectory() as scratch:
        measure(args, Path(scratch))


if __name__ == "__main__":
    main()
