"""`--optimizer muon`: orthogonalised momentum (Jordan et al. 2024) for the hidden matrices.

Embeddings, biases and norms get AdamW. Updates are scaled to AdamW's size (Liu et al. 2025), so one
rate and one weight decay serve both. torch's own Muon takes one matrix at a time and always in
bfloat16, which many CPUs only emulate.
"""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.trainer import Trainer
from omegaconf import II
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fairseq_mmi_nat.common.flags import flag
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.patches import patch

NEWTON_SCHULZ_STEPS = 5
QUINTIC = (3.4445, -4.7750, 2.0315)
ADAMW_UPDATE_RMS = 0.2
HIDDEN = "hidden"


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of [N, rows, columns] near 1. Fastest with rows <= columns."""
    a, b, c = QUINTIC
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.size(0) > matrix.size(1) else matrix


class Muon(torch.optim.Optimizer):
    """An optimiser that orthogonalises the updates of hidden matrices.

    Parameters that `mark_hidden_matrices` has marked get Muon, and the others AdamW.
    """

    def __init__(self, params: Iterable[Tensor], **settings: Any) -> None:
        super().__init__(params, settings)
        self.bfloat16 = False

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
            others: list[Tensor] = []
            for param in group["params"]:
                if param.grad is not None:
                    hidden = getattr(param, "param_group", None) == HIDDEN
                    (by_shape[_wide(param).shape] if hidden else others).append(param)
            for params in by_shape.values():
                self._muon(params, group)
            self._adamw(others, group)

    def _state(self, params: list[Any], name: str) -> list[Tensor]:
        for param in params:
            if name not in self.state[param]:
                self.state[param][name] = torch.zeros_like(param)
        return [self.state[param][name] for param in params]

    def _muon(self, params: list[Any], group: dict[str, Any]) -> None:
        """Update matrices of one shape together, since small products alone leave a core idle."""
        beta, rate = group["momentum"], group["lr"]
        nesterov = [
            _wide(param.grad.lerp(momentum.lerp_(param.grad, 1 - beta), beta))
            for param, momentum in zip(params, self._state(params, "momentum"), strict=True)
        ]
        dtype = torch.bfloat16 if self.bfloat16 else torch.float
        size = rate * ADAMW_UPDATE_RMS * math.sqrt(max(params[0].shape))
        for param, update in zip(params, orthogonalise(torch.stack(nesterov), dtype), strict=True):
            _wide(param.mul_(1 - rate * group["weight_decay"])).sub_(update, alpha=size)

    def _adamw(self, params: list[Any], group: dict[str, Any]) -> None:
        steps = [self.state[p].setdefault("step", p.new_zeros(())).to(p.device) for p in params]
        for param, step in zip(params, steps, strict=True):
            self.state[param]["step"] = step  # a resumed one comes on the CPU
        beta1, beta2 = group["betas"]
        adamw(
            params,
            [param.grad for param in params],
            self._state(params, "exp_avg"),
            self._state(params, "exp_avg_sq"),
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


@dataclass
class MuonConfig(FairseqDataclass):
    muon_momentum: float = flag(0.95, "Nesterov momentum of the hidden matrices")
    adam_betas: Any = flag("(0.9, 0.98)", "AdamW's betas, for all other parameters")
    adam_eps: float = flag(1e-8, "AdamW's epsilon")
    weight_decay: float = flag(0.0, "decoupled weight decay of all parameters")
    lr: list[float] = II("optimization.lr")


@register_optimizer("muon", dataclass=MuonConfig)
class FairseqMuon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        self._optimizer = Muon(params, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        cfg = self.cfg
        try:  # a list from YAML, or else text
            beta1, beta2 = map(float, ast.literal_eval(str(cfg.adam_betas)))
        except (ValueError, SyntaxError, TypeError) as error:
            raise UserError(f"--adam-betas {cfg.adam_betas}: give two, as in 0.9,0.98") from error
        if not all(0 <= beta < 1 for beta in (beta1, beta2, cfg.muon_momentum)):
            raise UserError("--muon-momentum and --adam-betas take values from 0 to below 1")
        return {
            "lr": cfg.lr[0],
            "momentum": cfg.muon_momentum,
            "betas": (beta1, beta2),
            "eps": cfg.adam_eps,
            "weight_decay": cfg.weight_decay,
        }


def mark_hidden_matrices(model: nn.Module) -> None:
    """Mark the linear layers' weights, except output layers'. fairseq's fp32 copies inherit it."""
    tables = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and not (
            name.endswith(("output_projection", "classifier"))
            or module.out_features == 1
            or any(module.weight is table for table in tables)
        ):
            module.weight.param_group = HIDDEN  # type: ignore[attr-defined]


@patch(Trainer, "_build_optimizer")
def _build_with_matrices(build: Callable, trainer: Any) -> None:
    """fairseq gives an optimiser nameless parameters, and under --fp16 a single flat one."""
    if trainer.cfg.optimizer._name != "muon":
        build(trainer)
        return
    common = trainer.cfg.common
    if common.memory_efficient_fp16 or common.memory_efficient_bf16 or trainer.is_fsdp:
        raise UserError(
            "--optimizer muon needs whole matrices in single precision: use --fp16 without "
            "--memory-efficient-fp16 or full sharding, or use --optimizer adam"
        )
    common.fp16_no_flatten_grads = True
    mark_hidden_matrices(trainer.model)
    build(trainer)
    trainer.optimizer.optimizer.bfloat16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if trainer.cuda
        else getattr(trainer.cfg.task, "cpu_autocast", False)
    )
