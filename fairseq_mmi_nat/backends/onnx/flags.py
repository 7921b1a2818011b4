"""The generation flags of a packed model: reading them, and refusing those it cannot serve."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NoReturn

from fairseq_mmi_nat.backends.onnx.pack import About
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding import settle, stock_flags
from fairseq_mmi_nat.decoding.options import COUNTS, DecodingOptions, value_type
from fairseq_mmi_nat.errors import UserError

NEEDS_A_RUN = dict.fromkeys(
    (
        *("backward_path", "lexical_path", "critic_weight", "token_mmi_weight", "diversity_rate"),
        *("rerank_sums", "proposal_weight", "candidates_per_length"),
    ),
    "it holds no AR model, so decode from the run",
) | dict.fromkeys(("source_orders", "order_weight"), "decode from the run")
# Those of fairseq's flags that are served by setting others of ours.
STOCK_FLAGS = {
    "unnormalized": bool,
    "print_step": bool,
    "iter_decode_with_beam": int,
    "iter_decode_max_iter": int,
    "iter_decode_force_max_iter": bool,
}


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The generation flags among `arguments`, by field name."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"{message}; a packed model takes the flags that docs/decoding.md lists")

    parser = ArgumentParser(add_help=False, allow_abbrev=False, argument_default=SUPPRESS)
    parser.error = refuse  # type: ignore[method-assign]
    kinds = {field.name: value_type(field) for field in fields(DecodingOptions)}
    for name, kind in (kinds | STOCK_FLAGS).items():
        reading: dict[str, Any] = {"action": "store_true"} if kind is bool else {"type": kind}
        parser.add_argument(flag_name(name), **reading)
    parser.add_argument("--seed", type=int)
    # A packed model runs on the CPU and a line at a time, which is within whatever these ask.
    parser.add_argument("--cpu", action="store_true", dest="met")
    parser.add_argument("--batch-size", "--max-sentences", "--max-tokens", type=int, dest="met")
    for name in stock_flags.TABLE.keys() - kinds.keys() - STOCK_FLAGS.keys():
        parser.add_argument(flag_name(name), nargs="?")
    given = vars(parser.parse_args(arguments))
    given.pop("met", None)
    return given


def as_options(about: About, given: dict[str, Any]) -> dict[str, Any]:
    """What `parse` found, as fields of `DecodingOptions`."""
    own = {name: x for name, x in given.items() if name in DecodingOptions.__dataclass_fields__}
    for name in sorted(given.keys() - own.keys()):
        unserved = stock_flags.cell(name, given[name], about.kind)
        if name in ("prefix_size", "constraints"):
            unserved = stock_flags.NOT_FOR_TEXT[name]
        if unserved or name not in STOCK_FLAGS:
            remedy = unserved.remedy if unserved else "use fairseq-generate on the run"
            stock_flags.Unserved(remedy, refused=True).report("this packed model", name)
    return own | stock_flags.as_ours(given, about.kind, about.refines, False, [*given])


def settled(about: About, options: DecodingOptions) -> DecodingOptions:
    remedies = NEEDS_A_RUN | settle.FOREIGN_FLAGS[about.kind]
    if options.rerank_lambda:
        remedies["rerank_lambda"] = NEEDS_A_RUN["backward_path"]
    settle.refuse_flags(options, remedies, "this packed model")
    settle.check_lattice(about.kind, about.refines, options)
    if options.ngram_lm == "":
        raise UserError("a packed model always has an LM: give --ngram-weight 0 to leave it out")
    own = about.flags["backward_model"]
    name = options.backward_model or (COUNTS if options.counts_path else own)
    if options.counts_path and name != COUNTS:
        raise UserError("--counts-path needs --backward-model counts")
    if name != own and not options.counts_path:
        raise UserError(
            f"this packed model has no backward model {name!r}: "
            f"{f'use {own}, or ' if own else ''}pack the run again with that flag"
        )
    if name is None and options.mmi_lambda:
        raise UserError(
            "this packed model has no backward model: give --mmi-lambda 0, or pack dag-mmi"
        )
    settle.check_choice(options, name is not None)
    settle.check_echo_discount(options, name == COUNTS)
    return replace(
        options,
        backward_model=name,
        mmi_lambda=settle.default_lambda(options.mmi_lambda, name is not None),
        search_beam=settle.search_beam(about.kind, options),
    )
