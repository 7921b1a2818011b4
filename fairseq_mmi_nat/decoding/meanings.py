"""Choosing, from whole replies that are scored already, a few that differ in meaning."""

import heapq
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from fairseq_mmi_nat.common.writing import plain_words
from fairseq_mmi_nat.decoding.stance import (
    STANCES,
    Stance,
    asks_yes_or_no,
    has_question_mark,
    stance,
)

PARAPHRASE_COST = 2.0  # nats: how far down the list a reply that says something new is sought
SAME_ANSWER = 2.0  # a second yes, or a second no, costs this many times as much
ANSWER_REACH = 5.0  # nats: how far below a best reply that is no answer one is sought
SOMEWHAT = 0.5  # the likeness of replies that only open alike, or that ask for one thing
OPENING_WORDS = 2
LEAST_OVERLAP = 0.5  # below this share of their telling words, two replies only share a subject

_EMPTY = """a an the and but or so to of for in on at with about as if it its that thats this
    i im ill id ive me my you youre youll your we us is are was be been am do does did have has
    can could will would may just really very such too all much there what how oh ah aw wow ooh
    ugh well please get give tell sounds"""
_SYNONYMS = (
    "good great nice lovely wonderful fantastic amazing awesome brilliant excellent perfect cool",
    "bad awful terrible horrible rough tough",
    "thanks thank appreciate",
    "congratulations congrats",
    "glad happy pleased thrilled delighted",
    "problem worries worry",
    "hello hi hey",
    "bye goodbye",
    "not cant cannot dont doesnt didnt isnt arent wasnt wont havent hasnt unable",
)
_SENSES = dict.fromkeys(_EMPTY.split(), "") | {
    word: group.split()[0] for group in _SYNONYMS for word in group.split()
}


_FACT = re.compile(r"\d+|(?<=[a-z,] )['\"]?[A-Z][A-Za-z]+")


class _Meaning(NamedTuple):
    letters: str  # without case, spacing and punctuation
    opening: list[str]
    telling: frozenset[str]  # the words that carry it, with one name for synonyms
    stance: Stance | None
    asks: bool
    facts: frozenset[str]  # its numbers and names


@lru_cache(8192)  # the replies of a set come up again and again
def _meaning(text: str) -> _Meaning:
    words = plain_words(text)
    senses = frozenset(filter(None, (_SENSES.get(word, word) for word in words)))
    asks = has_question_mark(text) or "please" in words
    return _Meaning(
        letters(text),
        words[:OPENING_WORDS],
        senses or frozenset(words),
        stance(text),
        asks,
        frozenset(_FACT.findall(text)),
    )


def letters(text: str) -> str:
    """What two texts share if they differ only in case, spacing or punctuation."""
    return "".join(plain_words(text)) or "".join(text.split())  # one emoji is not another


def _likeness(one: _Meaning, other: _Meaning) -> float:
    """0 for replies that say different things, 1 for paraphrases, and more for one answer twice."""
    if one.facts and other.facts and one.facts != other.facts:
        return 0.0
    if one.stance and other.stance:
        return SAME_ANSWER * (one.stance == other.stance)
    if ("not" in one.telling) != ("not" in other.telling):
        return 0.0
    if one.asks or other.asks:  # one wording may ask for two things, as for a name and for a PIN
        return SOMEWHAT * (one.asks == other.asks and one.telling == other.telling)
    overlap = 2 * len(one.telling & other.telling) / (len(one.telling) + len(other.telling) or 1)
    return max(overlap * (overlap >= LEAST_OVERLAP), SOMEWHAT * (one.opening == other.opening))


def distinct(texts: Sequence[str], scores: Sequence[float], turn: str, count: int) -> list[int]:
    """Return the ascending indexes of up to `count` replies to `turn` that differ in meaning.

    `texts` come best first, with `scores` in nats, and the first is always kept. A yes-or-no
    question then gets the best yes and the best no, if both are within reach. Each further place
    goes to the best score, less a cost for being like a reply that is chosen.
    """
    if not texts or count < 1:
        return []
    chosen = {0: _meaning(texts[0])}
    if count > 1 and asks_yes_or_no(turn):
        for index in _both_answers(texts, scores, count):
            chosen[index] = _meaning(texts[index])
    further = _further(texts, scores, [*chosen.values()])
    return sorted([*chosen, *islice(further, count - len(chosen))])


def _both_answers(texts: Sequence[str], scores: Sequence[float], count: int) -> list[int]:
    """The first yes and the first no, or nothing if either is missing or has no room."""
    best = _meaning(texts[0])
    first = {best.stance: 0} if best.stance else {}
    # A help desk answers "Can you book it?" by asking for a name, and a far-off no is only wrong.
    least = -math.inf if best.stance else scores[0] - ANSWER_REACH
    taken = {best.letters}  # punctuation can change a stance, as in "No, problem"
    for index, score in enumerate(scores):
        if score < least or len(first) == len(STANCES):
            break
        meaning = _meaning(texts[index])
        if meaning.stance and meaning.stance not in first and meaning.letters not in taken:
            first[meaning.stance] = index
            taken.add(meaning.letters)
    indexes = [*first.values()]
    return indexes if len(first) == len(STANCES) and len({0, *indexes}) <= count else []


def _further(
    texts: Sequence[str], scores: Sequence[float], chosen: list[_Meaning]
) -> Iterator[int]:
    """Choose one reply after another, and add each to `chosen`.

    A value only falls as more are chosen. So a reply is compared with those only when it leads,
    and with each only once.
    """
    queue = [(-score, index, 0) for index, score in enumerate(scores)]
    heapq.heapify(queue)
    while queue:
        cost, index, compared = heapq.heappop(queue)
        meaning, newer = _meaning(texts[index]), chosen[compared:]
        if not newer:
            chosen.append(meaning)
            yield index
        elif all(meaning.letters != other.letters for other in newer):
            likeness = max(_likeness(meaning, other) for other in newer)
            cost = max(cost, PARAPHRASE_COST * likeness - scores[index])
            heapq.heappush(queue, (cost, index, len(chosen)))
