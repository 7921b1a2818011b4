"""Varied suggestions, specificity and a glossary, on a run's or a packed model's replies.

    python benchmarks/suggestions.py SOURCES REFERENCES [MODEL] [--system NAME] [--lines N]

Twins differ only in case or punctuation. Yes and no are counted over the yes-or-no questions.
A glossary entry is the longest word of the reference, which the plain reply may or may not have.
"""

import argparse
import math
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import regex
from sacrebleu import CHRF
from timing import in_turns

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.common.writing import plain_words
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.decoding.diverse import OPENING_WORDS
from fairseq_mmi_nat.decoding.meanings import letters
from fairseq_mmi_nat.decoding.stance import STANCES, asks_yes_or_no, stance
from fairseq_mmi_nat.evaluation import evaluate

SUGGESTIONS, TIMED_LINES, LINES_A_TURN = 3, 300, 10


def variety(model: Any, sources: Sequence[str], references: Sequence[str]) -> str:
    ways = {"plain": {}, "varied": {"varied": True}, "sampled": {"sampling": True, "seed": 1}}
    calls = {name: partial(model.texts, nbest=SUGGESTIONS, **own) for name, own in ways.items()}
    single = [[line] for line in sources[:TIMED_LINES]]
    times = in_turns(
        calls, [single[n : n + LINES_A_TURN] for n in range(0, len(single), LINES_A_TURN)]
    )
    rows = [["Lists", "All openings differ %", "Twins %", "Yes and no %", "Best chrF", "Time"]]
    turns = [source.rpartition(TURN_SEPARATOR)[2] for source in sources]
    questions, chrf = [row for row, turn in enumerate(turns) if asks_yes_or_no(turn)], CHRF()
    for name, call in calls.items():
        lists = call(sources)
        openings = [{tuple(plain_words(text)[:OPENING_WORDS]) for text in texts} for texts in lists]
        differing = statistics.mean(len(own) == SUGGESTIONS for own in openings)
        twins = statistics.mean(len(set(map(letters, texts))) < len(texts) for texts in lists)
        both = [set(STANCES) <= set(map(stance, lists[row])) for row in questions]
        shares = (differing, twins, statistics.mean(both or [math.nan]))
        best = statistics.mean(
            max(chrf.sentence_score(text, [reference]).score for text in texts)
            for texts, reference in zip(lists, references, strict=True)
        )
        ratio = times[name] / times["plain"]
        rows.append([name, *(f"{100 * x:.1f}" for x in shares), f"{best:.2f}", f"{ratio:.2f}"])
    return align(rows)


def specificity(model: Any, sources: Sequence[str], references: Sequence[str]) -> str:
    best = [replies[0] for replies in model.generate(sources)]
    order = sorted(range(len(best)), key=lambda line: best[line].specificity)
    tables = []
    for half in (order[: len(order) // 2], order[len(order) // 2 :]):
        name = f"{best[half[0]].specificity:.2f} to {best[half[-1]].specificity:.2f}"
        texts, wanted = [best[line].text for line in half], [references[line] for line in half]
        # The same replies to other lines: what their wording and length earn, whatever was said.
        outputs = {
            name: [texts],
            "to other lines": [texts[len(half) // 2 :] + texts[: len(half) // 2]],
        }
        tables.append(evaluate(outputs, wanted).table())
    return "\n\n".join(tables)


def glossary(model: Any, sources: Sequence[str], references: Sequence[str]) -> str:
    terms = [max(regex.findall(r"\w+", line), key=len, default="") for line in references]
    asked = [{"source": x, "require_words": [term]} for x, term in zip(sources, terms, strict=True)]
    outputs = {"plain": [model.translate(sources)], "glossary": [model.translate(asked)]}
    lines = [evaluate(outputs, references, baseline="plain").table()]
    for name, (texts,) in outputs.items():
        held = (t in regex.findall(r"\w+", text) for t, text in zip(terms, texts, strict=True))
        lines.append(f"{name}: {100 * statistics.mean(held):.1f}% hold their entry")
    return "\n".join(lines)


def main() -> None:
    measures = {measure.__name__: measure for measure in (variety, specificity, glossary)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("model", nargs="?", help="default: the shipped chat model")
    parser.add_argument("--system")
    parser.add_argument("--lines", type=int, help="only the first")
    parser.add_argument("--measures", nargs="+", choices=measures, default=measures)
    args = parser.parse_args()
    model = fairseq_mmi_nat.load(args.model, args.system, threads=1)
    sides = [list(read_lines(path))[: args.lines] for path in (args.sources, args.references)]
    for name in args.measures:
        print(f"\n== {name}\n{measures[name](model, *sides)}", flush=True)


if __name__ == "__main__":
    main()
