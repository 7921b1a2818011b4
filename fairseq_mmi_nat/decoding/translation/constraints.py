"""Constraints that are given for a line, of which the model sees one sentence at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np
import regex

from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.placeholders.patterns import ALNUM
from fairseq_mmi_nat.search.constraints.phrases import EDGE, folded

IMPOSSIBLE = 1e6  # the loss of a sentence that cannot hold a phrase
MOST_TRIALS = 5000  # searches that find out which sentence suits each phrase


def phrases_of(entries: Iterable[str]) -> list[str]:
    """Those of some entries of --require-words."""
    return [phrase for entry in entries for phrase in entry.split(IN_ORDER) if phrase.strip()]


def whole(phrase: str) -> regex.Pattern[str]:
    """Finds the phrase as it is written, but not inside a word."""
    return regex.compile(rf"(?<!{ALNUM}){regex.escape(phrase)}(?!{ALNUM})", regex.V1)


def _holds(text: str, phrase: str) -> bool:
    return phrase in text and bool(whole(phrase).search(text))  # a pattern is slow to compile


def too_many_to_share(entries: Iterable[str], sentences: int) -> str:
    """Why a line's required phrases cannot be shared out among its sentences, if so."""
    phrases = len(set(phrases_of(entries)))
    if sentences == 1 or phrases * sentences <= MOST_TRIALS:
        return ""
    return (
        f"placing {phrases:,} required phrases in {sentences:,} sentences takes more than "
        f"{MOST_TRIALS:,} searches: ask for fewer, or split the line"
    )


def still_required(entries: Iterable[str], kept: str) -> list[str]:
    """Without the phrases that stand in `kept`, the text that comes through in any case."""
    left = ([x for x in phrases_of([entry]) if not _holds(kept, x)] for entry in entries)
    return [IN_ORDER.join(phrases) for phrases in left if phrases]


@lru_cache(8)
def _folded(phrases: Sequence[str]) -> list[str]:
    return [f"{EDGE}{folded(phrase).strip(EDGE)}{EDGE}" for phrase in phrases]


def is_banned(text: str, bans: Sequence[str] | None) -> bool:
    return bool(bans) and any(map(f"{EDGE}{folded(text)}{EDGE}".__contains__, _folded(bans)))


def in_order(losses: np.ndarray) -> list[int]:
    """For phrases that must stand in order, the sentences with the least sum of `losses` [P, S]."""
    totals = losses.copy()
    for phrase in range(1, len(totals)):
        totals[phrase] += np.minimum.accumulate(totals[phrase - 1])
    chosen, last = [], totals.shape[1] - 1
    for row in totals[::-1]:
        chosen.append(last := int(row[: last + 1].argmin()))
    return chosen[::-1]


def shared_out(
    entries: Sequence[str], sentences: int, losses: Callable[[str], Sequence[float]]
) -> list[list[str]]:
    """Each sentence's entries of --require-words. `losses` are what a phrase costs each score."""
    own: list[list[str]] = [[] for _ in range(sentences)]
    for entry in entries:
        phrases = phrases_of([entry])
        chosen = [0] * len(phrases)
        if sentences > 1 and phrases:
            chosen = in_order(np.array(list(map(losses, phrases))))
        for sentence in dict.fromkeys(chosen):
            placed = zip(phrases, chosen, strict=True)
            own[sentence].append(IN_ORDER.join(x for x, place in placed if place == sentence))
    return own
