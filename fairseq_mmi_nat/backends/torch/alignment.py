"""`--print-alignment`: where an AR model looks while it reads a reply, whoever wrote that."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq import utils

from fairseq_mmi_nat.common.symbols import EOS, PAD


@torch.no_grad()
def alignment(models: list[Any], source: Sequence[int], reply: Sequence[int], soft: bool) -> Any:
    """In the form of fairseq's own generator."""
    device = next(models[0].parameters()).device
    read, written = (torch.tensor([*tokens, EOS], device=device) for tokens in (source, reply))
    looks = [
        model.decoder.extract_features(written.roll(1)[None], model.encoder(read[None]))[1]["attn"]
        for model in models
    ]
    attention = torch.cat([look[0] for look in looks]).float().mean(0)
    extract = utils.extract_soft_alignment if soft else utils.extract_hard_alignment
    return extract(attention, read, written, PAD, EOS)
