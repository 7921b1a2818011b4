"""From the flags that were given to the options of one system, refusing what it cannot do."""

from dataclasses import dataclass
from typing import Any

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.fairseq_flags import DEFAULT_MAX_LEN_B
from fairseq_mmi_nat.decoding.flag_spec import Unserved, refused, warned
from fairseq_mmi_nat.decoding.options import (
    CONSTRAINT_FLAGS,
    CONTRASTIVE,
    COUNTS,
    SPECS,
    DecodingOptions,
    Flags,
)
from fairseq_mmi_nat.errors import UserError, warn_once

DEFAULT_LAMBDA = 0.5
THRESHOLDS = ("min_specificity", "min_confidence")
_CANNOT_REFINE = "like --refine-passes, it needs a model trained with --mask-predict, or a CMLM"


@dataclass(frozen=True)
class Capabilities:
    """What a back end's models can do. Flags are checked against this and nothing else."""

    kind: str  # "graph", "chain" or "beam"
    longest: int  # the most tokens that the models read or write, without </s>
    packed: bool = False
    backward_models: tuple[str, ...] = ()  # the trained ones; the first is the default
    has_table: bool = False  # whether the run has IBM model 1's table beside them
    refines: bool = False  # whether a chain has learned to use revealed tokens
    ar_forward: bool = False
    ar_backward: bool = False
    critic: bool = False

    @property
    def name(self) -> str:
        return "this packed model" if self.packed else "this system"


def served_flags(flags: Flags, can: Capabilities, plain_text: bool = False) -> Flags:
    """Return those of the checked flags that act on this system, under our names for them.

    The others are refused, or left out with a warning. `plain_text` says that text goes in and
    comes out, as it does everywhere but in fairseq's own commands.
    """
    served: Flags = {}
    for name, value in flags.items():
        if unserved := _objection(name, value, can, plain_text):
            unserved.report(can.name, name)
        elif can.kind == "beam" or not (ours := SPECS[name].stands_for):
            served[name] = value
        elif name != "iter_decode_max_iter":
            served[ours] = value
        else:
            served[ours] = value + 1  # fairseq counts the passes after the first
    if served.pop("iter_decode_force_max_iter", False) and "iter_decode_max_iter" not in flags:
        served["refine_passes"] = SPECS["iter_decode_max_iter"].default + 1
    if served.pop("unnormalized", False):
        served |= {"lenpen": 0.0} | ({"rerank_sums": True} if can.ar_forward else {})
    if served.pop("print_step", False) or served.get("score_reference"):
        served["print_score_parts"] = True
    return served


def _objection(name: str, value: Any, can: Capabilities, plain_text: bool) -> Unserved | None:
    spec = SPECS[name]
    if (name, value) == ("iter_decode_max_iter", 0):  # one pass, which any lattice can do
        return spec.beam if can.kind == "beam" else None
    if not (spec.is_on(value) or spec.stands_for):
        return None
    is_refinement = name in ("iter_decode_max_iter", "iter_decode_force_max_iter")
    if is_refinement and can.kind == "chain" and not can.refines:
        return warned(_CANNOT_REFINE)
    unserved = getattr(spec, can.kind) or (spec.plain_text if plain_text else None)
    if can.packed:  # it is deployed, where nobody reads warnings
        return spec.packed or (unserved and refused(unserved.remedy))
    return unserved


def resolve_options(flags: Flags, can: Capabilities) -> DecodingOptions:
    """Fill in the defaults that depend on the models, and refuse served flags that conflict."""
    options = DecodingOptions(**flags)
    switched_on = {name for name, value in flags.items() if SPECS[name].is_on(value)}
    _resolve_backward_model(options, can)
    if options.backward_model == CONTRASTIVE and "lenpen" not in flags:
        options.lenpen = 0.0  # its PMI is of the whole reply, so the other terms are sums too
    _resolve_lengths(options, can, switched_on)
    _check_reply_set(options)
    _check_choosing(options, can)
    _check_reranking(options, can, switched_on)
    if can.kind == "beam":
        _check_beam_search(options, can, switched_on)
    else:
        _check_lattice_search(options, can)
    for name in switched_on:
        if (needed := SPECS[name].needs) and needed not in switched_on:
            warn_once(f"{flag_name(name)} does nothing without {flag_name(needed)}")
    return options


def _resolve_backward_model(options: DecodingOptions, can: Capabilities) -> None:
    """Choose the per-token backward model, and set both λ by which backward models there are."""
    name = options.backward_model or (COUNTS if options.counts_path else None)
    name = name or next(iter(can.backward_models), None)
    is_needed = options.mmi_lambda or options.token_mmi_weight
    if not name and can.has_table and (is_needed or options.echo_discount or can.kind == "graph"):
        name = COUNTS
    available = [*can.backward_models, *[COUNTS] * bool(can.has_table or options.counts_path)]
    if name != COUNTS and options.counts_path:
        raise UserError("--counts-path needs --backward-model counts")
    if (name or is_needed) and name not in available:
        raise UserError(_lack_of_backward_model(name, available, can))
    if name != COUNTS and options.echo_discount:  # no refusal, since tuning may have stored it
        warn_once("--echo-discount acts only on --backward-model counts, and is left out")
    if name != COUNTS and options.counts_score == "sentence":
        warn_once("--counts-score acts only on --backward-model counts, and is left out")
    options.backward_model = name
    if options.mmi_lambda is None:
        options.mmi_lambda = DEFAULT_LAMBDA if name and can.kind != "beam" else 0.0
    if options.rerank_lambda is None:
        options.rerank_lambda = DEFAULT_LAMBDA if can.ar_backward else 0.0


