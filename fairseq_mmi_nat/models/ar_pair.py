"""`--arch mmi_ar`: two of fairseq's own transformers, p(y|x) and p(x|y), on one embedding.

The functions that run a transformer on given targets (teacher forcing) serve stock models too.
"""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import register_model
from fairseq.models.nat import FairseqNATModel
from fairseq.models.transformer import TransformerModel, TransformerModelBase, base_architecture
from torch import Tensor, nn
from torch.nn.functional import pad

from fairseq_mmi_nat.common.symbols import EOS, PAD
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.models.config import ArConfig, register_sizes
from fairseq_mmi_nat.models.layers import expected_embedding, token_embedding
from fairseq_mmi_nat.models.loss import LossTerm, padded_loss
from fairseq_mmi_nat.tensors import Sentences, chunks, joined, mean_probability, pick, put_back

EncoderOutput = dict[str, list[Tensor]]


def encode(model: TransformerModelBase, source: Sentences) -> EncoderOutput:
    """Run the encoder. fairseq's own method waits for a GPU in each layer, to test for padding."""
    encoder, ended = model.encoder, source.with_eos()
    padding = ended.tokens.eq(PAD)
    hidden = None if padding.is_cpu and not padding.any() else padding
    states = encoder.forward_embedding(ended.tokens)[0].masked_fill(padding[..., None], 0)
    states = states.transpose(0, 1)
    for layer in encoder.layers:
        states = layer(states, hidden)
    if encoder.layer_norm is not None:
        states = encoder.layer_norm(states)
    unused = ("encoder_embedding", "encoder_states", "src_tokens", "src_lengths")
    return {"encoder_out": [states], "encoder_padding_mask": [padding]} | {k: [] for k in unused}


def decoder_inputs(ended: Sentences) -> Tensor:
    """[B, T] </s>, then the tokens before the last."""
    return pad(ended.tokens[:, :-1], (1, 0), value=EOS).masked_fill(~ended.mask, PAD)


def future_mask(size: int, device: torch.device) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool, device=device).triu(1)


def run_decoder(
    decoder: Any, embedded: Tensor, positions: Tensor | int, hidden: Tensor, encoded: EncoderOutput
) -> Tensor:
    """States [B, T, D] from embeddings, where fairseq's own method takes only token ids.

    `hidden` [T, T] is true where a position may not look.
    """
    states = decoder.embed_scale * embedded
    if decoder.project_in_dim is not None:
        states = decoder.project_in_dim(states)
    states = states + positions
    if decoder.layernorm_embedding is not None:
        states = decoder.layernorm_embedding(states)
    states = decoder.dropout_module(states).transpose(0, 1)
    bias = torch.zeros_like(hidden, dtype=states.dtype).masked_fill(hidden, -torch.inf)
    memory, memory_padding = encoded["encoder_out"][0], encoded["encoder_padding_mask"][0]
    for layer in decoder.layers:
        states, _, _ = layer(states, memory, memory_padding, self_attn_mask=bias)
    if decoder.layer_norm is not None:
        states = decoder.layer_norm(states)
    states = states.transpose(0, 1)
    return states if decoder.project_out_dim is None else decoder.project_out_dim(states)


def decoder_states(decoder: Any, inputs: Tensor, encoded: EncoderOutput) -> Tensor:
    """The states [B, T, D] after each of `inputs` [B, T]."""
    hidden = future_mask(inputs.size(1), inputs.device)
    positions = 0 if decoder.embed_positions is None else decoder.embed_positions(inputs)
    return run_decoder(decoder, decoder.embed_tokens(inputs), positions, hidden, encoded)


def token_log_probs(
    models: list[TransformerModelBase],
    source: Sentences,
    sentence: Tensor | None,
    target: Sentences,
    budget: int,
) -> Tensor:
    """[N, T + 1] log p of each target token and of </s>, and 0 in the padding.

    Target i answers source `sentence[i]`, or source i if that is None. An ensemble averages
    probabilities, as fairseq's does.
    """
    width = target.tokens.size(1) + 1
    longest = max(width, source.tokens.size(1))
    decoder = models[0].decoder
    per_token = 32 * decoder.embed_dim + 64 * longest
    logit_bytes = 12 * decoder.embed_tokens.num_embeddings
    total = torch.zeros(len(models), len(target), width, device=target.tokens.device)
    for part in chunks(len(target), 4 * longest * per_token, budget // 2):
        used, rows = (part, None) if sentence is None else sentence[part].unique(True, True)
        ended = target.select(part).with_eos()
        mask, inputs = ended.mask, decoder_inputs(ended)
        for index, model in enumerate(models):
            encoded = encode(model, source.select(used))
            if rows is not None:
                encoded = model.encoder.reorder_encoder_out(encoded, rows)
            states = pick(decoder_states(model.decoder, inputs, encoded), mask)
            gold = pick(ended.tokens, mask)[:, None]
            chosen = (
                model.decoder.output_layer(states[some])
                .log_softmax(-1, dtype=torch.float)
                .gather(1, gold[some])
                for some in chunks(len(gold), logit_bytes, budget // 2, gold.device)
            )
            total[index, part, : mask.size(1)] = put_back(joined(chosen, len(gold))[:, 0], mask)
    return mean_probability(list(total))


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
        encoded = encode(model, given)
        inputs = decoder_inputs(ended)
        table, embedded = decoder.embed_tokens.weight, decoder.embed_tokens(inputs)
        positions = decoder.embed_positions(inputs)
        hidden = future_mask(inputs.size(1), inputs.device)
        states = run_decoder(decoder, embedded, positions, hidden, encoded)
        mask = ended.mask
        if self.training and self.cfg.scheduled_sampling:
            # Goyal et al. 2017: a second pass reads soft predictions, and gradients flow back.
            share = self.cfg.scheduled_sampling * self.cfg.sampling_progress(self.updates)
            drawn = (torch.rand(mask.shape, device=mask.device) < share) & mask
            # Worth a GPU's wait: most positions are spared two products with the vocabulary.
            rows, steps = drawn[:, 1:].nonzero(as_tuple=True)
            soft = expected_embedding(self.cfg.sampling_sharpness * states[rows, steps], table)
            embedded = embedded.index_put((rows, steps + 1), soft.to(embedded.dtype))
            states = run_decoder(decoder, embedded, positions, hidden, encoded)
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
