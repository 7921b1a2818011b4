"""How many replies of the shipped model could be sent as they are, beside those of its peers?

    python benchmarks/sendable.py sheet TURNS DATA FOLDER [--peer PACK] [--plain 'FLAGS']
    python benchmarks/sendable.py score FOLDER LABELS...

`sheet` writes FOLDER/sheet.txt, which has each turn's replies numbered, shuffled and without their
systems. DATA is the folder of the model's training pairs. A judge answers with a line for each
number: the number, then 1 or 0 for sendable, and 1 or 0 for grammatical. The majority counts.
"""

import argparse
import json
import random
import shlex
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines, write_lines
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.common.writing import plain_words
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.evaluation.retrieval import NEIGHBOURS, Tfidf, nearest, retrieve, vote
from fairseq_mmi_nat.models.pretrained import EXAMPLE, PretrainedEncoder

TURNS = 100
NEAR_MATCH = 0.75  # the share of words, in order, that a turn has in common with a training turn
Pairs = Sequence[tuple[str, str]]


def fresh(turns: Sequence[str], known: Sequence[str]) -> list[str]:
    def likeness(turn: str, row: int) -> float:
        return SequenceMatcher(None, plain_words(turn), plain_words(known[row])).ratio()

    tfidf = Tfidf(known)
    close = zip(turns, nearest(tfidf.known, tfidf.vectors(turns), 200), strict=True)
    return [turn for turn, rows in close if all(likeness(turn, x) < NEAR_MATCH for x, _ in rows)]


def encoder_neighbours(pairs: Pairs, turns: Sequence[str]) -> list[list[str]]:
    """As `retrieve`, but by the mean states of the pretrained encoder."""
    texts = list({*turns, *(turn for turn, _ in pairs)})
    with torch.no_grad():
        states = PretrainedEncoder.named(EXAMPLE, False, 128).eval()(texts)
    means = {text: (mean := x.mean(0)) / mean.norm() for text, x in zip(texts, states, strict=True)}
    known, replies = torch.stack([means[turn] for turn, _ in pairs]), [reply for _, reply in pairs]
    found = []
    for turn in turns:
        similarities, rows = (known @ means[turn]).topk(NEIGHBOURS)
        neighbours = list(zip(rows.tolist(), similarities.tolist(), strict=True))
        found.append(vote(neighbours, replies, NEIGHBOURS)[:1])
    return found


def write_sheet(args: argparse.Namespace) -> None:
    sides = (read_lines(args.data / f"train.{lang}") for lang in ("src", "tgt"))
    pairs = list(zip(*sides, strict=True))
    turns = fresh(list(read_lines(args.turns)), list(dict(pairs)))[:TURNS]
    model = fairseq_mmi_nat.load(args.model)
    systems = {
        "the model": model.texts(turns),
        "its three suggestions": model.texts(turns, nbest=3, varied=True),
        "generating freely": model.texts(turns, replies="none"),
        "without MMI": model.texts(turns, mmi_lambda=0.0, **parse_flags(args.plain)),
        "TF-IDF neighbours": [replies[:1] for replies in retrieve(pairs, turns)],
        "MiniLM neighbours": encoder_neighbours(pairs, turns),
    }
    if args.peer:
        systems["the peer"] = fairseq_mmi_nat.load(args.peer).texts(turns)
    lines, numbers = [], {}
    for row, turn in enumerate(turns):
        replies = sorted({reply for found in systems.values() for reply in found[row]})
        random.Random(row).shuffle(replies)
        lines += ["", f"> {turn}"]
        lines += [f"{numbers.setdefault((row, reply), len(numbers))} {reply}" for reply in replies]
    key = {
        name: [[(numbers[row, reply], reply) for reply in line] for row, line in enumerate(found)]
        for name, found in systems.items()
    }
    args.folder.mkdir(parents=True, exist_ok=True)
    write_lines(args.folder / "sheet.txt", lines[1:])
    write_lines(args.folder / "key.json", [json.dumps(key)])


def print_scores(args: argparse.Namespace) -> None:
    judges = [np.loadtxt(path, int) for path in args.labels]
    is_good = np.mean([x[x[:, 0].argsort(), 1:] for x in judges], 0) > 0.5
    rows = [["System", "Sendable", "Grammatical", "Words", "Distinct", "Commonest"]]
    for name, found in json.loads((args.folder / "key.json").read_text()).items():
        good = sum(is_good[[number for number, _ in line]].any(0) for line in found)
        best = Counter(line[0][1] for line in found)
        words = np.mean([len(reply.split()) for reply in best.elements()])
        rows.append(
            [name, *map(str, good), f"{words:.1f}", str(len(best)), str(max(best.values()))]
        )
    print(align(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    sheet, score = commands.add_parser("sheet"), commands.add_parser("score")
    for name in ("turns", "data", "folder"):
        sheet.add_argument(name, type=Path)
    sheet.add_argument("--model", help="a pack with a reply set (default: the shipped one)")
    sheet.add_argument("--peer", help="another pack")
    sheet.add_argument("--plain", type=shlex.split, default=[], help="the weights for λ = 0")
    sheet.set_defaults(work=write_sheet)
    score.add_argument("folder", type=Path)
    score.add_argument("labels", type=Path, nargs="+")
    score.set_defaults(work=print_scores)
    args = parser.parse_args()
    args.work(args)


if __name__ == "__main__":
    main()
