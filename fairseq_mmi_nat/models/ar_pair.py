"""`--arch mmi_ar`: two of fairseq's own transformers, p(y|x) and p(x|y), on one embedding."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from fairseq.data import Dictionary
from fairseq.models import register_model
from fairseq.models.nat import FairseqNATModel
from fairseq.models.transformer import TransformerModel, TransformerModelBase, base_architecture
from torch import nn

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models import teacher_forcing
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.models.config import ArConfig, register_sizes
from fairseq_mmi_nat.models.layers import expected_embedding, token_embedding
from fairseq_mmi_nat.models.loss import LossTerm, padded_loss
from fairseq_mmi_nat.tensors import Sentences


def stock_arguments(cfg: ArConfig) -> Namespace:
    """The flags of `--arch transformer` that give one direction of the pair."""
    args = Namespace(
        arch="transformer",
        dropout=cfg.dropout,
        share_all_embeddings=True,
        share_decoder_input_output_embed=True,
        max_source_positions=cfg.max_positions,
        max_target_positions=cfg.max_positions,
    )
    for side, layers in (("encoder", cfg.encoder_layers), ("decoder", cfg.decoder_layers)):
        vars(args).update(
            {
                f"{side}_embed_dim": cfg.embed_dim,
                f"{side}_ffn_embed_dim": cfg.ffn_dim,
                f"{side}_attention_heads": cfg.attention_heads,
                f"{side}_layers": layers,
                f"{side}_normalize_before": True,
            }
        )
    base_architecture(args)
    return args


def build_direction(
    cfg: ArConfig, dictionary: Dictionary, embedding: nn.Embedding
) -> TransformerModel:
    args = stock_arguments(cfg)
    encoder = TransformerModel.build_encoder(args, dictionary, embedding)
    decoder = TransformerModel.build_decoder(args, dictionary, embedding)
    return TransformerModel(args, encoder, decoder)


@register_model("mmi_ar", dataclass=ArConfig)
class ArPair(StampedModel):
    config_type = ArConfig

    def __init__(self, cfg: ArConfig, dictionary: Dictionary) -> None:
        cfg.check()
        super().__init__(cfg, dictionary)
        embedding = token_embedding(len(dictionary), cfg.embed_dim)
        self.forward_model, self.backward_model = (
            build_direction(cfg, dictionary, embedding) if cfg.direction in ("both", side) else None
            for side in ("forward", "backward")
        )

    def forward(
        self, source: Sentences, target: Sentences, smoothing: float = 0.0
    ) -> dict[str, LossTerm]:
        terms = {}
        if self.forward_model is not None:
            terms["forward_loss"] = self._loss(self.forward_model, source, target, smoothing)
        if self.backward_model is not None:
            terms["backward_loss"] = self._loss(self.backward_model, target, source, smoothing)
        return terms

    def _loss(
        self, model: TransformerModel, given: Sentences, wanted: Sentences, smoothing: float
    ) -> LossTerm:
        decoder, ended = model.decoder, wanted.with_eos()
        encoded = teacher_forcing.encode(model, given)
        inputs = teacher_forcing.decoder_inputs(ended)
        table, embedded = decoder.embed_tokens.weight, decoder.embed_tokens(inputs)
        positions = decoder.embed_positions(inputs)
        hidden = teacher_forcing.future_mask(inputs.size(1), inputs.device)
        states = teacher_forcing.run_decoder(decoder, embedded, positions, hidden, encoded)
        mask = ended.mask
        if self.training and self.cfg.scheduled_sampling:
            # Goyal et al. 2017: a second pass reads soft predictions, and gradients flow back.
            share = self.cfg.scheduled_sampling * self.cfg.sampling_progress(self.updates)
            drawn = (torch.rand(mask.shape, device=mask.device) < share) & mask
            # Worth a GPU's wait: most positions are spared two products with the vocabulary.
            rows, steps = drawn[:, 1:].nonzero(as_tuple=True)
            soft = expected_embedding(self.cfg.sampling_sharpness * states[rows, steps], table)
            embedded = embedded.index_put((rows, steps + 1), soft.to(embedded.dtype))
            states = teacher_forcing.run_decoder(decoder, embedded, positions, hidden, encoded)
        return padded_loss(states, table, ended.tokens, smoothing, mask)


register_sizes("mmi_ar")


@dataclass(frozen=True)
class ArDirections:
    """The autoregressive models among some checkpoints, by direction. Several are an ensemble."""

    forward: list[TransformerModelBase]
    backward: list[TransformerModelBase]

    @classmethod
    def of(
        cls, in_path: Sequence[nn.Module], in_backward_path: Sequence[nn.Module]
    ) -> "ArDirections":
        """Sort models by direction. A stock one records none, so the flag that named it decides."""
        forward = [m for m in in_path if isinstance(m, TransformerModelBase)]
        forward += [m.forward_model for m in in_path if isinstance(m, ArPair) and m.forward_model]
        backward = [m.backward_model for m in in_path if isinstance(m, ArPair) and m.backward_model]
        for given in in_backward_path:
            model = given.backward_model if isinstance(given, ArPair) else given
            if not isinstance(model, TransformerModelBase) or isinstance(model, FairseqNATModel):
                raise UserError(
                    "--backward-path takes AR backward models: give a stock transformer trained "
                    "from target to source, or an mmi_ar checkpoint with that direction"
                )
            backward.append(model)
        return cls(forward, backward)
