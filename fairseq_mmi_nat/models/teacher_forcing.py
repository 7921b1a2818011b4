"""Running fairseq's autoregressive transformer on given targets."""

from typing import Any

import torch
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor
from torch.nn.functional import pad

from fairseq_mmi_nat.common.symbols import EOS, PAD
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
