"""What `tune` maximises."""

from collections.abc import Callable, Mapping
from operator import itemgetter

Scores = Mapping[str, float]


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
