"""A binarizer with an orientation model: training it, using it and storing it."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.common.records import check_format
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax.binarize import BINARIZATIONS, Binarizer
from fairseq_mmi_nat.syntax.corpus import Pair, Sentence
from fairseq_mmi_nat.syntax.instances import LinkModel, orientations
from fairseq_mmi_nat.syntax.nbest import LogOdds, best_permutations, best_plans
from fairseq_mmi_nat.syntax.orders import Order, Plan
from fairseq_mmi_nat.syntax.orientation import (
    ORIENTATION_MODELS,
    Instance,
    OrientationModel,
    Tokens,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
EM_ITERATIONS = 10


@dataclass(frozen=True)
class Reorderer:
    binarizer: Binarizer
    model: OrientationModel

    def best_positions(self, sentence: Sentence) -> Sequence[int]:
        """Return the positions of the sentence's words in their likeliest order."""
        if sentence.tree is None:
            return range(len(sentence.words))
        tree = self.binarizer.binarize(sentence.tree)
        return best_permutations(tree, sentence.words, self._log_odds(sentence), 1)[0].positions

    def plans(self, sentence: Sentence, n: int, split_above: int) -> list[Plan]:
        if sentence.tree is None:
            return [Plan(((Order(" ".join(sentence.words), 0.0),),), 0.0)]
        tree = self.binarizer.binarize(sentence.tree)
        return best_plans(tree, sentence.words, self._log_odds(sentence), n, split_above)

    def save(self, path: Path) -> None:
        names = {kind: name for name, kind in ORIENTATION_MODELS.items()}
        record = {
            "version": FORMAT_VERSION,
            "binarization": self.binarizer.method,
            "binarization_counts": self.binarizer.counts,
            "orientation": names[type(self.model)],
            "parameters": self.model.parameters,
        }
        with write_text(path) as stream:
            stream.write(json.dumps(record, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Reorderer":
        remedy = "make one with mmi-nat reorder train"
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
            raise UserError(f"{path} is not a reordering model: {remedy}") from error
        return cls(Binarizer(method, counts), model)

    def _log_odds(self, sentence: Sentence) -> LogOdds:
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
    """Binarize without looking at the target, so that training trees look like later input."""
    links = LinkModel(pairs)
    found = 0
    for pair in tqdm(pairs, desc="collecting instances", unit=" pairs", disable=None):
        if pair.source.tree is not None:
            tokens = Tokens.of(pair.source)
            for node, inverted in orientations(binarizer.binarize(pair.source.tree), pair, links):
                found += 1
                yield Instance(node, tokens, inverted)
    if not found:
        raise UserError(
            "the alignments put no two phrases in any order: train on more, or longer, pairs"
        )
    logger.info("%d training instances from %d pairs", found, len(pairs))
