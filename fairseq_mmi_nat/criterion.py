"""`--criterion mmi_joint`: the sum of a model's losses, each logged apart."""

import math
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairseq_mmi_nat.flags import flag
from fairseq_mmi_nat.tensors import Sentences

ITEMS = "/items"


@dataclass
class JointCriterionConfig(FairseqDataclass):
    label_smoothing: float = flag(0.0, "label smoothing of the forward and backward transformers")
    length_loss_weight: float = flag(1.0, "weight of one sentence's length loss")
    backward_loss_weight: float = flag(1.0, "weight of each backward model's loss")


@register_criterion("mmi_joint", dataclass=JointCriterionConfig)
class JointCriterion(FairseqCriterion):
    """Every loss is a sum, and fairseq divides the gradient by the target tokens of the update.

    So the update is the same however --update-freq and workers cut it into batches.
    """

    def __init__(
        self,
        task: Any,
        label_smoothing: float = 0.0,
        length_loss_weight: float = 1.0,
        backward_loss_weight: float = 1.0,
    ) -> None:
        super().__init__(task)
        self.label_smoothing = label_smoothing
        self.weights = {"length": length_loss_weight, "backward": backward_loss_weight}

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        source = Sentences.from_padded(sample["net_input"]["src_tokens"])
        target = Sentences.from_padded(sample["target"])
        # On a CPU the fused attention kernel's gradient is many times slower than the plain one.
        kernel = nullcontext() if source.tokens.is_cuda else sdpa_kernel(SDPBackend.MATH)
        with self.task.precision(), kernel:
            terms = model(source, target, self.label_smoothing)
        loss = torch.stack(
            [
                self.weights.get(name.split("_")[0], 1.0) * term.loss
                for name, term in terms.items()
                if term.loss is not None
            ]
        ).sum()
        size = sample["ntokens"]
        log = {"loss": loss.detach(), "ntokens": size, "nsentences": len(source)}
        log["sample_size"] = size
        for name, term in terms.items():
            log[name], log[name + ITEMS] = term.total, term.items
        return loss, size, log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        """Losses are in bits, as fairseq's are, each per item of its own and without smoothing."""
        sums: dict[str, float] = defaultdict(float)
        for log in logging_outputs:
            for key, value in log.items():
                sums[key] += float(value)
        sums["loss" + ITEMS] = sums["sample_size"]
        for name in (key.removesuffix(ITEMS) for key in sums if key.endswith(ITEMS)):
            if items := sums[name + ITEMS]:
                unit = math.log(2) if name.endswith("loss") else 1
                metrics.log_scalar(name, sums[name] / items / unit, items, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
