"""Every generation flag of fairseq's, and what each kind of system does with it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.options import LENGTH_LIMITS
from fairseq_mmi_nat.errors import UserError, warn_once


class Unserved(NamedTuple):
    remedy: str
    refused: bool = False
    """Otherwise only a warning, since commands that earlier releases accepted must still run."""

    def report(self, models: str, name: str) -> None:
        message = f"{models} cannot serve {flag_name(name)}: {self.remedy}"
        if self.refused:
            raise UserError(message)
        warn_once(message)


class Row(NamedTuple):
    """A kind's cell is None where it honours the flag."""

    default: Any
    graph: Unserved | None = None
    chain: Unserved | None = None
    beam: Unserved | None = None


def _nowhere(default: Any, remedy: str, refused: bool = False) -> Row:
    return Row(default, *[Unserved(remedy, refused)] * 3)


def _beam_only(default: Any, remedy: str = "use --system ar", refused: bool = False) -> Row:
    return Row(default, *[Unserved(remedy, refused)] * 2)


_NO_UNKNOWNS = "no system writes <unk>, so drop the flag"
_ONE_PASS = Unserved("--refine-passes is for a fixed-length NAT model")
_NO_LATTICE = Unserved("beam search has no lattice: add a NAT checkpoint to --path")

TABLE = {
    "beam": Row(5),
    "nbest": Row(1),
    "min_len": Row(1),
    "max_len_a": Row(0),
    "max_len_b": Row(200),
    "match_source_len": Row(False),
    "lenpen": Row(1),
    "unnormalized": Row(False),
    "score_reference": Row(False),
    "print_step": Row(False),
    "sacrebleu": Row(False),
    "retain_dropout": Row(False),
    "no_seed_provided": Row(False),
    "no_beamable_mm": Row(False),
    "print_alignment": Row(None),
    "prefix_size": Row(0),
    "constraints": Row(None),
    "sampling": Row(False),
    "temperature": Row(1),
    "sampling_topk": Row(-1),
    "sampling_topp": Row(-1),
    "iter_decode_with_external_reranker": Row(False, beam=_NO_LATTICE),
    "iter_decode_with_beam": Row(
        1,
        graph=Unserved("a graph holds every length, and --length-beam is for a chain"),
        beam=Unserved("use --beam, since --length-beam is for a fixed-length NAT model"),
    ),
    "iter_decode_max_iter": Row(10, graph=_ONE_PASS, beam=_ONE_PASS),
    "iter_decode_force_max_iter": Row(False, graph=_ONE_PASS, beam=_ONE_PASS),
    "no_repeat_ngram_size": _beam_only(0, "use --repeats block", True),
    "lm_path": _beam_only(None, "use --ngram-lm", True),
    "lm_weight": _beam_only(0, "use --ngram-weight"),
    "diversity_rate": _beam_only(-1, "use --varied, or --system ar-mmi-diverse", True),
    "diverse_beam_groups": _beam_only(-1, "use --varied, or --system ar-mmi", True),
    "diverse_beam_strength": _beam_only(0.5, "use --varied, or --system ar-mmi"),
    "retain_dropout_modules": _beam_only(None, "give --retain-dropout alone"),
    "retain_iter_history": _nowhere(False, "decode once for each --refine-passes", True),
    "iter_decode_eos_penalty": _nowhere(0, "use --length-reward"),
    "decoding_format": _nowhere(None, "use --length-beam and --refine-passes"),
    "unkpen": _nowhere(0, _NO_UNKNOWNS),
    "replace_unk": _nowhere(None, _NO_UNKNOWNS),
    "eos_token": _nowhere(None, "every reply ends in </s>, so drop the flag"),
    "no_early_stop": _nowhere(False, "fairseq has retired it, so use a wider --beam"),
    "beam_mt": _nowhere(0, "no model here has two decoders, so use --beam"),
    "lenpen_mt": _nowhere(1, "no model here has two decoders, so use --lenpen"),
    "max_len_a_mt": _nowhere(0, "no model here has two decoders, so use --max-len-a"),
    "max_len_b_mt": _nowhere(200, "no model here has two decoders, so use --max-len-b"),
}
# These have nothing to read or nowhere to print where plain text goes in and comes out.
NOT_FOR_TEXT = {
    "score_reference": Unserved("use fairseq-generate, or rerank() in Python", True),
    "print_alignment": Unserved("use fairseq-generate or fairseq-interactive", True),
    "prefix_size": Unserved("it reads the references, so use --prefix or fairseq-generate"),
    "constraints": Unserved(
        "use --require-words, or give them after tabs to mmi-nat decode or fairseq-interactive"
    ),
    "sacrebleu": Unserved("use `mmi-nat evaluate`"),
}
# A flag that does nothing without another.
NEEDS = {
    "lm_weight": "lm_path",
    "lm_path": "lm_weight",
    "diverse_beam_strength": "diverse_beam_groups",
    "retain_dropout_modules": "retain_dropout",
}
# What only fairseq's beam search reads, and `tune` stores beside the weights that it was used for.
BEAM_FLAGS = ("no_repeat_ngram_size", "diverse_beam_groups", "diverse_beam_strength")
# Ours by another name. Of two that are both given, the later wins.
SYNONYMS = {
    "beam": "search_beam",
    "iter_decode_with_beam": "length_beam",
    "iter_decode_max_iter": "refine_passes",
}
# For these it matters whether they were typed, even with the default, and in which order.
WATCHED = (*SYNONYMS, *SYNONYMS.values(), "max_len_b")
SEARCHES = ("sampling", "diverse_beam_groups", "diversity_rate")


