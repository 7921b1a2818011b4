"""`DecodingOptions`: every generation flag, with its range and the systems that take it.

Flags travel as dictionaries that hold only what someone has set. `checked_flags` validates each
value where it enters, and `resolve.py` makes the options of one system out of them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Optional, get_args

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.search_modes import BLOCKING, METHODS, PAYING_ONCE, REPEATS
from fairseq_mmi_nat.common.writing import checked_text
from fairseq_mmi_nat.decoding.confidence import Calibration
from fairseq_mmi_nat.decoding.fairseq_flags import (
    MAX_HYPOTHESES,
    FairseqGenerationFlags,
    LoadingFlags,
)
from fairseq_mmi_nat.decoding.flag_spec import FlagSpec, option, refused, warned
from fairseq_mmi_nat.decoding.phrase_lists import as_phrases
from fairseq_mmi_nat.decoding.reply_list import as_replies
from fairseq_mmi_nat.errors import UserError, warn_once

Flags = dict[str, Any]
"""Values by the names of `DecodingOptions`' fields. Of two names for one thing, the later wins."""

COUNTS = "counts"
"""The backward model that is IBM model 1. Its table is a file of the run, not in a checkpoint."""
CONTRASTIVE = "contrastive"
"""The backward model that scores whole replies, and so reranks what a search has found."""
CPU_MEMORY_BUDGET = 512  # megabytes
WIDEST_SEARCH = 100_000  # hypotheses of one length
CONSTRAINT_FLAGS = ("ban_words", "require_words", "prefix")
MACHINE_FLAGS = (
    *("cpu", "cpu_autocast", "fp16", "threads", "user_dir"),
    *("batch_size", "max_tokens", "memory_budget"),
)
"""These say how to run a system, and not what it should write."""

_SHARE = (0, 1)
_WEIGHT = (0, 1000)
_NO_LATTICE = warned("beam search has no lattice, so it is left out")
_NEEDS_NAT = refused("it acts on a NAT model, so add a NAT checkpoint to --path or drop the flag")
_NEEDS_BEAM = refused("it acts on beam search, so take the NAT checkpoint out of --path")
_NO_AR = refused("it holds no AR model, so decode from the run")
_USE_RUN = refused("decode from the run")
_USE_REWARD = refused("use --length-reward")


