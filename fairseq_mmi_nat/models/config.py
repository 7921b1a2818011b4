"""Model flags, and the table of architectures. The defaults are the paper's sizes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model_architecture

from fairseq_mmi_nat.common.flags import flag, flag_name
from fairseq_mmi_nat.errors import UserError

FROM_DATA = -1  # a graph's size that training is to choose
DIRECTIONS = ("both", "forward", "backward")
SIZE_FIELDS = ("embed_dim", "ffn_dim", "attention_heads", "encoder_layers", "decoder_layers")
SIZES: dict[str, dict[str, Any]] = {
    "base": dict(zip(SIZE_FIELDS, (512, 2048, 8, 6, 6), strict=True), dropout=0.1),
    "small": dict(zip(SIZE_FIELDS, (256, 1024, 4, 3, 3), strict=True), dropout=0.1),
    "tiny": dict(
        zip(SIZE_FIELDS, (128, 512, 4, 2, 2), strict=True),
        dropout=0.1,
        backward_layers=1,
        max_positions=256,
    ),
}
ARCHITECTURES: dict[str, dict[str, Any]] = {}
"""The row of `SIZES` for each name that `register_sizes` has registered."""


def _sized(name: str, default: Any, text: str) -> Any:
    """A flag that `SIZES` sets, so that its help is true of every architecture."""
    rows = {size: row[name] for size, row in SIZES.items() if row.get(name, default) != default}
    cases = "".join(f"; {value} at {size} size" for size, value in rows.items())
    return flag(default, f"{text} (default: {default}{cases})")


@dataclass
class PairConfig(FairseqDataclass):
    """The flags that every pair of a forward and a backward model has.

    It is flat on purpose: subclasses of fairseq's nested TransformerConfig lose their flags.
    """

    embed_dim: int = _sized("embed_dim", 1024, "model width")
    ffn_dim: int = _sized("ffn_dim", 4096, "inner width of the feed-forward layers")
    attention_heads: int = _sized("attention_heads", 16, "attention heads")
    encoder_layers: int = _sized("encoder_layers", 6, "encoder layers")
    decoder_layers: int = _sized("decoder_layers", 6, "decoder layers")
    dropout: float = _sized("dropout", 0.2, "dropout")
    max_positions: int = _sized(
        "max_positions", 1024, "longest sentence in tokens, </s> included; longer are cut"
    )
    scheduled_sampling: float = flag(
        0.0,
        "differentiable scheduled sampling: the share of positions that AR grows to feeding its "
        "own predictions, or that NAT starts at feeding gold tokens into Eq. 9",
    )
    scheduled_sampling_updates: int = flag(10000, "updates over which that share moves")

    def check(self) -> None:
        if self.embed_dim % self.attention_heads or self.embed_dim % 2:
            raise UserError("--embed-dim must be even and a multiple of --attention-heads")
        for name in ("scheduled_sampling", "glancing", "mask_predict"):
            if not 0 <= getattr(self, name, 0) <= 1:
                raise UserError(f"{flag_name(name)} is a share: give a value from 0 to 1")

    def sampling_progress(self, updates: int) -> float:
        return min(1.0, updates / max(1, self.scheduled_sampling_updates))


@dataclass
class NatConfig(PairConfig):
    relative_clip: int = flag(4, "distance at which relative positions are clipped; 0 is none")
    vocab_attention_layers: str = flag(
        "all", "decoder layers followed by Eq. 9: all, none, or numbers from 1 such as 2,4"
    )
    absolute_length: bool = flag(
        False, "predict the target's length itself, not its difference from the source's"
    )
    backward_models: str = flag(
        "transformer,lexical",
        "registered backward models to train, with commas; 'lexical' leaves the backward "
        "transformer out, 'none' trains the forward model alone",
    )
    backward_layers: int = _sized(
        "backward_layers",
        0,
        "encoder and decoder layers of the backward transformer; 0 is as the forward model",
    )
    backward_positions: int = flag(
        1, "target positions that the backward transformer trains on per pair; 0 is all"
    )
    lexical_rank: int = flag(128, "rank of the lexical backward model's table")
    glancing: float = flag(
        0.0, "glancing training: gold tokens revealed per token that a first pass got wrong"
    )
    mask_predict: float = flag(
        0.0, "share of sentences trained with a uniformly drawn part of the target revealed"
    )
    frozen_forward: Optional[str] = flag(
        None, "NAT checkpoint whose forward model is kept as it is, while backward models train"
    )


@dataclass
class DagConfig(NatConfig):
    vertices_per_token: int = flag(
        FROM_DATA,
        "vertices for each source token; with 0, as for dialogue, none is fed a copy of it; -1 is "
        "2, or more if the training targets need it and --extra-vertices is -1",
    )
    extra_vertices: int = flag(
        FROM_DATA,
        "vertices beside those; a target needs its length + 2 in all; -1 is 4, or 48 with "
        "--vertices-per-token 0, or more if the training targets need it",
    )
    vocab_attention_layers: str = flag(
        "none", "decoder layers followed by Eq. 9: all, none, or numbers from 1 such as 2,4"
    )
    backward_models: str = flag(
        "lexical", "registered backward models to train, with commas, or 'none'"
    )
    glancing: float = flag(
        0.5, "glancing training: gold tokens revealed per token that a first pass got wrong"
    )
    glancing_updates: int = flag(10000, "updates over which that falls to a fifth")
    pretrained_encoder: Optional[str] = flag(
        None, "name or folder of a BERT-like Hugging Face model, which reads the source first"
    )
    fine_tune_encoder: bool = flag(False, "train that encoder too, which is several times slower")
    contrastive_pairs: int = flag(
        0,
        "random pairs that the contrastive backward model learns from beside each batch; "
        "0 is 256, or 32 with --fine-tune-encoder",
    )

    def check(self) -> None:
        super().check()
        if self.fine_tune_encoder and not self.pretrained_encoder:
            raise UserError("--fine-tune-encoder needs a pretrained encoder: name one")
        if self.contrastive_pairs < 0 or self.contrastive_pairs == 1:
            raise UserError("--contrastive-pairs needs rivals for each pair: give 2 or more")
        for name in ("absolute_length", "mask_predict", "scheduled_sampling"):
            if getattr(self, name):
                raise UserError(f"{flag_name(name)} does not apply to a graph: drop the flag")
        if min(self.vertices_per_token, self.extra_vertices) < 0 or self.graph_size(1) < 3:
            raise UserError(
                "--vertices-per-token and --extra-vertices must be 0 or more, and add up to 3"
            )

    def graph_size(self, source_length: Any) -> Any:
        return self.vertices_per_token * source_length + self.extra_vertices

    def fits(self, source_length: Any, target_length: Any) -> Any:
        """Whether the graph has a path for the target: vertex 0 emits nothing, and one </s>."""
        return target_length + 2 <= self.graph_size(source_length)

    def with_usual_sizes(self) -> "DagConfig":
        return self._with_sizes(2, 4 if self.vertices_per_token else 48)

    def with_sizes_of(self, other: "DagConfig") -> "DagConfig":
        return self._with_sizes(other.vertices_per_token, other.extra_vertices)

    def _with_sizes(self, per_token: int, extra: int) -> "DagConfig":
        """Fill in the sizes that no flag gave."""
        sizes: dict[str, Any] = {"vertices_per_token": per_token, "extra_vertices": extra}
        return replace(self, **{x: sizes[x] for x in sizes if getattr(self, x) == FROM_DATA})

    def glancing_rate(self, updates: int) -> float:
        return self.glancing * (1 - 0.8 * min(1.0, updates / max(1, self.glancing_updates)))


@dataclass
class ArConfig(PairConfig):
    direction: str = flag("both", "what to train", DIRECTIONS)
    sampling_sharpness: float = flag(
        2.0, "alpha in softmax(alpha * logits), the soft prediction that scheduled sampling feeds"
    )

    def check(self) -> None:
        super().check()
        if self.direction not in DIRECTIONS:
            raise UserError(f"--direction {self.direction}: give one of {', '.join(DIRECTIONS)}")


def _set_absent(values: dict[str, Any], args: Any) -> None:
    """fairseq calls this on the parsed flags, and again on the DictConfig made from them."""
    for name, value in values.items():
        if not hasattr(args, name):
            setattr(args, name, value)


def register_sizes(model: str) -> None:
    for size, values in SIZES.items():
        ARCHITECTURES[name := f"{model}_{size}"] = values
        register_model_architecture(model, name)(partial(_set_absent, values))
