"""A hypothesis, with what each model gave it. All scores are natural logs."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_mmi_nat.errors import UserError

Tokens = Sequence[int]
"""The ids of a source or a reply, without </s>."""


class NotFiniteError(UserError):
    def __init__(self) -> None:
        super().__init__(
            "a model gives NaN scores: its training diverged or half precision overflowed, "
            "so use an earlier checkpoint or drop --fp16"
        )


@dataclass(frozen=True)
class NatScores:
    length: float  # log p(L_y | x)
    forward: np.ndarray  # [T] log p(y_t | x)
    backward: np.ndarray | None  # [T] log p(x | y_t)
    gain: np.ndarray | None  # [T] PMI: the same, above that of a token which says nothing
    lm: np.ndarray | None  # [T + 1] unweighted, with </s>
    total: float  # what the search maximised within this length
    end: float | None = None  # a graph's log p(</s>); a chain's length says where it ends


@dataclass(frozen=True)
class Candidate:
    """One reply in token ids, with its score and each model's part in it."""

    tokens: tuple[int, ...]
    score: float = 0.0
    nat: NatScores | None = None
    ar_forward: np.ndarray | None = None  # [T + 1], with </s>
    ar_backward: np.ndarray | None = None  # [S + 1]
    pmi: float | None = None  # of the whole reply, by a contrastive backward model
    specificity: float | None = None
    confidence: float | None = None
    text: str | None = None  # as its reply set has it, where it was chosen from one
    grounded: str | None = None  # with placeholders, where its tokens spell a made-up detail
    withheld: str = ""  # if there is no reply, an empty candidate stands in and this says why

    def parts(self) -> dict[str, float]:
        """Each term of the score before weighting, where it was computed."""
        parts = {}
        if (nat := self.nat) is not None:
            parts = {"forward": nat.forward.sum() + (nat.end or 0.0), "length": nat.length}
            if nat.backward is not None and len(nat.backward):
                parts["backward"] = nat.backward.mean()
            if nat.gain is not None and nat.end is not None:
                parts["gain"] = nat.gain.sum()
            if nat.lm is not None:
                parts["lm"] = nat.lm.sum()
        if self.pmi is not None:
            parts["gain"] = self.pmi
        for name, values in (("ar_forward", self.ar_forward), ("ar_backward", self.ar_backward)):
            if values is not None:
                parts[name] = values.sum()
        return {name: float(value) for name, value in parts.items()}

    def token_log_probs(self) -> np.ndarray:
        """[T + 1] under the last forward model that scored it. A chain gives </s> 0."""
        if self.ar_forward is not None:
            return self.ar_forward
        if self.nat is None:
            return np.zeros(len(self.tokens) + 1)
        return np.append(self.nat.forward, self.nat.end or 0.0)


NBest = list[list[Candidate]]
"""Per sentence, its candidates."""


def joined(parts: Sequence[Candidate]) -> Candidate:
    """The translations of a line's sentences as one. Its score is their mean."""
    if len(parts) == 1:
        return parts[0]

    def together(owners: Sequence[Any], name: str, combine: Callable[[list], Any]) -> Any:
        values = [getattr(owner, name) for owner in owners]
        return None if any(value is None for value in values) else combine(values)

    def with_one_end(rows: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([*(row[:-1] for row in rows), [sum(row[-1] for row in rows)]])

    def nat(scores: list[NatScores]) -> NatScores:
        combines = {"lm": with_one_end} | dict.fromkeys(("length", "total", "end"), sum)
        names = (field.name for field in fields(NatScores))
        return NatScores(*(together(scores, x, combines.get(x, np.concatenate)) for x in names))

    return Candidate(
        tuple(token for part in parts for token in part.tokens),
        together(parts, "score", fmean),
        together(parts, "nat", nat),
        together(parts, "ar_forward", with_one_end),
        together(parts, "ar_backward", np.concatenate),
        together(parts, "pmi", sum),
        together(parts, "specificity", fmean),
        together(parts, "confidence", math.prod),
    )


def best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.score)


def padded(replies: Sequence[Tokens]) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens [N, T], padded with zeros, and the lengths [N]."""
    lengths = np.array([len(reply) for reply in replies], np.int64)
    tokens = np.zeros((len(replies), lengths.max(initial=0)), np.int64)
    for row, reply in zip(tokens, replies, strict=True):
        row[: len(reply)] = reply
    return tokens, lengths
