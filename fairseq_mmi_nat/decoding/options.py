"""The generation flags."""

import math
import os
from dataclasses import Field, dataclass, fields
from numbers import Real
from typing import Any, Optional, get_args

import numpy as np

from fairseq_mmi_nat.common.flags import flag, flag_name
from fairseq_mmi_nat.common.search_modes import BLOCKING, METHODS, PAYING_ONCE, REPEATS
from fairseq_mmi_nat.common.writing import checked_text
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.errors import UserError

COUNTS = "counts"
"""The name of the counted table, which is a file of the run and no part of a checkpoint."""
MAX_HYPOTHESES = 1000
CPU_MEMORY_BUDGET = 512  # megabytes
PATH_FLAGS = ("ngram_lm", "backward_path", "lexical_path", "source_orders", "counts_path")
LENGTH_LIMITS = ("min_len", "max_len_a", "max_len_b")
PHRASE_FLAGS = ("ban_words", "require_words")
WORDING_FLAGS = (*PHRASE_FLAGS, "prefix")
"""They hold users' text, which is kept out of fairseq's config: that would interpret it."""
SAMPLING_FLAGS = ("sampling", "temperature", "sampling_topk", "sampling_topp")
APPLICATION_FLAGS = (*WORDING_FLAGS, "varied", "min_specificity")
RANGES: dict[str, tuple[float, float]] = {
    "mmi_lambda": (0, 1),
    "rerank_lambda": (0, 1),
    "echo_discount": (0, 1),
    "length_weight": (0, 1000),
    "proposal_weight": (0, 1000),
    "ngram_weight": (0, 1000),
    "length_beam": (1, 128),
    "length_shift": (-20, 20),
    "candidates_per_length": (1, MAX_HYPOTHESES),
    "global_candidates": (0, MAX_HYPOTHESES),
    "top_tokens": (0, 2**20),
    "search_beam": (1, 100_000),
    "refine_passes": (1, 100),
    "memory_budget": (1, 2**20),
    "beam": (1, MAX_HYPOTHESES),
    "nbest": (1, MAX_HYPOTHESES),
    "lenpen": (-10, 10),
}


@dataclass
class GenerationFlags:
    """The flags that the task adds to fairseq-generate."""

    mmi_lambda: Optional[float] = flag(
        None, "weight of the backward term in Eq. 7 (default: 0.5 with a backward model, else 0)"
    )
    backward_model: Optional[str] = flag(
        None, "one of the NAT checkpoint's backward models, or counts (default: its first)"
    )
    length_beam: int = flag(3, "how many of the likeliest lengths are decoded")
    length_shift: int = flag(0, "tokens added to every predicted length")
    length_reward: float = flag(0.0, "added to the forward term per token, to compare lengths")
    top_tokens: int = flag(
        16,
        "tokens kept per position or vertex, and all that a backward transformer sees; 0 is all",
    )
    ngram_lm: Optional[str] = flag(None, "ARPA language model for the lattice search")
    ngram_weight: float = flag(0.5, "weight of that model, beside the forward model's 1")
    ngram_search: str = flag("cube-pruning", "how the language model enters the search", METHODS)
    search_beam: int = flag(16, "items kept per position in that search")
    repeats: str = flag(
        "allow",
        "pay a token's backward gain once, block a token after itself, both, or plain Eq. 7",
        REPEATS,
    )
    refine_passes: int = flag(1, "mask-predict passes; 1 is no refinement")
    candidates_per_length: int = flag(4, "NPD: the k best of each length go to the reranker")
    global_candidates: int = flag(0, "NPD: rerank the best this many of all lengths instead")
    rerank_lambda: Optional[float] = flag(
        None, "weight of the backward term in Eq. 3 (default: 0.5 with a backward model, else 0)"
    )
    rerank_sums: bool = flag(
        False, "rerank by sums, as Eq. 3 is written, instead of per-token means; ignores --lenpen"
    )
    backward_path: Optional[str] = flag(
        None, "stock transformer checkpoints, trained from target to source, for Eq. 3"
    )
    critic_weight: float = flag(0.0, "AR search: weight of the critic given in --path")
    token_mmi_weight: float = flag(0.0, "AR search: weight of each token's backward gain")
    lexical_path: Optional[str] = flag(None, "NAT checkpoint whose lexical model gives that gain")
    source_orders: Optional[str] = flag(
        None, "side file of `mmi-nat reorder apply`, with the n best orders of each source"
    )
    order_weight: float = flag(0.1, "weight of an order's log-probability")
    memory_budget: Optional[int] = flag(
        None,
        "megabytes of working memory that decoding is chunked to "
        f"(default: {CPU_MEMORY_BUDGET} on a CPU; a quarter of a GPU's memory, up to 8192)",
    )
    print_score_parts: bool = flag(
        False, "fairseq-generate prints each score's parts, in nats, on an I- line"
    )
    counts_path: Optional[str] = flag(
        None, "the table of `mmi-nat counts` (default: counts.npz beside the data's folder)"
    )
    echo_discount: float = flag(
        0.0, "share of its counted gain that a token loses for standing in the source"
    )
    length_weight: float = flag(0.0, "graph: weight of log p(length | x), to compare lengths")
    proposal_weight: float = flag(0.0, "NPD: weight of the lattice search's own score in Eq. 3")
    # `DecodingOptions` turns these two into tuples of phrases.
    ban_words: Optional[str] = flag(
        None, "file of words and phrases, one a line, that no reply holds"
    )
    require_words: Optional[str] = flag(
        None, "words and phrases, with commas between them, that every reply holds"
    )
    prefix: Optional[str] = flag(None, "the text with which every reply begins")
    varied: bool = flag(False, "make the --nbest replies say different things")
    min_specificity: Optional[float] = flag(
        None, "give no reply that tells less about its input, in nats for each token of that"
    )


