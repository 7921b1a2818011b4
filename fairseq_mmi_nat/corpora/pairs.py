"""From turns to (source, target) pairs."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from fairseq_mmi_nat.common.files import LONGEST_LINE, UNKNOWN_WORD
from fairseq_mmi_nat.common.tokenizers import AUTO
from fairseq_mmi_nat.common.writing import without_nuls_and_boms
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.turns import Turn
from fairseq_mmi_nat.corpora.word_counts import word_counter

JUDGED_TURNS = 1000
OTHER_ROLE = "with a reply from another role than --reply-role"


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
    tokenizer: str = AUTO


def _words(text: str, rules: PairRules) -> list[str]:
    """Splitting also removes every character that some program takes for the end of a line."""
    if TURN_SEPARATOR in text:
        text = text.replace(TURN_SEPARATOR, "|")
    text = without_nuls_and_boms(text)
    return (rules.normalise(text) if rules.normalise else text).split()


def _fault(turn: Turn, lengths: tuple[int, int], rules: PairRules) -> str | None:
    if not turn.is_reply:
        return OTHER_ROLE
    if min(lengths) == 0:
        return "with an empty side"
    if min(lengths) < rules.min_words:
        return "shorter than --min-words"
    if rules.max_words is not None and max(lengths) > rules.max_words:
        return "longer than --max-words"
    if rules.max_ratio is not None and max(lengths) / min(lengths) > rules.max_ratio:
        return "more uneven than --max-ratio"
    return None


def judge_pairs(turns: Iterable[Turn], rules: PairRules) -> Iterator[tuple[Pair, str | None]]:
    """Pair each turn with what came before it in its conversation, and say why it is dropped."""
    turns, count_words = iter(turns), None
    if rules.min_words > 1 or rules.max_words or rules.max_ratio:
        first = list(islice(turns, JUDGED_TURNS))
        count_words = word_counter(rules.tokenizer, [turn.text for turn in first])
        turns = chain(first, turns)
    history: deque[str] = deque(maxlen=rules.context + 1)
    separator = f" {TURN_SEPARATOR} "
    last_length, earlier = 0, list[str]()
    for turn in turns:
        words = _words(turn.text, rules)
        text = " ".join(words)
        length = count_words(text) if count_words else len(words)
        if turn.opens:
            earlier = [" ".join(own) for x in turn.earlier if (own := _words(x, rules))]
        else:
            source = separator.join([*earlier, *history])
            fault = _fault(turn, (last_length, length), rules)
            if not fault and rules.drop_unknown and UNKNOWN_WORD in source + text:
                fault = "with an unknown word (--drop-unknown)"
            if not fault and max(len(source), len(text)) > LONGEST_LINE:
                fault = f"with a side of more than {LONGEST_LINE:,} characters"
            yield Pair(source, text, turn.group), fault
        if turn.opens or not words:
            history.clear()
        if words:
            history.append(text)
        last_length = length


def make_pairs(turns: Iterable[Turn], rules: PairRules, dropped: Counter[str]) -> Iterator[Pair]:
    """The pairs that are kept. The others are counted."""
    for pair, fault in judge_pairs(turns, rules):
        if fault:
            dropped[fault] += 1
        else:
            yield pair
