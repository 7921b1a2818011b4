"""Pairing each turn with those before it, and dropping the pairs that break the bounds."""

import hashlib
import logging
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, islice

from fairseq_mmi_nat.common import writing
from fairseq_mmi_nat.common.files import LONGEST_LINE, UNKNOWN_WORD
from fairseq_mmi_nat.common.tokenizers import AUTO, misfit, open_tokenizer, proper_tokenizer
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Turn

logger = logging.getLogger(__name__)

JUDGED_TURNS = 1000
"""The first turns show whether the text has spaces between its words."""
_OPAQUE_ID = re.compile("[0-9a-f]{16}")


@dataclass(slots=True)
class Pair:
    source: str
    target: str
    group: str
    conversation: str = ""
    """An opaque id, or empty if the input tells no conversation."""
    divisible: bool = False


@dataclass(frozen=True)
class PairRules:
    context: int = 0
    """How many earlier turns the source holds before its last one."""
    min_words: int = 1
    max_words: int | None = None
    drop_unknown: bool = False
    normalise: Callable[[str], str] | None = None
    max_ratio: float | None = None
    """The most words of the longer side for each word of the shorter."""
    tokenizer: str = AUTO


@lru_cache(maxsize=1)
def opaque_id(name: str) -> str:
    """Hide a ticket's number or a file's name. An id that was made here stays as it is."""
    if not name or _OPAQUE_ID.fullmatch(name):
        return name
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=8).hexdigest()


def _count_words(tokenizer: str, text: str) -> int:
    """Punctuation counts only where it stands between spaces, as in any other text."""
    tokenize = open_tokenizer(tokenizer)
    parts = (tokenize(part).split() for part in text.split())
    return sum(sum(any(map(str.isalnum, token)) for token in part) or 1 for part in parts)


def _word_counter(tokenizer: str, sample: Sequence[str]) -> Callable[[str], int] | None:
    """Return a function that counts words, or None if spaces separate the words of `sample`."""
    if tokenizer != AUTO:
        if warning := misfit(tokenizer, sample, "the input"):
            logger.warning(f"warning: {warning}")
        return lambda text: _count_words(tokenizer, text)
    if writing.is_segmented(writing.sample_text(sample)):
        return None
    # A short Japanese turn may have no kana, and look like Chinese.
    unspaced = writing.sample_text([*filter(writing.has_unspaced, sample)])
    is_japanese = writing.unspaced_writing(unspaced) == "japanese"

    @cache
    def announced(script: writing.Writing) -> str:
        name = proper_tokenizer(script)
        unit = "" if name == "ja-mecab" else ", for which each character is a word"
        logger.info(f"text without spaces is measured by the tokeniser {name}{unit}")
        return name

    def count(text: str) -> int:
        if not writing.has_unspaced(text):
            return len(text.split())
        script = writing.unspaced_writing(text) or "chinese"
        script = "japanese" if is_japanese and script == "chinese" else script
        return _count_words(announced(script), text)

    return count


def _words(text: str, rules: PairRules) -> list[str]:
    """Splitting also removes every character that some program takes for the end of a line."""
    text = writing.without_nuls_and_boms(text.replace(TURN_SEPARATOR, "|"))
    return (rules.normalise(text) if rules.normalise else text).split()


def _measured(
    text: str, rules: PairRules, count_words: Callable[[str], int] | None
) -> tuple[str, int]:
    words = _words(text, rules)
    text = " ".join(words)
    return text, count_words(text) if count_words else len(words)


def _fault(turn: Turn, lengths: tuple[int, int], rules: PairRules) -> str | None:
    if turn.barred:
        return turn.barred
    if min(lengths) == 0:
        return "pairs with an empty side"
    if min(lengths) < rules.min_words:
        return Expected("pairs shorter than --min-words")
    if rules.max_words is not None and max(lengths) > rules.max_words:
        return Expected("pairs longer than --max-words")
    if rules.max_ratio is not None and max(lengths) / min(lengths) > rules.max_ratio:
        return Expected("pairs more uneven than --max-ratio")
    return None


def _text_fault(source: str, target: str, rules: PairRules) -> str | None:
    if rules.drop_unknown and UNKNOWN_WORD in source + target:
        return Expected("pairs with an unknown word (--drop-unknown)")
    if max(len(source), len(target)) > LONGEST_LINE:
        return f"pairs with a side of more than {LONGEST_LINE:,} characters"
    return None


def judge_pairs(turns: Iterable[Turn], rules: PairRules) -> Iterator[tuple[Pair, str | None]]:
    """Pair each turn with what came before it in its conversation, and say why it is dropped."""
    turns = iter(turns)
    count_words = None
    if rules.min_words > 1 or rules.max_words or rules.max_ratio:
        first = list(islice(turns, JUDGED_TURNS))
        count_words = _word_counter(rules.tokenizer, [turn.text for turn in first])
        turns = chain(first, turns)
    history: deque[str] = deque()
    separator = f" {TURN_SEPARATOR} "
    last_length = 0
    for turn in turns:
        text, length = _measured(turn.text, rules, count_words)
        if turn.opens:
            earlier = [" ".join(kept) for said in turn.earlier if (kept := _words(said, rules))]
            history = deque(earlier, maxlen=max(rules.context, len(earlier)) + 1)
        else:
            source = separator.join(history)
            fault = _fault(turn, (last_length, length), rules) or _text_fault(source, text, rules)
            conversation = opaque_id(turn.group if turn.conversation is None else turn.conversation)
            yield Pair(source, text, turn.group, conversation, turn.divisible), fault
        if turn.as_history:
            text, length = _measured(turn.as_history, rules, count_words)
        if text:
            history.append(text)
        else:
            history.clear()
        last_length = length


def make_pairs(turns: Iterable[Turn], rules: PairRules, dropped: Counter[str]) -> Iterator[Pair]:
    """Yield the pairs that pass the rules, and count the others in `dropped`, by reason."""
    for pair, fault in judge_pairs(turns, rules):
        if fault:
            dropped[fault] += 1
        else:
            yield pair