def _lack_of_backward_model(name: str | None, available: list[str], can: Capabilities) -> str:
    remedies = [f"use {other}" for other in available] or ["give its weight as 0"]
    if name in (None, COUNTS):
        remedies.append("run `mmi-nat counts`")
    if name != COUNTS and can.kind == "beam":
        remedies.append("give a NAT checkpoint with a lexical model as --lexical-path")
    elif name != COUNTS:
        remedies.append("train one with --backward-models")
    lacking = f"backward model {name!r}" if name else "backward model"
    repack = ", and pack the run again" if can.packed else ""
    return f"{can.name} has no {lacking}: {', or '.join(remedies)}{repack}"


def _resolve_lengths(options: DecodingOptions, can: Capabilities, switched_on: set[str]) -> None:
    if options.match_source_len and switched_on & {"min_len", "max_len_a", "max_len_b"}:
        warn_once("--match-source-len overrides --min-len, --max-len-a and --max-len-b")
    # A chain predicts its length and cannot run on, so it needs no limit unless one is asked for.
    if options.max_len_b is None and (can.kind != "chain" or options.max_len_a):
        options.max_len_b = DEFAULT_MAX_LEN_B
    shortest = max(options.min_len, 1)
    if options.max_len_b is not None and options.max_len_a <= 0 and options.max_len_b < shortest:
        raise UserError(
            f"--max-len-b {options.max_len_b} allows no reply of {shortest} tokens: "
            "raise it, or lower --min-len"
        )


def _check_reply_set(options: DecodingOptions) -> None:
    if options.min_confidence and not options.calibrated:
        raise UserError(
            "--min-confidence needs the calibration that `mmi-nat tune` fits to a dialogue run and "
            "its backward model: tune the run, before you pack it"
        )
    for name in ("prefix_size", "source_orders", "no_repeat_ngram_size") if options.replies else ():
        if getattr(options, name):
            raise UserError(f"{flag_name(name)} steers a free search: drop it, or --replies")


def _check_choosing(options: DecodingOptions, can: Capabilities) -> None:
    """Check the flags that choose among replies: sampling, specificity and constraints."""
    has_backward = options.backward_model or can.has_table or can.ar_backward
    if options.min_specificity is not None and not has_backward:
        raise UserError(
            "--min-specificity needs a backward model: run `mmi-nat counts` on the run, "
            "before you pack it"
        )
    if not options.temperature > 0:
        raise UserError("--temperature must be above 0: for the likeliest tokens give --beam 1")
    if options.sampling and options.sampling_topp > 1:
        warn_once("--sampling-topp is a share of 1, so this value keeps every token")
    if options.prefix and options.prefix_size:
        raise UserError("--prefix and --prefix-size both give the opening: drop one of them")
    if not options.source_orders:
        return
    if options.nbest > 1:
        raise UserError("--source-orders gives one output per line: drop --nbest")
    for name in (*CONSTRAINT_FLAGS, "prefix_size", "constraints", *THRESHOLDS):
        if name != "ban_words" and getattr(options, name) not in (SPECS[name].default, "", ()):
            raise UserError(
                f"--source-orders decodes clauses apart, and so cannot serve {flag_name(name)}: "
                "drop one of them"
            )


def _check_reranking(options: DecodingOptions, can: Capabilities, switched_on: set[str]) -> None:
    if options.rerank_lambda and not can.ar_backward:
        raise UserError(
            "--rerank-lambda needs an AR backward model: add an mmi_ar checkpoint to --path or a "
            "stock one to --backward-path, or give 0"
        )
    if can.ar_forward:
        return
    if options.proposal_weight:
        raise UserError("--proposal-weight acts on reranking: add an AR checkpoint to --path")
    if options.print_alignment:
        raise UserError("--print-alignment reads an AR model's attention: add one to --path")
    if "iter_decode_with_external_reranker" in switched_on:
        warn_once("--iter-decode-with-external-reranker needs an AR checkpoint in --path")


def _check_lattice_search(options: DecodingOptions, can: Capabilities) -> None:
    if options.temperature != 1 and not options.sampling:
        raise UserError("in a lattice --temperature acts only on --sampling: give both")
    if options.refine_passes > 1 and not can.refines:
        raise UserError(
            "--refine-passes needs a model that has seen target tokens: train it with "
            "--mask-predict, or drop the flag"
        )
    if options.search_threshold and (can.ar_forward or options.backward_model == CONTRASTIVE):
        warn_once("--search-threshold is left out, since reranking needs a whole list")
    if can.packed and options.ngram_lm == "":
        raise UserError("a packed model always has an LM: give --ngram-weight 0 to leave it out")


def _check_beam_search(options: DecodingOptions, can: Capabilities, switched_on: set[str]) -> None:
    if options.critic_weight and not can.critic:
        raise UserError("--critic-weight needs a critic: add an mmi_critic checkpoint to --path")
    if not options.sampling and (cuts := switched_on & {"sampling_topk", "sampling_topp"}):
        raise UserError(f"{flag_name(min(cuts))} needs --sampling")
    searches = switched_on & {"sampling", "diverse_beam_groups", "diversity_rate"}
    if options.critic_weight and "diversity_rate" in searches:
        searches.add("critic_weight")
    named = " and ".join(map(flag_name, sorted(searches)))
    if len(searches) > 1:
        raise UserError(f"{named} each choose the beam: give one of them")
    if options.critic_weight and searches:
        warn_once(f"the critic chooses the beam: for {named}, use --system ar-mmi")
    if options.lm_path and searches - {"sampling"}:
        warn_once(
            "in a diverse search --lm-path only chooses candidates, and is not in their scores"
        )
    if options.score_reference and switched_on & {"lm_path", "temperature"}:
        warn_once(
            "--score-reference gives the models' own scores, without --lm-path or --temperature"
        )
