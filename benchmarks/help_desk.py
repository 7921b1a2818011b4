"""Does a model choose a help desk's replies better than two TF-IDF scripts do?

    python benchmarks/help_desk.py RUN REPLIES [--split test] [--peers-only]

Every system learns from the run's training pairs and chooses from the list REPLIES. The peers are
tuned on the valid set, for hit_at_3, so their figures on that set are a little high.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.evaluation.bootstrap import DEFAULT_RESAMPLES, resample
from fairseq_mmi_nat.evaluation.hits import SUGGESTIONS, Suggestions, hit_statistics
from fairseq_mmi_nat.evaluation.results import format_p_value
from fairseq_mmi_nat.evaluation.retrieval import Matrix, nearest, retrieve, turns_by_age, vote
from fairseq_mmi_nat.placeholders.templates import finder_in
from fairseq_mmi_nat.run.folder import Run

# Of the blocks of features: the last turn's words and its characters, then two of history.
WEIGHTS = [(1, 0, 1, 0.5), (0.7, 0.7, 1, 0.5), (0.7, 0.7, 1.4, 0.7), (0.5, 1, 1, 0.8)]
VOTERS = (20, 50, 100, 200)
RATES = (0.7, 1.5)
MOST_PASSES, BATCH = 6, 256


@dataclass
class Task:
    """The training pairs whose replies are listed, and the sets to answer, as features."""

    answers: list[str]  # as the list spells them
    blocks: dict[str, list[Matrix]]  # by split
    valid_hits: Callable[[Suggestions], float]

    def features(self, split: str, weights: Sequence[float]) -> Matrix:
        blocks = zip(weights, self.blocks[split], strict=True)
        return sparse.hstack([w * block for w, block in blocks if w], "csr", np.float32)


def feature_blocks(sources: dict[str, list[str]]) -> dict[str, list[Matrix]]:
    words = {"ngram_range": (1, 2), "token_pattern": r"\w+|\?"}
    characters = {"ngram_range": (2, 5), "analyzer": "char_wb"}
    turns = {split: turns_by_age(lines) for split, lines in sources.items()}
    blocks: dict[str, list[Matrix]] = {split: [] for split in sources}
    for age, kind in ((0, words), (0, characters), (1, words), (2, words)):
        if not any(turns["train"][age]):  # a run without history has one empty column
            found = {split: sparse.csr_matrix((len(sources[split]), 1)) for split in sources}
        else:
            vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, **kind)
            found = {"train": vectorizer.fit_transform(turns["train"][age])}
            found |= {x: vectorizer.transform(turns[x][age]) for x in sources if x != "train"}
        for split, block in found.items():
            blocks[split].append(block)
    return blocks


def tuned_neighbours(task: Task, split: str) -> Suggestions:
    def found(part: str, weights: Sequence[float]) -> list:
        known, asked = (task.features(x, weights) for x in ("train", part))
        return list(nearest(known, asked, max(VOTERS)))

    def votes(neighbours: list, voters: int) -> Suggestions:
        return [vote(line, task.answers, voters)[:SUGGESTIONS] for line in neighbours]

    valid = {weights: found("valid", weights) for weights in WEIGHTS}
    trials = product(WEIGHTS, VOTERS)
    weights, voters = max(trials, key=lambda x: task.valid_hits(votes(valid[x[0]], x[1])))
    print(f"neighbours: {voters} voters, weights {weights}", flush=True)
    return votes(found(split, weights), voters)


def softmax_passes(features: Matrix, labels: np.ndarray, rate: float) -> Iterator[np.ndarray]:
    """Logistic regression by Adagrad, with a step for each feature. Yields after every pass.

    scikit-learn's solvers need gigabytes, or many minutes, for hundreds of classes.
    """
    weights = np.zeros((features.shape[1], labels.max() + 1), np.float32)
    squares = np.full(len(weights), 1e-8, np.float32)
    random = np.random.default_rng(1)
    for _ in range(MOST_PASSES):
        for rows in np.array_split(random.permutation(len(labels)), len(labels) // BATCH + 1):
            batch = features[rows]
            used, columns = np.unique(batch.indices, return_inverse=True)
            batch = sparse.csr_matrix((batch.data, columns, batch.indptr))
            errors = softmax(batch @ weights[used], axis=1)
            errors[np.arange(len(rows)), labels[rows]] -= 1
            gradient = batch.T.tocsr() @ errors
            squares[used] += np.einsum("ij,ij->i", gradient, gradient)
            gradient *= (rate / np.sqrt(squares[used] + 1))[:, None]
            weights[used] -= gradient
        yield weights


def tuned_classifier(task: Task, split: str) -> Suggestions:
    """Stopping early is its regularisation."""
    replies, labels = np.unique(task.answers, return_inverse=True)
    features = {}
    for part in task.blocks:
        matrix = task.features(part, (1, 1, 1, 1))
        features[part] = sparse.hstack([matrix, np.ones((matrix.shape[0], 1))], "csr", np.float32)

    def chosen(part: str, weights: np.ndarray) -> Suggestions:
        return replies[np.argsort(-(features[part] @ weights))[:, :SUGGESTIONS]].tolist()

    trials = []
    for rate in RATES:
        hits = []
        for weights in softmax_passes(features["train"], labels, rate):
            hits.append(task.valid_hits(chosen("valid", weights)))
            trials.append((hits[-1], rate, len(hits), chosen(split, weights)))
            if max(hits) not in hits[-2:]:
                break
        print(f"classifier: rate {rate}, valid hit_at_3", *(f"{x:.1%}" for x in hits), flush=True)
    return max(trials, key=lambda trial: trial[0])[-1]


def peers(run: Run, listed: list[str], split: str) -> dict[str, Suggestions]:
    sides = (map(run.text, side) for side in (run.sources("train"), run.targets("train")))
    pairs = list(zip(*sides, strict=True))
    find = finder_in(listed)
    kept = [(source, reply) for source, text in pairs if (reply := find(text))]
    sources = {part: run.lines(part, run.langs[0]) for part in ("valid", split)}
    truths = [run.lines("valid", run.langs[1])]
    task = Task(
        [answer for _, answer in kept],
        feature_blocks({"train": [source for source, _ in kept], **sources}),
        lambda found: hit_statistics(found, truths)["hit_at_3"].value(),
    )
    return {
        "retrieval, as in the report": retrieve(pairs, sources[split], listed),
        "TF-IDF neighbours, tuned": tuned_neighbours(task, split),
        "linear classifier": tuned_classifier(task, split),
    }


def print_hits(found: dict[str, Suggestions], rivals: Sequence[str], truths: list[str]) -> None:
    statistics = {name: hit_statistics(lines, [truths]) for name, lines in found.items()}
    hits = {name: resample(x, DEFAULT_RESAMPLES, 1) for name, x in statistics.items()}
    best = max((hits[name]["hit_at_3"] for name in rivals), key=lambda x: x.value, default=None)
    rows = [["System", "hit_at_1 %", "hit_at_3 %", "95% interval", "p against the best peer"]]
    for name, measures in hits.items():
        three = measures["hit_at_3"]
        interval = "-".join(f"{100 * x:.1f}" for x in three.interval())
        p_value = format_p_value(three.p_value(best) if best and three is not best else None)
        rows.append([name, *(f"{100 * x.value:.1f}" for x in measures.values()), interval, p_value])
    print(align(rows))


def print_halves(replies: Sequence[Sequence], truths: list[str]) -> None:
    confidences = [getattr(line[0], "confidence", None) if line else 0.0 for line in replies]
    if None in confidences:
        print("The replies have no confidence.")
        return
    texts = [[reply.text for reply in line] for line in replies]
    hits = hit_statistics(texts, [truths])["hit_at_1"].rows[:, 0]
    lower, upper = np.array_split(hits[np.argsort(confidences, kind="stable")], 2)
    print(f"hit_at_1 by confidence: upper half {upper.mean():.1%}, lower half {lower.mean():.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--system", help="of the run (default: its best)")
    sides = parser.add_mutually_exclusive_group()
    sides.add_argument("--peers-only", action="store_true", help="leave out the run's model")
    sides.add_argument("--model-only", action="store_true", help="leave out the peers")
    args = parser.parse_args()
    run = Run.open(args.run)
    listed = [line for line in read_lines(args.replies) if line.strip()]
    sources, truths = (run.lines(args.split, lang) for lang in run.langs)
    ceiling = np.mean([reply is not None for reply in map(finder_in(listed), truths)])
    print(f"{len(listed):,} replies hold the truth of {ceiling:.1%} of {len(truths):,} lines")
    found: dict[str, Suggestions] = {}
    if not args.peers_only:
        model = fairseq_mmi_nat.load(args.run, args.system, replies=str(args.replies))
        replies = model.generate(sources, nbest=SUGGESTIONS)
        print_halves(replies, truths)
        found["model"] = [[reply.text for reply in line] for line in replies]
        found["model, varied"] = model.texts(sources, nbest=SUGGESTIONS, varied=True)
    rivals = {} if args.model_only else peers(run, listed, args.split)
    print_hits(rivals | found, list(rivals), truths)


if __name__ == "__main__":
    main()
