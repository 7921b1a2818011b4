"""What the autoregressive pair says of finished replies: their scores, and their alignments."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fairseq import utils

from fairseq_mmi_nat.common.symbols import EOS, PAD
from fairseq_mmi_nat.decoding.candidate import NBest, NotFiniteError, Tokens
from fairseq_mmi_nat.models.ar_pair import ArDirections, token_log_probs
from fairseq_mmi_nat.tensors import Sentences

Key = tuple[int, tuple[int, ...]]  # a sentence's row, and a reply to it


class ArScorer:
    """Scores replies to one batch of sources. No reply is scored twice."""

    def __init__(self, models: ArDirections, source: Sentences) -> None:
        self.models = models
        self.source = source
        self.forward: dict[Key, np.ndarray] = {}
        self.backward: dict[Key, np.ndarray] = {}

    def score(self, nbest: NBest, backward: bool, budget: int) -> NBest:
        keyed = [[((row, c.tokens), c) for c in group] for row, group in enumerate(nbest)]
        self.forward.update(
            (key, c.ar_forward) for group in keyed for key, c in group if c.ar_forward is not None
        )
        keys = [key for group in keyed for key, _ in group]
        self._fill(self.forward, keys, budget, backward=False)
        if backward:
            self._fill(self.backward, keys, budget, backward=True)
        return [
            [
                replace(c, ar_forward=self.forward[key], ar_backward=self.backward.get(key))
                for key, c in group
            ]
            for group in keyed
        ]

    def _fill(
        self, known: dict[Key, np.ndarray], keys: list[Key], budget: int, backward: bool
    ) -> None:
        missing = [key for key in dict.fromkeys(keys) if key not in known]
        if not missing:
            return
        device = self.source.tokens.device
        rows = torch.tensor([row for row, _ in missing], device=device)
        replies = Sentences.from_lists([tokens for _, tokens in missing], device)
        if backward:
            models, given, wanted = self.models.backward, replies, self.source.select(rows)
        else:
            models, given, wanted = self.models.forward, self.source, replies
        sentence = None if backward else rows
        log_probs = token_log_probs(models, given, sentence, wanted, budget).cpu().numpy()
        if np.isnan(log_probs).any():
            raise NotFiniteError
        ends = wanted.with_eos().lengths.tolist()
        known.update((k, row[:end]) for k, row, end in zip(missing, log_probs, ends, strict=True))


@torch.no_grad()
def alignment(models: list[Any], source: Tokens, reply: Tokens, soft: bool) -> Any:
    """Where AR models look while they read a reply, in the form of fairseq's --print-alignment."""
    device = next(models[0].parameters()).device
    read, written = (torch.tensor([*tokens, EOS], device=device) for tokens in (source, reply))
    looks = [
        model.decoder.extract_features(written.roll(1)[None], model.encoder(read[None]))[1]["attn"]
        for model in models
    ]
    attention = torch.cat([look[0] for look in looks]).float().mean(0)
    extract = utils.extract_soft_alignment if soft else utils.extract_hard_alignment
    return extract(attention, read, written, PAD, EOS)
