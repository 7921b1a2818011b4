"""Adapters that give fairseq's own models our interfaces, sharing their weights unchanged."""

import copy
import math
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, FairseqLanguageModel
from fairseq.models.nat import CMLMNATransformerModel, FairseqNATModel, NATransformerModel
from torch import Tensor, nn
from torch.nn.functional import pad

from fairseq_mmi_nat.common.symbols import BOS, EOS, PAD, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.nat import Encoded
from fairseq_mmi_nat.tensors import Sentences, length_mask
from fairseq_mmi_nat.text.dictionaries import renumbering

ENDS = 2  # a stock NAT model reads and writes <s> and </s>, and counts them in a length
NO_OFFSET = 128  # its length class for a target as long as the source, with --pred-length-offset


class _JointInput(nn.Module):
    def __init__(self, embedding: nn.Embedding, ids: Tensor) -> None:
        super().__init__()
        self.inner, self.ids, self.num_embeddings = embedding, ids, len(ids)

    def forward(self, tokens: Tensor) -> Tensor:
        self.ids = self.ids.to(tokens.device)
        ids = self.ids[tokens]
        return self.inner(ids.masked_fill(ids < 0, UNK))


class _JointOutput(nn.Module):
    def __init__(self, projection: nn.Module, ids: Tensor) -> None:
        super().__init__()
        self.inner, self.ids = projection, ids

    def forward(self, states: Tensor) -> Tensor:
        self.ids = self.ids.to(states.device)
        return pad(self.inner(states), (0, 1), value=-math.inf)[..., self.ids]


def _with(module: Any, **parts: Any) -> Any:
    """A shallow copy of a module, with some of its attributes replaced."""
    changed = copy.copy(module)
    changed._modules = dict(module._modules)
    for name, part in parts.items():
        setattr(changed, name, part)
    return changed


def on_joint_ids(model: Any, joint: Dictionary) -> Any:
    """A stock model of separate dictionaries, reading and writing the ids of the joint one."""
    if not isinstance(model, FairseqEncoderDecoderModel | FairseqLanguageModel):
        return model
    sides = {}
    for name, side in model.named_children():
        if not hasattr(side, "embed_tokens") or side.dictionary.symbols == joint.symbols:
            continue
        ids = torch.from_numpy(renumbering(joint.symbols, side.dictionary.symbols))
        parts = {"dictionary": joint, "embed_tokens": _JointInput(side.embed_tokens, ids)}
        if name == "decoder":
            if getattr(side, "output_projection", None) is None:
                raise UserError("this model's output layer needs data with a joined dictionary")
            parts["output_projection"] = _JointOutput(side.output_projection, ids)
        sides[name] = _with(side, **parts)
    return _with(model, **sides) if sides else model


def _framed(tokens: Tensor, lengths: Tensor) -> Tensor:
    """[N, T + 2] between <s> and </s>."""
    ended = pad(tokens, (0, 1), value=PAD).scatter(1, lengths[:, None], EOS)
    return pad(ended, (1, 0), value=BOS)


class StockNat(nn.Module):
    """`nonautoregressive_transformer` or `cmlm_transformer`, with the methods of a `NatPair`."""

    def __init__(self, model: FairseqNATModel) -> None:
        super().__init__()
        if type(model) not in (NATransformerModel, CMLMNATransformerModel):
            raise UserError(
                f"{type(model).__name__} gives no lattice: of fairseq's NAT models, give a "
                "nonautoregressive_transformer or a cmlm_transformer"
            )
        self.model: Any = model
        self.backward_models: dict[str, Any] = {}
        self.trained_to_refine = isinstance(model, CMLMNATransformerModel)

    @property
    def forward_model(self) -> "StockNat":
        return self

    @property
    def embedding(self) -> Any:
        return self.model.decoder.embed_tokens

    def max_positions(self) -> tuple[int, ...]:
        return tuple(most - 1 for most in self.model.max_positions())  # <s> takes one

    def encode(self, source: Sentences) -> Encoded:
        tokens = _framed(source.tokens, source.lengths)
        out = self.model.encoder(tokens, src_lengths=source.lengths + ENDS)
        states = out["encoder_out"][0].transpose(0, 1)
        return Encoded(states, source.lengths + ENDS, out["encoder_embedding"])

    def _as_fairseqs(self, encoded: Encoded) -> dict[str, list[Tensor]]:
        return {
            "encoder_out": [encoded.states.transpose(0, 1)],
            "encoder_padding_mask": [~length_mask(encoded.lengths, encoded.states.size(1))],
            "encoder_embedding": encoded.memories,
        }

    def length_log_probs(self, encoded: Encoded, longest: int) -> Tensor:
        """[B, longest] log p of the lengths from 1; -inf where the model has no class."""
        decoder = self.model.decoder
        logits = decoder.forward_length(normalize=False, encoder_out=self._as_fairseqs(encoded))
        classes = torch.arange(1, longest + 1, device=logits.device).expand(len(logits), -1) + ENDS
        if decoder.pred_length_offset:
            classes = classes - encoded.lengths[:, None] + NO_OFFSET
        reached = classes.clamp(0, logits.size(1) - 1)
        log_probs = logits.log_softmax(-1, dtype=torch.float).gather(1, reached)
        return log_probs.masked_fill(classes != reached, -math.inf)

    def decode(self, encoded: Encoded, lengths: Tensor, revealed: Tensor | None = None) -> Tensor:
        """States [N, T, D]. The model's mask is <unk>."""
        mask = length_mask(lengths, int(lengths.max()))
        tokens = torch.where(mask, UNK, PAD)
        if revealed is not None:
            shown = revealed[:, : mask.size(1)]
            tokens = torch.where(shown.ne(PAD), shown, tokens)
        decoder = self.model.decoder
        states, _ = decoder.extract_features(
            _framed(tokens, lengths),
            self._as_fairseqs(encoded),
            embedding_copy=decoder.src_embedding_copy,
        )
        return states[:, 1:-1]

    def logits(self, states: Tensor) -> Tensor:
        return self.model.decoder.output_layer(states)

    def working_bytes(self, source_length: int, target_length: int) -> int:
        """A generous estimate of the memory that decoding one sentence takes at its peak."""
        decoder, longest = self.model.decoder, max(source_length, target_length) + ENDS
        layer = decoder.layers[0]
        widest = max(2 * layer.fc1.out_features, 5 * layer.self_attn.num_heads * longest)
        return 4 * longest * (widest + (12 + len(decoder.layers)) * decoder.embed_dim)
