"""Check the n-gram model against KenLM, and measure its cost on a large corpus.

    python benchmarks/language_model.py DATA --lmplz PATH

DATA holds train.en.gz and valid.en.gz (see --suffix). The `kenlm` module must be importable.
"""

import argparse
import multiprocessing
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.search import NgramModel, estimate_arpa

MARKERS = ["<s>", "<pad>", "</s>", "<unk>"]
EOS, UNK = MARKERS.index("</s>"), MARKERS.index("<unk>")
LARGE_VOCABULARY = [*MARKERS, *(f"▁{index}" for index in range(32_000))]


def compare_with_kenlm(data: Path, suffix: str, lmplz: Path, scratch: Path) -> None:
    import kenlm

    train, valid = (
        [line.split() for line in read_lines(data / f"{split}.{suffix}")]
        for split in ("train", "valid")
    )
    vocabulary = [*MARKERS, *sorted({word for words in train for word in words})]
    ids = {word: index for index, word in enumerate(vocabulary)}
    tokens = np.array([ids[word] for words in train for word in (*words, "</s>")])
    text = "".join(" ".join(words) + "\n" for words in train).encode()
    config = kenlm.Config()
    config.show_progress = False

    print("| Order | Perplexity | lmplz's | Largest difference from `kenlm` |\n|---|---|---|---|")
    for order in range(2, 6):
        ours, theirs = scratch / f"ours{order}.arpa", scratch / f"theirs{order}.arpa"
        estimate_arpa(tokens, vocabulary, order, ours)
        command = [lmplz, "-o", str(order), "-S", "200M", "-T", scratch, "--arpa", theirs]
        subprocess.run(command, input=text, capture_output=True, check=True)
        perplexities, difference = [], 0.0
        for path in (ours, theirs):
            model, reference = NgramModel.load(path, vocabulary), kenlm.Model(str(path), config)
            found = np.concatenate([model.score([ids.get(w, UNK) for w in s]) for s in valid])
            scored = [row[0] for words in valid for row in reference.full_scores(" ".join(words))]
            expected = np.log(10) * np.array(scored)
            difference = max(difference, np.abs(found - expected).max())
            perplexities.append(np.exp(-expected.mean()))
        print(f"| {order} | {perplexities[0]:.4f} | {perplexities[1]:.4f} | {difference:.1e} |")


def estimate_large(size: int, path: Path) -> None:
    """Independent Zipfian tokens make more distinct n-grams than real text does."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, len(LARGE_VOCABULARY) - len(MARKERS) + 1)
    tokens = len(MARKERS) + rng.choice(len(weights), size, p=weights / weights.sum())
    tokens[rng.random(size) < 1 / 15] = tokens[-1] = EOS
    estimate_arpa(tokens, LARGE_VOCABULARY, 5, path)


def load_large(path: Path) -> None:
    NgramModel.load(path, LARGE_VOCABULARY).score([UNK])


def cost(step: Callable[..., None], *arguments: object) -> str:
    start = time.process_time()
    step(*arguments)
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{time.process_time() - start:.1f} | {peak_kilobytes * 1024 / 1e9:.1f}"


def measure_large(size: int, scratch: Path) -> None:
    path = scratch / "large.arpa"
    print("| Step | CPU seconds | Peak GB |\n|---|---|---|")
    for name, *call in [
        ("estimate and write", estimate_large, size, path),
        ("first load", load_large, path),
        ("later loads", load_large, path),
    ]:
        # A process each, so that every step has its own peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(f"| {name} | {pool.submit(cost, *call).result()} |", flush=True)
    counts = [line for line, _ in zip(read_lines(path), range(6), strict=False)][1:]
    print(*counts, sep=", ")
    for file in sorted(scratch.glob("large.*")):
        print(f"{file.name}: {file.stat().st_size / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="folder with train and valid text")
    parser.add_argument("--suffix", default="en.gz", help="of the two files (default: en.gz)")
    parser.add_argument("--lmplz", type=Path, help="KenLM's estimator; without it, no comparison")
    parser.add_argument(
        "--tokens", type=int, default=10_000_000, help="size of the large corpus; 0 skips it"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.lmplz:
            compare_with_kenlm(args.data, args.suffix, args.lmplz, Path(scratch))
        if args.tokens:
            measure_large(args.tokens, Path(scratch))


if __name__ == "__main__":
    main()