@dataclass
class DecodingOptions(GenerationFlags):
    """Those flags, and the ones of fairseq's own that decoding reads."""

    beam: int = 5
    nbest: int = 1
    lenpen: float = 1.0
    diversity_rate: float = -1.0
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int = 200
    match_source_len: bool = False
    sampling: bool = False
    temperature: float = 1.0
    sampling_topk: int = -1
    sampling_topp: float = -1.0

    def __post_init__(self) -> None:
        for declared in fields(self):
            setattr(self, declared.name, _checked(declared, getattr(self, declared.name)))

    @property
    def eq7_lambda(self) -> float:
        return self.mmi_lambda or 0.0

    @property
    def eq3_lambda(self) -> float:
        return self.rerank_lambda or 0.0

    @property
    def backward_choice(self) -> tuple[object, ...]:
        """All that decides the per-token backward scores."""
        return self.backward_model, self.counts_path, self.echo_discount

    @property
    def pays_once(self) -> bool:
        return self.repeats in PAYING_ONCE

    @property
    def blocks_repeats(self) -> bool:
        return self.repeats in BLOCKING

    @property
    def budget(self) -> int:
        """In bytes. `Decoder` fills in the default of another device than the CPU."""
        return (self.memory_budget or CPU_MEMORY_BUDGET) * 2**20


def value_type(declared: Field[Any]) -> Any:
    """A field's type without its `Optional`."""
    return next(iter(get_args(declared.type)), declared.type)


def _checked(declared: Field[Any], value: Any) -> Any:
    """Python callers may give anything. A number of another type is converted."""
    kind = value_type(declared)
    name, allowed = flag_name(declared.name), declared.metadata.get("allowed")
    if value is None and (declared.default is None or kind is bool):
        return value
    if declared.name in PHRASE_FLAGS:
        return as_phrases(declared.name, value)
    if declared.name == "prefix":
        return checked_text(value, f"{name} ")
    if kind is str:
        if allowed and not (isinstance(value, str) and value in allowed):
            raise UserError(f"{name} {value}: give one of {', '.join(allowed)}")
        if not isinstance(value, str | os.PathLike):
            raise UserError(f"{name} {value!r}: give a string")
        return value
    number = value
    if type(value) not in (int, float, bool) and np.ndim(value) == 0 and hasattr(value, "item"):
        number = value.item()  # of NumPy or torch
    if not isinstance(number, Real):
        raise UserError(f"{name} {value!r}: give {'True or False' if kind is bool else 'a number'}")
    low, high = RANGES.get(declared.name, (-1e6, 1e6))
    if not low <= number <= high:  # type: ignore[operator]
        raise UserError(f"{name} {value}: give a value from {low} to {high}")
    if kind is int and number != math.floor(number):
        raise UserError(f"{name} {value}: give a whole number")
    return math.floor(number) if kind is int else number
