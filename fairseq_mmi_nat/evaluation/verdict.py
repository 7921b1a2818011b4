"""Whether the best model beats retrieval, in one sentence."""

from collections.abc import Mapping, Sequence

from fairseq_mmi_nat.evaluation.bootstrap import SIGNIFICANCE, Resampled, estimate
from fairseq_mmi_nat.evaluation.results import HUMAN, RETRIEVAL, Verdict, format_p_value

HITS, OVERLAP = "hit_at_3", "chrf"
LOWEST_RATE, FEWEST_HITS = 0.05, 10
"""With fewer hits than these, as in open chat, they are a few lucky stock phrases."""

Measured = Mapping[str, Mapping[str, Sequence[Resampled]]]
"""By system and measure, the figures of each run."""


def judge(measured: Measured, hit_lines: int) -> Verdict | None:
    """Compare the best model with retrieval, if there are both. `hit_lines` may be 0."""
    models = [name for name in measured if name not in (HUMAN, RETRIEVAL)]
    if RETRIEVAL not in measured or not models:
        return None

    def value(name: str, key: str) -> float:
        return estimate(measured[name][key], None).value

    key, opening = OVERLAP, "By chrF, "
    if hit_lines:
        rate = max(value(name, HITS) for name in (*models, RETRIEVAL))
        hits = round(rate * hit_lines)
        if rate >= LOWEST_RATE and hits >= FEWEST_HITS:
            key, opening = HITS, "By hits among three suggestions, "
        else:
            opening = (
                f"Hits are too rare to tell (at best {hits:,} in {hit_lines:,} lines), "
                "but by chrF, which only counts shared characters, "
            )
    model = max(models, key=lambda name: value(name, key))
    ours, theirs = value(model, key), value(RETRIEVAL, key)
    p_value = estimate(measured[model][key], measured[RETRIEVAL][key]).p_value
    assert p_value is not None
    winner, loser = (model, RETRIEVAL) if ours > theirs else (RETRIEVAL, model)
    high, low = (format(x, ".1%" if key == HITS else ".2f") for x in sorted([ours, theirs])[::-1])
    is_clear = p_value < SIGNIFICANCE
    p = f"(p = {format_p_value(p_value)})"
    if is_clear:
        outcome = f"{winner} wins with {high} against {low} for {loser}, which is beyond chance {p}"
        answer = "beats" if winner == model else "does not beat"
    else:
        outcome = f"{winner} leads with {high} against {low} for {loser}, which may be chance {p}"
        answer = "is not shown to beat"
    if ours == theirs:
        outcome = f"{model} and {RETRIEVAL} are level at {high}"
    sentence = f"{opening}{outcome}, so the model {answer} retrieval."
    return Verdict(key, model, p_value, is_clear and winner == model, sentence)
