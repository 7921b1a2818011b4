"""Learning a `Lexicon` from training pairs, or what little of one a vocabulary gives away."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from fairseq_mmi_nat.placeholders.patterns import LETTER, compiled
from fairseq_mmi_nat.search.model1.table import Model1Table, ratio
from fairseq_mmi_nat.text.casing import SENTENCE_START
from fairseq_mmi_nat.text.lexicon import SHORTEST_PART, Lexicon
from fairseq_mmi_nat.text.typography import usual_signs
from fairseq_mmi_nat.text.words import WORD, caseless

SAMPLE = 200_000  # pairs, from which all but the list of words is learned
MOST_WORDS = 500_000
INNER_WEIGHT = 1000  # of a word inside a sentence, beside one that begins it
RARE_SPELLING = 0.01  # of the usual one's count: such a spelling is taken for a slip
COPIED_SHARE = 0.7
CUE_SHARE, NOUN_ODDS = 0.5, 4
ENDINGS, LONGEST_ENDING = 10, 3
LONGEST_PERCENTILE = 99.9
USUAL_STOP = 5.5  # nats: a stop that costs less ends most sentences
SIGN_LINES = 20_000

_INITIAL = compiled(rf"{SENTENCE_START}({LETTER}+)")
_NAME_OR_NUMBER = compiled(rf"(?:(?<!{LETTER})\p{{Lu}}{LETTER}+|\d+)")
_ALONE = compiled(rf"(?<!\p{{Lu}}\w*\W?){_NAME_OR_NUMBER.pattern}(?!\w|\W\p{{Lu}})")
_STOP = compiled(r" ?\p{Sentence_Terminal}$")
_WORD_OR_BREAK = compiled(rf"{LETTER}+|[\n.!?:]")


def count_spellings(sources: Iterable[str]) -> Counter[str]:
    text = "\n".join(sources)
    counts = Counter({word: INNER_WEIGHT * n for word, n in Counter(WORD.findall(text)).items()})
    for word, count in Counter(_INITIAL.findall(text)).items():
        counts[word] -= (INNER_WEIGHT - 1) * count
    return counts


def learn_lexicon(
    pairs: Sequence[tuple[str, str]], spellings: Counter[str], is_complete: bool = True
) -> Lexicon:
    """`pairs` are a sample. `spellings` were counted on all sources if `is_complete`."""
    sources, targets = zip(*pairs, strict=True)
    usual: dict[str, str] = {}
    words = [
        word
        for word, count in spellings.most_common(MOST_WORDS)
        if count >= RARE_SPELLING * spellings[usual.setdefault(caseless(word), word)]
    ]
    copied = _copied(pairs)
    bigrams = Counter(pairwise(_WORD_OR_BREAK.findall("\n".join(sources))))
    inner = {pair: count for pair, count in bigrams.items() if "".join(pair).isalpha()}
    step = len(pairs) // SIGN_LINES + 1
    return Lexicon(
        words,
        is_complete,
        _collocations(inner, usual),
        copied,
        _noun_cues(inner, {word for word in words if _is_noun(word, spellings)} - set(copied)),
        _endings(set(words) - set(copied)),
        _main_script("".join(targets[::step])),
        usual_signs((source, 1) for source in sources[::step]),
        _usual_stop(sources[::step]),
        int(np.percentile(list(map(len, sources)), LONGEST_PERCENTILE)),
    )


def _usual_stop(sources: Sequence[str]) -> str:
    stops = Counter(stop[0] for source in sources if (stop := _STOP.search(source[-2:])))
    return stops.most_common(1)[0][0] if 2 * stops.total() > len(sources) else ""


def _copied(pairs: Sequence[tuple[str, str]]) -> list[str]:
    """Those come first that most often stand alone, as Boston does and York does not."""
    alone: Counter[str] = Counter()
    seen: Counter[str] = Counter()
    repeated: Counter[str] = Counter()
    for source, target in pairs:
        found = _NAME_OR_NUMBER.findall(source)
        seen.update(found)
        if held := [word for word in found if word in target]:
            repeated.update(filter(_NAME_OR_NUMBER.findall(target).__contains__, held))
            alone.update(filter(held.__contains__, _ALONE.findall(target)))
    copied = (word for word, count in repeated.items() if count >= COPIED_SHARE * seen[word])
    return sorted(copied, key=lambda word: -alone[word])


def _collocations(bigrams: Mapping[tuple[str, str], int], usual: Mapping[str, str]) -> list[str]:
    keys = {word: caseless(word) for pair in bigrams for word in pair}
    counts: Counter[tuple[str, str]] = Counter()
    for (previous, word), count in bigrams.items():
        counts[keys[previous], word] += count
    return [
        f"{previous} {word}"
        for (previous, word), count in counts.most_common()
        if word != (other := usual.get(keys[word], word)) and count > counts[previous, other]
    ]


def _is_noun(word: str, spellings: Counter[str]) -> bool:
    """Whether it nearly always has a capital, as German's "Sie" has not."""
    return word.istitle() and spellings[word] > NOUN_ODDS * spellings[word.lower()]


def _noun_cues(bigrams: Mapping[tuple[str, str], int], nouns: set[str]) -> list[str]:
    seen: Counter[str] = Counter()
    before_nouns: Counter[str] = Counter()
    for (previous, word), count in bigrams.items():
        seen[previous] += count
        if word in nouns:
            before_nouns[previous] += count
    return [word for word, count in before_nouns.items() if count > CUE_SHARE * (seen[word] + 1)]


def _endings(words: set[str]) -> list[str]:
    counts = Counter(
        word[-size:]
        for word in sorted(words)
        for size in range(1, LONGEST_ENDING + 1)
        if len(word) - size >= SHORTEST_PART and word[:-size] in words
    )
    return [ending for ending, _ in counts.most_common(ENDINGS)]


def script_of(letter: str) -> str:
    """Such as LATIN or CYRILLIC."""
    return unicodedata.name(letter, "").partition(" ")[0]


def _main_script(text: str) -> str:
    scripts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        scripts[script_of(character)] += count * character.isalpha()
    return max(scripts, key=scripts.__getitem__, default="")


def lexicon_of_pieces(
    texts: Sequence[str], costs: np.ndarray, table: Model1Table | None
) -> Lexicon:
    """For a model whose training text is not at hand. `costs` are the pieces' -log p."""
    copied = []
    if table is not None:
        for token in np.argsort(costs, kind="stable").tolist():
            is_name = texts[token][:1] == " " and _NAME_OR_NUMBER.fullmatch(texts[token], 1)
            if is_name and ratio(table, token, token) * np.exp(-costs[token]) > CUE_SHARE:
                copied.append(texts[token][1:])
    # A letter around each piece shows an apostrophe or a hyphen at its edge as inside a word.
    weighted = zip((f"a{text}a" for text in texts), np.exp(-costs).tolist(), strict=True)
    signs = usual_signs(pair for pair in weighted if not pair[0].replace(" ", "").isalnum())
    stops = [(cost, x) for x, cost in zip(texts, costs.tolist(), strict=True) if _STOP.fullmatch(x)]
    cost, stop = min(stops, default=(math.inf, ""))
    return Lexicon(copied=copied, signs=signs, stop=stop if cost < USUAL_STOP else "")
