"""What `tune` maximises."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path

from fairseq_mmi_nat.common.writing import (
    characters_and_words,
    composed,
    sample_text,
    unsegmented_writing,
    unspaced_writing,
)
from fairseq_mmi_nat.corpora.datasets.parallel import conversations_beside
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.run.folder import Run

Scores = Mapping[str, float]

JUDGED_PAIRS = 5000  # to tell dialogue from translation


def dialogue_score(scores: Scores) -> float:
    """BLEU-4 near 1 hangs on a few lucky 4-grams, while bigrams and characters match everywhere.

    BLEU-2 punishes long replies and chrF short ones. The dullest reply does well on both, so
    diversity has a share: a small one, because garbage is diverse too.
    """
    overlap = (scores["bleu2"] * scores["chrf"]) ** 0.5
    return overlap * scores["distinct2"] ** 0.25 * (1 - scores["repeat_rate"])


def reader_score(scores: Scores) -> float:
    """Overlap and diversity, of replies that are fluent, say their own words and are long enough.

    Fluency keeps garbage out, so diversity can have a larger share than in `dialogue_score`.
    """
    overlap = (scores["bleu2"] * scores["chrf"]) ** 0.5
    own_words = min(1.0, (1 - scores["echo_rate"]) / max(1 - scores["human_echo_rate"], 1e-6))
    ratio = scores["length_ratio"]
    length = min(ratio, 1 / ratio) if ratio else 0.0
    quality = scores["fluency"] * own_words * length * (1 - scores["repeat_rate"])
    return overlap * scores["distinct2"] ** 0.5 * quality


READER = "reader"
OBJECTIVES: dict[str, Callable[[Scores], float]] = {
    "bleu": itemgetter("bleu"),
    "bleu2": itemgetter("bleu2"),
    "chrf": itemgetter("chrf"),
    "dialogue": dialogue_score,
    READER: reader_score,
}


def holds_dialogue(run: Run) -> bool:
    """What the run records. An older one is judged by its pairs, as `train` does."""
    if run.facts.dialogue is not None:
        return run.facts.dialogue
    if not (split := next(filter(run.has_split, ("train", "valid")), None)):
        return False
    sides = [run.binarised(split, lang) for lang in run.langs]
    rows = range(min(len(sides[0]), JUDGED_PAIRS))
    return is_dialogue(*([run.text(side[row][:-1]) for row in rows] for side in sides))


def was_extracted_from_chats(source: Path) -> bool:
    """A desk's replies may share few words with its customers', but then `extract` has said so."""
    return Path(plain_name(source)).suffix == ".src" and conversations_beside(source) is not None


def is_dialogue(sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether both sides are in one language: the targets' words stand among the sources too.

    Half of them must, or fewer in a language whose words have so many forms that few recur.
    """
    texts = [sample_text(side) for side in (sources, targets)]
    if unspaced_writing(texts[0]) != unspaced_writing(texts[1]):
        return False
    split = characters_and_words if any(map(unsegmented_writing, texts)) else str.split
    known = {word for line in sources for word in split(composed(line).lower())}
    counts = Counter(word for line in targets for word in split(composed(line).lower()))
    shared = sum(count for word, count in counts.items() if word in known)
    recurring = sum(count for count in counts.values() if count > 1)
    return shared > min(counts.total() / 2, max(0.6 * recurring, counts.total() / 4))
