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

from fairseq_mmi_nat.common.flags import flag
from fairseq_mmi_nat.tensors import Sentences

ITEMS = "/items"


@dataclass
class JointCriterionConfig(FairseqDataclass):
    label_smoothing: float = flag(0.0, "label smoothing of the forward and backward transformers")
    length_loss_weight: float = flag(1.0, "weight of one sentence's length loss")
    backward_loss_weight: float = flag(1.0, "weight of each backward model's loss")


def _numbers(values: list[Any]) -> list[float]:
    """Convert to floats, with one transfer for all GPU tensors, since the host waits for each."""
    on_gpu = {i: v for i, v in enumerate(values) if isinstance(v, Tensor) and not v.is_cpu}
    read = torch.stack([v.double().view(()) for v in on_gpu.values()]).tolist() if on_gpu else []
    fetched = dict(zip(on_gpu, read, strict=True))
    return [float(fetched.get(index, value)) for index, value in enumerate(values)]


@register_criterion("mmi_joint", dataclass=JointCriterionConfig)
class JointCriterion(FairseqCriterion):
    """`--criterion mmi_joint`: the weighted losses of a pair's forward and backward models.

    Every loss is a sum, and fairseq divides the gradient by the target tokens of the update. So the
    update is the same however --update-freq and workers cut it into batches.
    """

    def __init__(self, cfg: JointCriterionConfig, task: Any) -> None:
        super().__init__(task)
        self.label_smoothing = cfg.label_smoothing
        self.sources = getattr(task, "sources", Sentences.from_padded)
        self.weights = {"length": cfg.length_loss_weight, "backward": cfg.backward_loss_weight}

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        # --required-seq-len-multiple may pad a batch beyond the model's positions.
        source = self.sources(sample["net_input"]["src_tokens"]).cut(self.task.limit - 1)
        target = Sentences.from_padded(sample["target"]).cut(self.task.limit - 1)
        # On a CPU the fused attention kernel's gradient is many times slower than the plain one.
        kernel = sdpa_kernel(SDPBackend.MATH) if source.tokens.is_cpu else nullcontext()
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
        entries = [entry for log in logging_outputs for entry in log.items()]
        for (key, _), number in zip(entries, _numbers([v for _, v in entries]), strict=True):
            sums[key] += number
        # A graph alone has no loss for targets that do not fit, and they must not pass for a 0.
        is_alone = "too_long" in sums and sum(key.endswith("_loss") for key in sums) == 1
        sums["loss" + ITEMS] = sums["forward_loss" + ITEMS if is_alone else "sample_size"]
        if not sums["loss" + ITEMS]:
            metrics.log_scalar("loss", math.nan, 0, round=3)  # or fairseq would log -1
        for name in (key.removesuffix(ITEMS) for key in sums if key.endswith(ITEMS)):
            if items := sums[name + ITEMS]:
                unit = math.log(2) if name.endswith("loss") else 1
                metrics.log_scalar(name, sums[name] / items / unit, items, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