def chosen(values: Mapping[str, Any], typed: Collection[str] = ()) -> dict[str, Any]:
    """The flags that differ from their defaults, or that were typed all the same."""
    found = {name: values[name] for name in TABLE if name in values}
    if not (found.get("diversity_rate") or 0) > 0:  # 0 turns it off too
        found.pop("diversity_rate", None)
    return {name: x for name, x in found.items() if x != TABLE[name].default or name in typed}


def cell(name: str, value: Any, kind: str) -> Unserved | None:
    if (name, value, kind) == ("iter_decode_max_iter", 0, "graph"):  # which asks for one pass
        return None
    return getattr(TABLE[name], kind)


def check(flags: Mapping[str, Any], kind: str, models: str = "these checkpoints") -> None:
    """`flags` are the chosen ones."""
    for name in flags:
        if unserved := cell(name, flags[name], kind):
            unserved.report(models, name)
        elif name in NEEDS and NEEDS[name] not in flags:
            warn_once(f"{flag_name(name)} does nothing without {flag_name(NEEDS[name])}")
    if flags.get("match_source_len") and flags.keys() & LENGTH_LIMITS:
        warn_once("--match-source-len overrides --min-len, --max-len-a and --max-len-b")
    if kind != "beam":
        return
    if "score_reference" in flags and flags.keys() & {"lm_path", "temperature"}:
        warn_once(
            "--score-reference gives the models' own scores, without --lm-path or --temperature"
        )
    if "lm_path" in flags and flags.keys() & {"diverse_beam_groups", "diversity_rate"}:
        warn_once(
            "in a diverse search --lm-path only chooses candidates, and is not in their scores"
        )
    for name in ("sampling_topk", "sampling_topp"):
        if name in flags and "sampling" not in flags:
            raise UserError(f"{flag_name(name)} needs --sampling")
    if len(searches := [flag_name(name) for name in SEARCHES if name in flags]) > 1:
        raise UserError(f"{' and '.join(searches)} each choose the beam: give one of them")


def as_ours(
    flags: Mapping[str, Any], kind: str, refines: bool, reranks: bool, typed: Sequence[str] = ()
) -> dict[str, Any]:
    """The fields of `DecodingOptions` that the chosen flags stand for, beside their namesakes."""
    ours: dict[str, Any] = {}
    if flags.get("unnormalized"):
        ours |= {"lenpen": 0.0} | ({"rerank_sums": True} if reranks else {})
    if flags.get("print_step") or flags.get("score_reference"):
        ours["print_score_parts"] = True
    if not reranks and "iter_decode_with_external_reranker" in flags:
        warn_once("--iter-decode-with-external-reranker needs an AR checkpoint in --path")
    if not reranks and "print_alignment" in flags:
        raise UserError("--print-alignment reads an AR model's attention: add one to --path")
    if kind != "beam" and "beam" in flags:
        ours |= {"search_beam": flags["beam"], "beam": TABLE["beam"].default}
    if kind == "chain":
        ours |= _of_a_chain(flags, refines)
    place = {name: index for index, name in enumerate(typed)}
    for theirs, own in SYNONYMS.items():
        if place.get(own, -1) > place.get(theirs, len(typed)):
            ours.pop(own, None)
    return ours


def _of_a_chain(flags: Mapping[str, Any], refines: bool) -> dict[str, Any]:
    ours: dict[str, Any] = {}
    if flags.get("max_len_b") == TABLE["max_len_b"].default and not flags.get("max_len_a"):
        ours["max_len_a"] = 1e-6  # adds no token, but a chain has no limit under the defaults
    if "iter_decode_with_beam" in flags:
        ours["length_beam"] = flags["iter_decode_with_beam"]
    usual = TABLE["iter_decode_max_iter"].default if "iter_decode_force_max_iter" in flags else None
    if (more := flags.get("iter_decode_max_iter", usual)) and not refines:
        remedy = "like --refine-passes, it needs a model trained with --mask-predict, or a CMLM"
        Unserved(remedy).report("a model that has not learned to refine", "iter_decode_max_iter")
    elif more is not None:
        ours["refine_passes"] = more + 1  # fairseq counts the passes after the first
    return ours
