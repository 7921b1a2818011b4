"""Tuning a system's weights on the valid set, by coordinate ascent over their grids."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tokenizers import AUTO
from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.options import (
    CONSTRAINT_FLAGS,
    CONTRASTIVE,
    COUNTS,
    SPECS,
    SPELLINGS,
    DecodingOptions,
    Flags,
    checked_flags,
)
from fairseq_mmi_nat.decoding.reply_list import FREELY, ReplyList
from fairseq_mmi_nat.decoding.resolve import served_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import Scorer, ScoringOptions
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run.defaults import HITS
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import import_plugins, open_run
from fairseq_mmi_nat.run.steps import choosing
from fairseq_mmi_nat.run.steps.calibration import calibrate
from fairseq_mmi_nat.run.steps.fluency import Fluency, find_judge
from fairseq_mmi_nat.run.steps.mining import mine_replies
from fairseq_mmi_nat.run.steps.objectives import OBJECTIVES, READER
from fairseq_mmi_nat.run.systems import GRIDS, find_system, is_contrastive

logger = logging.getLogger(__name__)

DIALOGUE_METRICS = ("dialogue", READER, HITS)
MOST_MINED = 5000  # replies, of a set that is mined only for tuning


class Trials:
    """Decodes the same sources under many weights, running each network once where it can."""

    def __init__(self, model: Model, sources: Sequence[Tokens], **flags: Any) -> None:
        self.decoder = model.decoder
        self.flags = flags  # of every trial
        self.size = len(sources)
        self.batches = list(self.decoder.batches(sources, self.decoder.options))
        for batch in self.batches:
            batch.memo = {}

    def tokens(self, **flags: Any) -> list[tuple[int, ...]]:
        """The best reply to each source."""
        options = self.decoder.options_with(self.flags | flags)
        best: list[tuple[int, ...]] = [()] * self.size
        for batch in self.batches:
            nbest = self.decoder.search(batch, options, texts_only=True)
            for row, group in zip(batch.rows, nbest, strict=True):
                best[row] = group[0].tokens
        return best


ROUNDS = 3
PATIENCE = 2  # grid steps without a gain, after which a direction is given up
NARROWER = {"search_threshold": (4.0, 5.0, 6.0, 7.0, 9.0), "search_beam": (4, 6, 8)}
USUAL_PRUNING = {"search_threshold": 5.0}
NEGLIGIBLE = 0.0025  # of a score, which is about 0.1 BLEU
# These belong to one use of a system, so they are not stored with its weights. Nor are paths.
NOT_STORED = (
    *CONSTRAINT_FLAGS,
    "replies",
    "seed",
    "print_score_parts",
    "lm_weight",
    "memory_budget",
)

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
            if SPECS[name].ranking:
                best = climb(best, name, attempt, len(grids[name]), grids)
            else:
                best = climb(best, name, attempt_at_best_length, PATIENCE, grids)
        if best is before:
            break
    return best


def narrowed(weights: Flags, score: float, measure: Callable[[Flags], float], beam: int) -> Trial:
    """The narrowest threshold, and then the narrowest beam, that keep the `weights`' `score`."""
    best = (score, weights)
    for name, values in NARROWER.items():
        for value in (x for x in values if name != "search_beam" or x < beam):
            trial = best[1] | {name: value}
            if (found := measure(trial)) >= score - NEGLIGIBLE * abs(score):
                best = (found, trial)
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
    narrows: bool = False,
) -> Tuned:
    """Move the weights in `names` but for those in `fixed`, which are kept with the result.

    If it `narrows`, it also chooses the search's threshold and beam.
    """
    options = trials.decoder.options
    start = {name: getattr(options, name) for name in names if name not in fixed}
    history = []
    with progress(None, "tuning", "trials") as bar:

        def measure(weights: Flags) -> float:
            replies = trials.tokens(**fixed, **weights)
            scores = scorer.score(list(map(trials.decoder.vocabulary.text, replies)))
            history.append(
                OBJECTIVES[metric](scores | (more_scores(replies) if more_scores else {}))
            )
            bar.update()
            return history[-1]

        if narrows and fixed.keys().isdisjoint(NARROWER):
            # Weights that were fitted to a full search would lose by chance under any threshold.
            measure(start)  # the untuned score
            pruned, weights = ascend(start, lambda x: measure(x | USUAL_PRUNING), grids)
            full = measure(weights)
            weights = weights | USUAL_PRUNING if pruned >= full else weights
            score, weights = narrowed(weights, max(pruned, full), measure, options.search_beam)
        else:
            score, weights = ascend(start, measure, grids)
    return Tuned({**fixed, **weights}, metric, trials.size, history[0], score)