@dataclass
class GenerationFlags:
    """The flags that the task adds to fairseq-generate."""

    mmi_lambda: Optional[float] = option(
        None,
        "weight of the backward term in Eq. 7 (default: 0.5 with a backward model, else 0)",
        limits=_SHARE,
        beam=refused("add a NAT checkpoint to --path, or use --rerank-lambda"),
    )
    backward_model: Optional[str] = option(
        None, "one of the NAT checkpoint's backward models, or counts (default: its first)"
    )
    counts_path: Optional[str] = option(
        None,
        "the table of `mmi-nat counts` (default: counts.npz beside the data's folder)",
        is_path=True,
    )
    counts_score: str = option(
        "tokens",
        "graph: what --backward-model counts scores; tokens is Eq. 7's sum, and sentence is IBM "
        "model 1 itself, which explains each source token once",
        choices=("tokens", "sentence"),
        chain=refused("a chain sums over its tokens: drop the flag"),
        beam=_NO_LATTICE,
    )
    echo_discount: float = option(
        0.0, "share of its IBM model 1 gain that a token of the source loses", limits=_SHARE
    )

    length_beam: int = option(
        3,
        "how many of the likeliest lengths are decoded",
        limits=(1, 128),
        graph=refused("a graph holds every length: use --min-len and --max-len-b"),
        beam=_NO_LATTICE,
    )
    length_shift: int = option(
        0,
        "tokens added to every predicted length",
        limits=(-20, 20),
        graph=_USE_REWARD,
        beam=_NO_LATTICE,
    )
    length_reward: float = option(
        0.0, "added to the forward term per token, to compare lengths", ranking=True
    )
    length_weight: float = option(
        0.0,
        "graph: weight of log p(length | x), to compare lengths",
        limits=_WEIGHT,
        chain=_USE_REWARD,
        beam=_USE_REWARD,
        ranking=True,
    )

    top_tokens: int = option(
        16,
        "tokens kept per position or vertex, and all that a backward transformer sees; 0 is all",
        limits=(0, 2**20),
        beam=_NO_LATTICE,
    )
    ngram_lm: Optional[str] = option(
        None, "ARPA language model for the lattice search", beam=_NEEDS_NAT, is_path=True
    )
    ngram_weight: float = option(
        0.5, "weight of that model, beside the forward model's 1", limits=_WEIGHT, beam=_NO_LATTICE
    )
    ngram_search: str = option(
        "cube-pruning",
        "how the language model enters the search",
        choices=METHODS,
        graph=refused("a graph has one search: use --search-beam"),
        beam=_NO_LATTICE,
    )
    search_beam: int = option(
        16, "items kept per position in that search", limits=(1, WIDEST_SEARCH), beam=_NO_LATTICE
    )
    search_threshold: float = option(
        0.0,
        "graph: nats by which a token or a hypothesis may trail the best; 0 prunes nothing, and "
        "nor does a call for a list, for samples, or with constraints or a least length",
        limits=_WEIGHT,
        chain=refused("a chain's search is bounded by --search-beam alone: drop the flag"),
        beam=_NO_LATTICE,
    )
    repeats: str = option(
        "allow",
        "pay a token's backward gain once, block a token after itself, both, or plain Eq. 7",
        choices=REPEATS,
        beam=_NO_LATTICE,
    )
    refine_passes: int = option(
        1,
        "mask-predict passes; 1 is no refinement",
        limits=(1, 100),
        graph=refused("a graph is decoded in one pass: drop the flag"),
        beam=_NEEDS_NAT,
    )

    candidates_per_length: int = option(
        4,
        "NPD: the k best of each length go to the reranker",
        limits=(1, MAX_HYPOTHESES),
        graph=refused("use --global-candidates"),
        beam=_NO_LATTICE,
        packed=_NO_AR,
    )
    global_candidates: int = option(
        0,
        "NPD: rerank the best this many of all lengths instead",
        limits=(0, MAX_HYPOTHESES),
        beam=_NO_LATTICE,
    )
    proposal_weight: float = option(
        0.0,
        "NPD: weight of the lattice search's own score in Eq. 3",
        limits=_WEIGHT,
        beam=refused("drop the flag"),
        packed=_NO_AR,
        ranking=True,
    )
    rerank_lambda: Optional[float] = option(
        None,
        "weight of the backward term in Eq. 3 (default: 0.5 with a backward model, else 0)",
        limits=_SHARE,
        packed=_NO_AR,
        ranking=True,
    )
    rerank_sums: bool = option(
        False,
        "rerank by sums, as Eq. 3 is written, instead of per-token means; ignores --lenpen",
        packed=_NO_AR,
    )
    backward_path: Optional[str] = option(
        None,
        "stock transformer checkpoints, trained from target to source, for Eq. 3",
        packed=_NO_AR,
        at_load=True,
        is_path=True,
    )

    critic_weight: float = option(
        0.0, "AR search: weight of the critic given in --path", lattice=_NEEDS_BEAM, packed=_NO_AR
    )
    token_mmi_weight: float = option(
        0.0, "AR search: weight of each token's backward gain", lattice=_NEEDS_BEAM, packed=_NO_AR
    )
    lexical_path: Optional[str] = option(
        None,
        "NAT checkpoint whose lexical model gives that gain",
        packed=_NO_AR,
        at_load=True,
        is_path=True,
    )

    source_orders: Optional[str] = option(
        None,
        "side file of `mmi-nat reorder apply`, with the n best orders of each source",
        packed=_USE_RUN,
        is_path=True,
    )
    order_weight: float = option(
        0.1, "weight of an order's log-probability", packed=_USE_RUN, ranking=True
    )

    # fairseq's parser reads the first two as strings. Once checked, they are tuples of phrases.
    ban_words: Optional[str] = option(
        None, "file of words and phrases, one a line, that no reply holds", convert=as_phrases
    )
    require_words: Optional[str] = option(
        None,
        "words and phrases, with commas between them, that every reply holds",
        convert=as_phrases,
    )
    prefix: Optional[str] = option(
        None,
        "the text with which every reply begins",
        convert=lambda _, text: checked_text(text, "--prefix "),
    )
    replies: Optional[str] = option(  # once checked, a `ReplyList`
        None,
        "file of whole replies, one a line, to choose from; none generates freely",
        convert=as_replies,
    )
    reply_beam: Optional[int] = option(
        None,
        "how many of those replies are scored exactly; 0 is all (default: 48 with a contrastive "
        "backward model, else 1000)",
        limits=(0, 2**31),
        needs="replies",
    )
    invented_facts: Optional[str] = option(
        None,
        "what becomes of a number, time, day or address that free generation writes and the "
        "conversation lacks (default: blank for dialogue, else keep)",
        choices=("blank", "keep"),
        ranking=True,
    )
    verbatim: bool = option(
        False,
        "give the model each line as it stands, as fairseq's commands always do: with its own "
        "capitals and typography, not split into sentences, and with nothing protected",
        ranking=True,
    )
    varied: bool = option(False, "make the --nbest replies say different things")
    min_specificity: Optional[float] = option(
        None, "give no reply that tells less about its input, in nats for each token of that"
    )
    min_confidence: Optional[float] = option(
        None, "give no reply that is less likely to be the one that is sent", limits=_SHARE
    )
    calibration: Optional[str] = option(
        None,
        "what `mmi-nat tune` fitted to give replies their confidence",
        convert=lambda _, text: str(Calibration.parse(str(text))),
        ranking=True,
    )

    memory_budget: Optional[int] = option(
        None,
        "megabytes of working memory that decoding is chunked to "
        f"(default: {CPU_MEMORY_BUDGET} on a CPU; a quarter of a GPU's memory, up to 8192)",
        limits=(1, 2**20),
    )
    print_score_parts: bool = option(
        False, "fairseq-generate prints each score's parts, in nats, on an I- line"
    )


