"""Which flags a set of checkpoints can serve, and the defaults that depend on it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.lengths import is_unlimited
from fairseq_mmi_nat.decoding.options import COUNTS, DecodingOptions
from fairseq_mmi_nat.errors import UserError, warn_once

if TYPE_CHECKING:
    from fairseq_mmi_nat.backends.torch.ensemble import Ensemble

DEFAULT_LAMBDA = 0.5
DEFAULTS = DecodingOptions()

# For each kind of proposer, the flags of other kinds, with what to use in their place.
FOREIGN_FLAGS = {
    "graph": {
        "length_beam": "a graph holds every length: use --min-len and --max-len-b",
        "length_shift": "use --length-reward",
        "ngram_search": "a graph has one search: use --search-beam",
        "refine_passes": "a graph is decoded in one pass: drop the flag",
        "candidates_per_length": "use --global-candidates",
    },
    "chain": {"length_weight": "use --length-reward"},
    "beam": {"length_weight": "use --length-reward", "proposal_weight": "drop the flag"},
}
LATTICE_FLAGS = (
    *("length_beam", "length_shift", "top_tokens", "ngram_weight", "ngram_search", "search_beam"),
    *("repeats", "candidates_per_length", "global_candidates"),
)


def settle(ensemble: "Ensemble", options: DecodingOptions) -> DecodingOptions:
    refuse_flags(options, FOREIGN_FLAGS[ensemble.kind], "these checkpoints")
    if ensemble.kind == "beam":
        _check_beam_search(ensemble, options)
    else:
        _check_lattice_search(ensemble, options)
    _check_reranking(ensemble, options)
    name, counts_path = _backward_model(ensemble, options)
    check_choice(options, bool(name or ensemble.counts_path or ensemble.ar.backward))
    has_eq7 = name is not None and ensemble.kind != "beam"
    return replace(
        options,
        search_beam=search_beam(ensemble.kind, options),
        backward_model=name,
        counts_path=counts_path,
        mmi_lambda=default_lambda(options.mmi_lambda, has_eq7),
        rerank_lambda=default_lambda(options.rerank_lambda, bool(ensemble.ar.backward)),
    )


def refuse_flags(options: DecodingOptions, remedies: dict[str, str], models: str) -> None:
    for name, remedy in remedies.items():
        if getattr(options, name) != getattr(DEFAULTS, name):
            raise UserError(f"{models} cannot serve {flag_name(name)}: {remedy}")


def search_beam(kind: str, options: DecodingOptions) -> int:
    takes_beam = kind == "graph" and options.beam != DEFAULTS.beam
    return options.beam if takes_beam else options.search_beam


def check_echo_discount(options: DecodingOptions, counted: bool) -> None:
    if not counted and options.echo_discount:  # no refusal, since tuning may have stored it
        warn_once("--echo-discount acts only on --backward-model counts, and is left out")


def check_choice(options: DecodingOptions, has_backward: bool) -> None:
    """The flags that choose among replies."""
    if options.min_specificity is not None and not has_backward:
        raise UserError(
            "--min-specificity needs a backward model: run `mmi-nat counts` on the run, "
            "before you pack it"
        )
    if not options.temperature > 0:
        raise UserError("--temperature must be above 0: for the likeliest tokens give --beam 1")
    for name in ("sampling_topk", "sampling_topp"):
        if getattr(options, name) > 0 and not options.sampling:
            warn_once(f"{flag_name(name)} does nothing without --sampling")
    if options.sampling and options.sampling_topp > 1:
        warn_once("--sampling-topp is a share of 1, so this value keeps every token")


def default_lambda(given: float | None, available: bool) -> float:
    return given if given is not None else DEFAULT_LAMBDA * available


def _check_beam_search(ensemble: "Ensemble", options: DecodingOptions) -> None:
    _check_lengths("beam", options)
    for name in LATTICE_FLAGS:
        if getattr(options, name) != getattr(DEFAULTS, name):
            warn_once(f"{flag_name(name)} acts on a lattice, and beam search leaves it out")
    if options.mmi_lambda:
        raise UserError(
            "--mmi-lambda is the NAT model's weight and --path has none: "
            "add a NAT checkpoint, or use --rerank-lambda"
        )
    if options.backward_model == "lexical" and not ensemble.lexical:
        raise UserError("--backward-model lexical needs a NAT checkpoint as --lexical-path")
    guides = (None, COUNTS, *ensemble.backward_names)
    if options.ngram_lm or options.refine_passes > 1 or options.backward_model not in guides:
        raise UserError(
            "--ngram-lm, --refine-passes and --backward-model act on a NAT model: add one to "
            "--path, or drop them"
        )
    if options.critic_weight and not ensemble.critics:
        raise UserError("--critic-weight needs a critic: add an mmi_critic checkpoint to --path")
    if options.critic_weight and options.diversity_rate > 0:
        raise UserError(
            "--critic-weight and --diversity-rate both choose the beam: give one of them"
        )


def _check_lattice_search(ensemble: "Ensemble", options: DecodingOptions) -> None:
    if options.critic_weight or options.token_mmi_weight or options.diversity_rate > 0:
        raise UserError(
            "--critic-weight, --token-mmi-weight and --diversity-rate act on beam search: take "
            "the NAT checkpoint out of --path, or drop them"
        )
    check_lattice(ensemble.kind, ensemble.refines, options)


def check_lattice(kind: str, refines: bool, options: DecodingOptions) -> None:
    if options.temperature != 1 and not options.sampling:
        raise UserError("in a lattice --temperature acts only on --sampling: give both")
    if options.refine_passes > 1 and not refines:
        raise UserError(
            "--refine-passes needs a model that has seen target tokens: train it with "
            "--mask-predict, or drop the flag"
        )
    _check_lengths(kind, options)


def _check_lengths(kind: str, options: DecodingOptions) -> None:
    shortest = max(options.min_len, 1)
    if options.max_len_a <= 0 and options.max_len_b < shortest and not is_unlimited(kind, options):
        raise UserError(
            f"--max-len-b {options.max_len_b} allows no reply of {shortest} tokens: "
            "raise it, or lower --min-len"
        )


def _check_reranking(ensemble: "Ensemble", options: DecodingOptions) -> None:
    if options.rerank_lambda and not ensemble.ar.backward:
        raise UserError(
            "--rerank-lambda needs an AR backward model: add an mmi_ar checkpoint to --path or a "
            "stock one to --backward-path, or give 0"
        )
    if options.proposal_weight and not ensemble.ar.forward:
        raise UserError("--proposal-weight acts on reranking: add an AR checkpoint to --path")
    if options.source_orders and options.nbest > 1:
        raise UserError("--source-orders gives one output per line: drop --nbest")
    if options.source_orders:
        whole = dict.fromkeys(("prefix", "require_words", "min_specificity"), "drop one of them")
        refuse_flags(options, whole, "--source-orders decodes clauses apart, and so")


def _backward_model(
    ensemble: "Ensemble", options: DecodingOptions
) -> tuple[str | None, str | None]:
    """The name of the per-token backward model, and the table's file if it is the counted one."""
    trained, table = ensemble.backward_names, options.counts_path or ensemble.counts_path
    name = options.backward_model or (COUNTS if options.counts_path else next(iter(trained), None))
    wanted = options.mmi_lambda or options.token_mmi_weight or options.echo_discount
    if name is None and table and (wanted or ensemble.graphs):
        name = COUNTS
    counted = name == COUNTS and name not in trained
    if counted and not table:
        raise UserError(
            "--backward-model counts needs its table: run `mmi-nat counts`, or give --counts-path"
        )
    if not counted and options.counts_path:
        raise UserError("--counts-path needs --backward-model counts")
    check_echo_discount(options, counted)
    if name is None and options.mmi_lambda:
        raise UserError(
            "the NAT checkpoint has no backward model: give --mmi-lambda 0, "
            "run `mmi-nat counts`, or train one with --frozen-forward"
        )
    if name is None and options.token_mmi_weight:
        raise UserError(
            "--token-mmi-weight needs a lexical backward model: give a NAT checkpoint as "
            "--lexical-path, or run `mmi-nat counts`"
        )
    if name not in (None, COUNTS, *trained):
        raise UserError(
            f"the NAT checkpoint has no backward model {name!r}: choose from "
            f"{[*trained, COUNTS]}, or train it with --backward-models"
        )
    return name, table if counted else None
