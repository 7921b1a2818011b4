"""Tuning a system's weights on the valid set, by coordinate ascent over their grids."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tokenizers import AUTO
from fairseq_mmi_nat.decoding.options import COUNTS, PATH_FLAGS, WORDING_FLAGS, DecodingOptions
from fairseq_mmi_nat.decoding.stages import RANKING_ONLY
from fairseq_mmi_nat.decoding.stock_flags import BEAM_FLAGS
from fairseq_mmi_nat.evaluation import Scorer, ScoringOptions
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import import_plugins, open_hub
from fairseq_mmi_nat.run.steps.fluency import Fluency, find_judge
from fairseq_mmi_nat.run.steps.objectives import OBJECTIVES, READER
from fairseq_mmi_nat.run.steps.trials import Trials
from fairseq_mmi_nat.run.systems import GRIDS, Flags, as_arguments, find_system

ROUNDS = 3
PATIENCE = 2  # grid steps without a gain, after which a direction is given up

Trial = tuple[float, Flags]
Replies = Sequence[Sequence[int]]
MoreScores = Callable[[Replies], dict[str, float]]
Grids = Mapping[str, tuple[float, ...]]


def climb(
    start: Trial, name: str, attempt: Callable[[Flags], Trial], patience: int, grids: Grids = GRIDS
) -> Trial:
    """Walk one weight's grid up and then down from where it stands."""
    best, here = start, start[1][name]
    above, below = [v for v in grids[name] if v > here], [v for v in grids[name] if v < here]
    for values in (above, below[::-1]):
        misses = 0
        for value in values:
            trial = attempt(best[1] | {name: value})
            best, misses = (trial, 0) if trial[0] > best[0] else (best, misses + 1)
            if misses == patience:
                break
    return best


def ascend(start: Flags, measure: Callable[[Flags], float], grids: Grids = GRIDS) -> Trial:
    """The best score found, and its weights. `measure` is asked once for each point."""
    scores: dict[tuple[float, ...], float] = {}

    def attempt(weights: Flags) -> Trial:
        if (point := tuple(weights.values())) not in scores:
            scores[point] = measure(weights)
        return scores[point], weights

    def attempt_at_best_length(weights: Flags) -> Trial:
        # A weight of the search also moves the output's length, which would hide its own effect.
        trial = attempt(weights)
        return (
            climb(trial, "length_reward", attempt, 1, grids)
            if "length_reward" in weights
            else trial
        )

    best = attempt(start)
    for _ in range(ROUNDS):
        before = best
        for name in start:
            if name in RANKING_ONLY:
                best = climb(best, name, attempt, len(grids[name]), grids)
            else:
                best = climb(best, name, attempt_at_best_length, PATIENCE, grids)
        if best is before:
            break
    return best


@dataclass(frozen=True)
class Tuned:
    flags: Flags
    metric: str
    lines: int
    untuned_score: float
    score: float


def tune_weights(
    trials: Trials,
    scorer: Scorer,
    metric: str,
    names: Sequence[str],
    fixed: Mapping[str, object],
    grids: Grids = GRIDS,
    more_scores: MoreScores | None = None,
) -> Tuned:
    """Move the weights in `names` but for those in `fixed`, which are kept with the result."""
    options = trials.hub.options()
    start = {name: getattr(options, name) for name in names if name not in fixed}
    history = []
    with progress(None, "tuning", "trials") as bar:

        def measure(weights: Flags) -> float:
            replies = trials.tokens(**fixed, **weights)
            scores = scorer.score([trials.hub.text(reply) for reply in replies])
            history.append(
                OBJECTIVES[metric](scores | (more_scores(replies) if more_scores else {}))
            )
            bar.update()
            return history[-1]

        score, weights = ascend(start, measure, grids)
    return Tuned({**fixed, **weights}, metric, trials.size, history[0], score)


def tune(
    run: Run, name: str, flags: Sequence[str], metric: str, lines: int, tokenizer: str = AUTO
) -> Tuned:
    """Generation flags among `flags` stay as given."""
    import_plugins(flags)
    system = find_system(name)
    start = system.dialogue if metric in ("dialogue", READER) else {}
    hub = open_hub(run, name, [*as_arguments(start), *flags], tuned=False)
    options, given = hub.options(), {flag.split("=")[0] for flag in flags}
    given |= {flag_name(weight) for weight in start if weight not in GRIDS}
    given |= set(map(flag_name, hub.generator.translated))
    # A lattice's --beam has become its --search-beam, and printing is no part of a system.
    given -= {"--print-score-parts", *["--beam"] * (hub.kind != "beam")}
    fixed = {
        field.name: getattr(options, field.name)
        for field in fields(DecodingOptions)
        if flag_name(field.name) in given
        and field.name in hub.changeable - {*PATH_FLAGS, *WORDING_FLAGS}
    }
    backward_model = hub.generator.decoder.ensemble.settle(options).backward_model
    if system.counted and backward_model:
        fixed["backward_model"] = backward_model
    names = [*system.tunable, *start] + ["order_weight"] * bool(options.source_orders)
    # Neighbouring lines are of one conversation, and so of one topic.
    pick = partial(pick_lines, count=lines, spread=metric == READER and not options.source_orders)
    sources = pick(run.sources("valid"))
    turns, references = (pick(run.lines("valid", lang)) for lang in run.langs)
    scoring = ScoringOptions(run.tokenizer(tokenizer))
    scorer, more = Scorer(references, scoring, turns if metric == READER else None), None
    if metric == READER:
        if backward_model == COUNTS and (options.mmi_lambda or options.token_mmi_weight):
            names.append("echo_discount")
        fluency = Fluency(find_judge(run, hub), sources, pick(run.targets("valid")))
        more = partial(_reader_scores, fluency, scorer.score(references)["echo_rate"])
    tuned = tune_weights(Trials(hub, sources), scorer, metric, names, fixed, system.grids, more)
    of_beam = {x: value for x, value in hub.generator.stock_flags.items() if x in BEAM_FLAGS}
    return replace(tuned, flags=tuned.flags | (of_beam if hub.kind == "beam" else {}))


def pick_lines(lines: list[Any], count: int, spread: bool) -> list[Any]:
    if not spread or count >= len(lines):
        return lines[:count]
    return [lines[place * len(lines) // count] for place in range(count)]


def _reader_scores(fluency: Fluency, human_echo: float, replies: Replies) -> dict[str, float]:
    return {"fluency": fluency(replies), "human_echo_rate": human_echo}
