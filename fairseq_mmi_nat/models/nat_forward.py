"""The NAT forward model p(y|x): the length classifier (Eq. 8), and what training reveals."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.layers import dense
from fairseq_mmi_nat.models.loss import LossTerm, padded_loss
from fairseq_mmi_nat.models.nat import Encoded, NatTransformer, vocabulary_attention_layers
from fairseq_mmi_nat.tensors import Sentences, length_mask, pick, put_back

MAX_LENGTH_DIFFERENCE = 20


class NatForward(NatTransformer):
    trained_to_refine: Tensor

    def __init__(self, cfg: NatConfig, embedding: nn.Embedding) -> None:
        layers = vocabulary_attention_layers(cfg.vocab_attention_layers, cfg.decoder_layers)
        if cfg.scheduled_sampling and not layers:
            raise UserError(
                "--scheduled-sampling acts on Eq. 9, which no layer of this model has: "
                "drop the flag, or set --vocab-attention-layers"
            )
        super().__init__(cfg, embedding, cfg.encoder_layers, cfg.decoder_layers, layers)
        classes = cfg.max_positions - 1 if cfg.absolute_length else 2 * MAX_LENGTH_DIFFERENCE + 1
        self.length_classifier = dense(cfg.embed_dim, classes, 0.1)
        # Kept with the weights, so that it follows them through --frozen-forward.
        refines = bool(cfg.glancing or cfg.mask_predict)
        self.register_buffer("trained_to_refine", torch.tensor(int(refines)))

    def length_logits(self, encoded: Encoded) -> Tensor:
        """Eq. 8, pooled over real tokens only."""
        mask = length_mask(encoded.lengths, encoded.states.size(1))
        pooled = encoded.states.masked_fill(~mask[..., None], -math.inf).max(1).values
        return self.length_classifier(pooled).float()

    def first_length(self, source_lengths: Tensor) -> Tensor:
        """[B] the target length that class 0 stands for."""
        if self.cfg.absolute_length:
            return torch.ones_like(source_lengths)
        return source_lengths - MAX_LENGTH_DIFFERENCE

    def length_log_probs(self, encoded: Encoded, longest: int) -> Tensor:
        """[B, longest] log p of the lengths 1 to `longest`; -inf where Eq. 8 does not reach."""
        log_probs = self.length_logits(encoded).log_softmax(-1)
        lengths = torch.arange(1, longest + 1, device=log_probs.device)
        classes = lengths - self.first_length(encoded.lengths)[:, None]
        reached = classes.clamp(0, log_probs.size(1) - 1)
        return log_probs.gather(1, reached).masked_fill(classes != reached, -math.inf)

    def losses(
        self, source: Sentences, target: Sentences, smoothing: float, updates: int
    ) -> dict[str, LossTerm]:
        encoded = self.encode(source)
        revealed = hints = None
        scored = target.mask
        if self.training and (self.cfg.glancing or self.cfg.mask_predict):
            revealed = _draw(target, self._reveal_rates(encoded, target))
            scored = scored & revealed.eq(PAD)
        if self.training and self.cfg.scheduled_sampling:
            share = self.cfg.scheduled_sampling * (1 - self.cfg.sampling_progress(updates))
            hints = _draw(target, share)
            scored = scored & hints.eq(PAD)
        states = self.decode(encoded, target.lengths, revealed, hints, target.tokens.size(1))

        logits = self.length_logits(encoded)
        classes = target.lengths - self.first_length(source.lengths)
        reached = classes.clamp(0, logits.size(1) - 1)
        length_loss = cross_entropy(logits, reached, reduction="sum")
        table = self.embedding.weight
        return {
            "forward_loss": padded_loss(states, table, target.tokens, smoothing, scored),
            "length_loss": LossTerm(length_loss, length_loss.detach(), len(source)),
            "length_clamped": LossTerm(None, classes.ne(reached).sum(), len(source)),
        }

    @torch.no_grad()
    def _reveal_rates(self, encoded: Encoded, target: Sentences) -> Tensor:
        """[B, 1] the share to reveal: by glancing (Qian et al. 2021), or uniform (mask-predict)."""
        device = target.tokens.device
        rates = torch.rand(len(target), device=device)
        glances = torch.rand(len(target), device=device) >= self.cfg.mask_predict
        rates = rates.masked_fill(glances, 0)
        rows = pick(torch.arange(len(target), device=device), glances)
        if self.cfg.glancing and len(rows):
            gold = target.select(rows) if len(rows) < len(target) else target
            # Its own autocast scope: weights cast without gradients must not be cached.
            autocast = torch.is_autocast_enabled(device.type)
            with torch.autocast(device.type, enabled=autocast, cache_enabled=False):
                states = self.decode(encoded.select(rows), gold.lengths, width=gold.tokens.size(1))
                logits = self.logits(states)
            wrong = logits.gather(-1, gold.tokens[..., None])[..., 0] < logits.amax(-1)
            rates += put_back(
                self.cfg.glancing * (wrong & gold.mask).sum(1) / gold.lengths, glances
            )
        return rates[:, None]


def _draw(target: Sentences, rate: Tensor | float) -> Tensor:
    """The target with each token kept at `rate`, and padding in place of the others."""
    draws = torch.rand(target.tokens.shape, device=target.tokens.device)
    return target.tokens.masked_fill(draws >= rate, PAD)