def tune(
    run: Run, name: str, flags: Flags, metric: str, lines: int, tokenizer: str = AUTO
) -> Tuned:
    """Tune a system's weights. The generation `flags` stay as given, and are stored with them.

    For dialogue, the confidence of replies is then calibrated at those weights.
    """
    import_plugins(flags.get("user_dir"))
    system = find_system(name)
    threshold = {x: flags[x] for x in flags if x == "min_confidence"}  # needs the calibration first
    flags = {x: flags[x] for x in flags if x not in threshold}
    calibrates = metric in DIALOGUE_METRICS and not flags.get("source_orders")
    if threshold and not calibrates:
        raise UserError("--min-confidence is for dialogue: drop it, or give --metric reader")
    start: Flags
    if is_contrastive(run, system, flags):
        tunable = tuple(weight for weight in system.tunable if weight != "length_weight")
        start, grids = {}, GRIDS | choosing.GRIDS
    else:
        tunable, grids = system.tunable, system.grids
        start = system.dialogue if metric in DIALOGUE_METRICS else {}
    hub = open_run(run, name, {x: start[x] for x in start if x not in flags} | flags, tuned=False)
    options = hub.options()
    fixed: Flags = {weight: value for weight, value in start.items() if weight not in GRIDS}
    fixed |= _stored_flags(hub, flags)
    if system.counted and options.backward_model:
        fixed["backward_model"] = options.backward_model
    if system.graph and system.counted and options.backward_model == COUNTS:
        # Stored with the weights that fit it, so a run that was tuned without it keeps its replies.
        fixed["counts_score"] = flags.get("counts_score", "sentence")
    names = [*dict.fromkeys([*tunable, *start])] + ["order_weight"] * bool(options.source_orders)
    # Neighbouring lines are of one conversation, and so of one topic.
    valid = ValidLines.of(run, lines, spread=metric in (READER, HITS) and not options.source_orders)
    listed = _with_reply_set(run, hub, valid) if metric == HITS else None
    if listed:
        tuned = _tune_for_hits(hub, listed, valid, [x for x in names if x not in fixed], fixed)
    else:
        metric = READER if metric == HITS else metric
        scoring = ScoringOptions(run.tokenizer(tokenizer))
        scorer = Scorer(valid.references, scoring, valid.turns if metric == READER else None)
        more = None
        if metric == READER:
            has_gains = options.mmi_lambda or options.token_mmi_weight
            names += ["echo_discount"] if options.backward_model == COUNTS and has_gains else []
            fluency = Fluency(find_judge(run, hub), valid.sources, valid.targets)
            more = partial(_reader_scores, fluency, scorer.score(valid.references)["echo_rate"])
        # Without a contrastive model, each trial would score a thousand replies a line afresh.
        freely = {} if options.backward_model == CONTRASTIVE else {"replies": FREELY}
        trials = Trials(hub, valid.sources, **freely)
        # Dialogue is asked for lists, and a reranker needs one. Those take the whole beam.
        narrows = system.graph and not (system.ar or metric in DIALOGUE_METRICS)
        narrows &= not any(getattr(options, x) for x in CONSTRAINT_FLAGS)  # no trial would prune
        tuned = tune_weights(trials, scorer, metric, names, fixed, grids, more, narrows)
    if not calibrates:
        return tuned
    sets = dict.fromkeys([ReplyList(), ReplyList((listed or options).replies or ())])
    settings = [hub.options(**tuned.flags, replies=replies) for replies in sets]
    calibration = calibrate(hub.decoder, settings, valid.sources, valid.references)
    return replace(tuned, flags=tuned.flags | {"calibration": str(calibration)} | threshold)


class ValidLines(NamedTuple):
    """The pairs that tuning decodes, as token ids and as text."""

    sources: list[list[int]]
    targets: list[list[int]]
    turns: list[str]
    references: list[str]

    @classmethod
    def of(cls, run: Run, count: int, spread: bool) -> "ValidLines":
        texts = (run.lines("valid", lang) for lang in run.langs)
        sides: tuple[list[Any], ...] = (run.sources("valid"), run.targets("valid"), *texts)
        return cls(*(pick_lines(side, count, spread) for side in sides))


def _stored_flags(hub: Model, flags: Flags) -> Flags:
    """Those of the given flags that are kept with the weights."""
    flags = checked_flags({x: flags[x] for x in flags if x in SPELLINGS})
    return {
        flag: value
        for flag, value in served_flags(flags, hub.decoder.capabilities, plain_text=True).items()
        if not (SPECS[flag].is_path or SPECS[flag].at_load or flag in NOT_STORED)
    }


def _with_reply_set(run: Run, hub: Model, valid: ValidLines) -> DecodingOptions | None:
    """The options with the given or the mined reply set, if hits in that can guide the tuning."""
    options = hub.options()
    if options.backward_model != CONTRASTIVE or hub.decoder.capabilities.ar_forward:
        logger.info(f"only a graph's contrastive model is tuned for {HITS}, so {READER} serves")
        return None
    replies = mine_replies(run, most=MOST_MINED) if options.replies is None else options.replies
    if not choosing.covers(replies, valid.references):
        logger.info(f"few of the valid replies stand in a reply set, so the metric is {READER}")
        return None
    return hub.options(replies=replies)


def _tune_for_hits(
    hub: Model, options: DecodingOptions, valid: ValidLines, names: list[str], fixed: Flags
) -> Tuned:
    measure = choosing.reciprocal_rank(hub.decoder, options, valid.sources, valid.references)
    weights = choosing.best_weights(names, measure)
    return Tuned(fixed | weights, HITS, len(valid.sources), measure({}), measure(weights))


def pick_lines(lines: list[Any], count: int, spread: bool) -> list[Any]:
    if not spread or count >= len(lines):
        return lines[:count]
    return [lines[place * len(lines) // count] for place in range(count)]


def _reader_scores(fluency: Fluency, human_echo: float, replies: Replies) -> dict[str, float]:
    return {"fluency": fluency(replies), "human_echo_rate": human_echo}
