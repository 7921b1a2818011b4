"""The last steps of decoding, which runs and packed models share: what a line gets, and why."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.controls import FREE, Control
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search.graph import paid_gains

logger = logging.getLogger(__name__)

TOO_VAGUE = "no reply reaches --min-specificity"


def _nothing(reason: str) -> list[Candidate]:
    return [Candidate((), withheld=reason)]


def _unmet(control: Control) -> list[Candidate]:
    if control.problem:
        return _nothing(control.problem)
    if control is FREE:
        return _nothing("loosen the lengths, --no-repeat-ngram-size or --temperature")
    return _nothing(
        "the search found none with the words that are asked for, in a length that the model "
        "can write: ask for fewer, or allow a longer reply"
    )


def is_specific(candidate: Candidate, options: DecodingOptions) -> bool:
    least, own = options.min_specificity, candidate.specificity
    return least is None or own is None or own >= least


def answer(found: list[Candidate], control: Control, options: DecodingOptions) -> list[Candidate]:
    """What a line gets, given all that its search found."""
    if not found:
        return _unmet(control)
    return [candidate for candidate in found if is_specific(candidate, options)] or _nothing(
        TOO_VAGUE
    )


def warn_of_unmet(found: NBest, lines: Iterable[int | str]) -> None:
    """Staying quiet was asked for, and is no fault."""
    for (best, *_), line in zip(found, lines, strict=False):
        if best.withheld not in ("", TOO_VAGUE):
            logger.warning(f"line {line!r:.60} gets no reply: {best.withheld}")


def placed_tokens(group: Sequence[Candidate]) -> np.ndarray:
    """[3, P] each token, its position and its text's length."""
    rows = [(token, t, len(c.tokens)) for c in group for t, token in enumerate(c.tokens)]
    return np.array(rows, np.int64).reshape(-1, 3).T.copy()


def with_specificity(
    group: Sequence[Candidate], gains: np.ndarray, source_length: int
) -> list[Candidate]:
    """What a reply tells about its source, in nats for each of the source's tokens.

    That is pointwise mutual information, so it does not depend on how likely the source is.
    `gains` [P] are those of `placed_tokens`, and a repeated token tells nothing new.
    """
    lengths = np.array([len(candidate.tokens) for candidate in group], np.int64)
    texts = np.zeros((len(group), lengths.max(initial=0)), np.int64)
    for row, candidate in zip(texts, group, strict=True):
        row[: len(candidate.tokens)] = candidate.tokens
    sums = paid_gains(texts, lengths, gains, True)[1] / max(source_length, 1)
    return [replace(c, specificity=x) for c, x in zip(group, sums.tolist(), strict=True)]
