"""A binarizer with an orientation model: training it, using it and storing it."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.records import check_format
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax.binarize import BINARIZATIONS, Binarizer
from fairseq_mmi_nat.syntax.corpus import Pair, Sentence
from fairseq_mmi_nat.syntax.nbest import LogOdds, best_plans
from fairseq_mmi_nat.syntax.orders import Order, Plan
from fairseq_mmi_nat.syntax.orientation import (
    ORIENTATION_MODELS,
    Instance,
    OrientationModel,
    Tokens,
    link_probabilities,
    orientations,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
EM_ITERATIONS = 10


@dataclass(frozen=True)
class Reorderer:
    binarizer: Binarizer
    model: OrientationModel

    def plans(self, sentence: Sentence, n: int, split_above: int) -> list[Plan]:
        """Return the n best orders of the sentence, clause by clause if it is a long one."""
        if sentence.tree is None:
            return [Plan(((Order(" ".join(sentence.words), 0.0),),), 0.0)]
        tree = self.binarizer.binarize(sentence.tree)
        return best_plans(tree, sentence.words, self.log_odds(sentence), n, split_above)

    def save(self, path: Path) -> None:
        names = {kind: name for name, kind in ORIENTATION_MODELS.items()}
        record = {
            "version": FORMAT_VERSION,
            "binarization": self.binarizer.method,
            "binarization_counts": self.binarizer.counts,
            "orientation": names[type(self.model)],
            "parameters": self.model.parameters,
        }
        write_lines(path, [json.dumps(record, ensure_ascii=False)])

    @classmethod
    def load(cls, path: Path) -> "Reorderer":
        try:
            record = json.loads(path.read_bytes())
            check_format(path, record["version"], FORMAT_VERSION)
            counts = {
                context: [int(left), int(right)]
                for context, (left, right) in record["binarization_counts"].items()
            }
            method, parameters = record["binarization"], record["parameters"]
            if method not in BINARIZATIONS or not all(map(math.isfinite, parameters.values())):
                raise ValueError("unknown binarization, or a weight that is not a number")
            model = ORIENTATION_MODELS[record["orientation"]](parameters)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            remedy = "make one with mmi-nat reorder train"
            raise UserError(f"{path} is not a reordering model: {remedy}") from error
        return cls(Binarizer(method, counts), model)

    def log_odds(self, sentence: Sentence) -> LogOdds:
        return partial(self.model.log_odds, tokens=Tokens.of(sentence))


def train_binarizer(
    pairs: Sequence[Pair], method: str, iterations: int = EM_ITERATIONS
) -> Binarizer:
    usable = [pair for pair in pairs if pair.source.tree is not None and pair.links]
    if not usable:
        raise UserError("no line has both a tree and links: check the trees and the alignments")
    if method != "em":
        return Binarizer(method)
    from fairseq_mmi_nat.syntax.em import learn_binarizer  # numba is slow to import

    return learn_binarizer(usable, iterations)


def train_reorderer(pairs: Sequence[Pair], binarizer: Binarizer, orientation: str) -> Reorderer:
    return Reorderer(binarizer, ORIENTATION_MODELS[orientation].fit(_instances(pairs, binarizer)))


def _instances(pairs: Sequence[Pair], binarizer: Binarizer) -> Iterator[Instance]:
    """Yield the training instances. Trees are binarized without the target, as later input is."""
    links = link_probabilities(pairs)
    count = 0
    for pair in progress(pairs, "collecting instances", "pairs"):
        if pair.source.tree is not None:
            tokens = Tokens.of(pair.source)
            for node, inverted in orientations(binarizer.binarize(pair.source.tree), pair, links):
                count += 1
                yield Instance(node, tokens, inverted)
    if not count:
        raise UserError(
            "the alignments put no two phrases in any order: train on more, or longer, pairs"
        )
    logger.info("%d training instances from %d pairs", count, len(pairs))
