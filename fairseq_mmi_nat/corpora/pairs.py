"""From turns to (source, target) pairs."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.turns import Turn
from fairseq_mmi_nat.files import LONGEST_LINE, UNKNOWN_WORD


@dataclass(slots=True)
class Pair:
    source: str
    target: str
    group: str


@dataclass(frozen=True)
class PairRules:
    context: int = 0
    """Turns before the last one that the source also holds."""
    min_words: int = 1
    max_words: int | None = None
    drop_unknown: bool = False
    normalise: Callable[[str], str] | None = None
    max_ratio: float | None = None
    """Of the longer side's words to the shorter side's."""


def _words(text: str, rules: PairRules) -> list[str]:
    """Splitting also removes every character that some program takes for the end of a line."""
    if TURN_SEPARATOR in text:
        text = text.replace(TURN_SEPARATOR, "|")
    return (rules.normalise(text) if rules.normalise else text).split()


def _fault(turn: Turn, lengths: tuple[int, int], rules: PairRules) -> str | None:
    if not turn.is_reply:
        return "with a reply from another role than --reply-role"
    if min(lengths) == 0:
        return "with an empty side"
    if min(lengths) < rules.min_words:
        return "shorter than --min-words"
    if rules.max_words is not None and max(lengths) > rules.max_words:
        return "longer than --max-words"
    if rules.max_ratio is not None and max(lengths) / min(lengths) > rules.max_ratio:
        return "more uneven than --max-ratio"
    return None


def make_pairs(turns: Iterable[Turn], rules: PairRules, dropped: Counter[str]) -> Iterator[Pair]:
    """Pair each turn with what came before it in its conversation, and count what is dropped."""
    history: deque[str] = deque(maxlen=rules.context + 1)
    separator = f" {TURN_SEPARATOR} "
    last_length = 0
    for turn in turns:
        words = _words(turn.text, rules)
        text = " ".join(words)
        if not turn.opens:
            source = separator.join(history)
            fault = _fault(turn, (last_length, len(words)), rules)
            if not fault and rules.drop_unknown and UNKNOWN_WORD in source + text:
                fault = "with an unknown word (--drop-unknown)"
            if not fault and max(len(source), len(text)) > LONGEST_LINE:
                fault = f"with a side of more than {LONGEST_LINE:,} characters"
            if fault:
                dropped[fault] += 1
            else:
                yield Pair(source, text, turn.group)
        if turn.opens or not words:
            history.clear()
        if words:
            history.append(text)
        last_length = len(words)
