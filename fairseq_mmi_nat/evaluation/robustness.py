"""How a translator stands up to real text, measured on changed copies of a held-out set."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from random import Random
from statistics import fmean

from sacrebleu.metrics import BLEU

from fairseq_mmi_nat.common.tokenizers import AUTO, choose_tokenizer, open_tokenizer
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.insertions import KINDS, Thing, insert
from fairseq_mmi_nat.evaluation.perturbations import joined, other_typography, paragraphs

Translate = Callable[[list[str]], list[str]]

FEWEST_INSERTED = 50


class Perturbed:
    """The changed copies of some sources. The same sources and seed always give the same."""

    def __init__(self, sources: Sequence[str], seed: int = 1) -> None:
        self.paragraphs = paragraphs(len(sources), Random(f"{seed} joined"))
        random = Random(f"{seed} typography")
        self.conditions = {
            "clean": list(sources),
            "joined": [joined(sources[cut]) for cut in self.paragraphs],
            "capitals": [line.upper() for line in sources],
            "lower_case": [line.lower() for line in sources],
            "typography": [other_typography(line, random) for line in sources],
        }
        self.insertions = {kind: _insertions(sources, kind, seed) for kind in KINDS}

    def inputs(self) -> list[str]:
        """Each different text once. A script without case thus costs two conditions less."""
        inserted = (text for text, _ in chain(*self.insertions.values()))
        return list(dict.fromkeys(chain(*self.conditions.values(), inserted)))


def inserted_lines(lines: int) -> int:
    """How many of so many lines each kind of thing is inserted into."""
    return min(lines, max(math.ceil(lines / len(KINDS)), FEWEST_INSERTED))


def _insertions(sources: Sequence[str], kind: str, seed: int) -> list[tuple[str, Thing]]:
    random = Random(f"{seed} {kind}")
    lines = random.sample(list(sources), inserted_lines(len(sources)))
    return [pair for line in lines if (pair := insert(line, kind, random))]


def measure_robustness(
    sources: Sequence[str],
    references: Sequence[str],
    translate: Translate,
    tokenize: str = AUTO,
    seed: int = 1,
) -> dict[str, float]:
    """Translate changed copies of the sources, and return a figure for each change.

    clean, joined, capitals, lower_case and typography are uncased BLEU. Joining changes BLEU by
    itself, so all five are scored in the same paragraphs, and compare only with each other.
    numbers, links, tags, placeholders, emoji and names are the share kept, from 0 to 1. They are
    absent if no line has a word to put them beside.

    Args:
        sources: Consecutive held-out lines.
        references: The translation of each.
        translate: Gives one text for each text, as `Model.translate` does. It is called once.
        tokenize: BLEU's tokeniser.
        seed: Of the changes.
    """
    if not sources or len(sources) != len(references):
        raise UserError(
            f"there are {len(sources)} sources and {len(references)} references: "
            "give some sources, and one reference for each"
        )
    tokenizer = choose_tokenizer(tokenize, references)
    open_tokenizer(tokenizer)  # refuses one that is not installed, before the slow part
    perturbed = Perturbed(sources, seed)
    inputs = perturbed.inputs()
    translation = dict(zip(inputs, translate(inputs), strict=True))

    def grouped(lines: Sequence[str]) -> list[str]:
        return [" ".join(lines[cut]) for cut in perturbed.paragraphs]

    bleu = BLEU(tokenize=tokenizer, force=True, references=[grouped(_uncased(references))])
    figures = {}
    for name, texts in perturbed.conditions.items():
        outputs = _uncased([translation[text] for text in texts])
        score = bleu.corpus_score(outputs if name == "joined" else grouped(outputs), None).score
        figures[name] = min(score, 100.0)
    for kind, pairs in perturbed.insertions.items():
        if pairs:
            figures[kind] = fmean(thing.is_kept(translation[text]) for text, thing in pairs)
    return figures


def _uncased(lines: Sequence[str]) -> list[str]:
    """Lower case alone would tell STRASSE from Straße."""
    return [line.upper().lower() for line in lines]