@dataclass
class DecodingOptions(GenerationFlags, FairseqGenerationFlags, LoadingFlags):
    """The value of every flag for one call. `resolve_options` makes it."""

    @property
    def eq7_lambda(self) -> float:
        return self.mmi_lambda or 0.0

    @property
    def eq3_lambda(self) -> float:
        return self.rerank_lambda or 0.0

    @property
    def scores_sentences(self) -> bool:
        """Whether a graph's gain is IBM model 1's of the whole text, and no sum over tokens."""
        is_asked = self.counts_score == "sentence" and self.backward_model == COUNTS
        return is_asked and self.eq7_lambda > 0

    @property
    def threshold(self) -> float:
        return float(self.search_threshold or math.inf)

    @property
    def pays_once(self) -> bool:
        return self.repeats in PAYING_ONCE

    @property
    def blocks_repeats(self) -> bool:
        return self.repeats in BLOCKING

    @property
    def calibrated(self) -> Calibration | None:
        """The calibration, if it was fitted with this backward model."""
        fitted = Calibration.parse(self.calibration) if self.calibration else None
        return fitted if fitted and fitted.backward_model == (self.backward_model or "") else None

    def length_limit(self, source_length: int, longest: int) -> int:
        """The most tokens of a reply to this source, if the models write at most `longest`."""
        if self.match_source_len:
            return min(source_length, longest)
        if self.max_len_b is None:
            return longest
        return max(1, min(int(self.max_len_a * source_length + self.max_len_b), longest))

    def shortest_within(self, limit: int) -> int:
        """The fewest tokens of a reply that may have at most `limit`."""
        if self.match_source_len:
            return limit
        if self.min_len > limit:
            warn_once(f"--min-len {self.min_len} is cut to {limit}, the most that a line allows")
        return max(1, min(self.min_len, limit))

    @property
    def backward_key(self) -> tuple[object, ...]:
        """Every value that decides the per-token backward scores."""
        return self.backward_model, self.counts_path, self.echo_discount

    @property
    def search_key(self) -> tuple[object, ...]:
        """Every value that could change which candidates a search finds."""
        return tuple(value for name, value in vars(self).items() if not SPECS[name].ranking)


SPECS: dict[str, FlagSpec] = {
    field.name: replace(
        field.metadata["spec"],
        name=field.name,
        kind=next(iter(get_args(field.type)), field.type),  # without its Optional
    )
    for field in fields(DecodingOptions)
}
SPELLINGS = {name: spec for spec in SPECS.values() for name in (spec.name, *spec.spellings)}


def checked_flags(*layers: Mapping[str, Any]) -> Flags:
    """Validate each value, and merge the layers so that later ones win. None is as if not given."""
    flags: Flags = {}
    for layer in layers:
        for name, value in layer.items():
            if name not in SPELLINGS:
                raise UserError(f"{flag_name(name)} is no generation flag: check its spelling")
            if value is not None:
                spec = SPELLINGS[name]
                flags.pop(spec.name, None)  # so that it moves to the end
                flags[spec.name] = spec.checked(value)
    return flags
