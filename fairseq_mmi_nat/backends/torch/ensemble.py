"""The checkpoints that decode together, sorted by the part that each plays."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models.nat import FairseqNATModel
from fairseq.models.transformer import TransformerModelBase
from torch import nn

from fairseq_mmi_nat.decoding.candidate import NotFiniteError
from fairseq_mmi_nat.decoding.options import CONTRASTIVE
from fairseq_mmi_nat.decoding.resolve import Capabilities
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.ar_pair import ArDirections, ArPair
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.models.contrastive import ContrastiveModel
from fairseq_mmi_nat.models.critic import Critic
from fairseq_mmi_nat.models.nat_pair import DagPair, NatPair, ParallelPair
from fairseq_mmi_nat.models.stock import StockNat


class Ensemble:
    """The loaded models of a system: graphs or chains, the AR pair and the critic."""

    def __init__(
        self,
        in_path: Sequence[nn.Module],
        in_backward_path: Sequence[nn.Module] = (),
        in_lexical_path: Sequence[nn.Module] = (),
    ) -> None:
        """The arguments are the models of --path, --backward-path and --lexical-path."""
        in_path = [StockNat(m) if isinstance(m, FairseqNATModel) else m for m in in_path]
        self.models: list[Any] = [*in_path, *in_backward_path, *in_lexical_path]
        self.graphs = [model for model in in_path if isinstance(model, DagPair)]
        self.chains: list[Any] = [m for m in in_path if isinstance(m, NatPair | StockNat)]
        self.ar = ArDirections.of(in_path, in_backward_path)
        self.critics = [model for model in in_path if isinstance(model, Critic)]
        self.kind = "graph" if self.graphs else "chain" if self.chains else "beam"
        self._check(in_path)
        # A backward model reads replies and writes sources, so one limit holds for both sides.
        self.longest = min(min(model.max_positions()) for model in self.models) - 1

        self.backward_models: dict[str, list[Any]] = defaultdict(list)
        """The trained backward models that decoding can use, by name."""
        for pair in (*self.graphs, *self.chains):
            for name, model in pair.backward_models.items():
                self.backward_models[name].append(model)
        lexical = list(map(_lexical_model, in_lexical_path))
        if lexical and self.kind == "beam":
            self.backward_models["lexical"] = lexical

    def capabilities(self, has_table: bool) -> Capabilities:
        return Capabilities(
            self.kind,
            self.longest,
            backward_models=tuple(self.backward_models),
            has_table=has_table,
            refines=any(self.chains)
            and all(c.forward_model.trained_to_refine for c in self.chains),
            ar_forward=bool(self.ar.forward),
            ar_backward=bool(self.ar.backward),
            critic=bool(self.critics),
        )

    @property
    def contrastive(self) -> list[ContrastiveModel]:
        return self.backward_models.get(CONTRASTIVE, [])

    @property
    def device(self) -> torch.device:
        return next(self.models[0].parameters()).device

    def follow_first_model(self) -> None:
        """fairseq gives only the models of --path their device and precision."""
        first = next(self.models[0].parameters())
        for model in self.models[1:]:
            weight = next(model.parameters())
            if (weight.device, weight.dtype) != (first.device, first.dtype):
                model.to(first)

    def _check(self, in_path: Sequence[nn.Module]) -> None:
        known = (ParallelPair, ArPair, Critic, StockNat, TransformerModelBase)
        if not all(isinstance(model, known) for model in in_path):
            raise UserError(
                "--task mmi cannot decode this kind of model: give mmi_dag, mmi_nat, mmi_ar or "
                "stock transformer checkpoints, or use the task that it was trained with"
            )
        if self.graphs and self.chains:
            raise UserError("a graph and a fixed-length NAT model make no ensemble: drop one kind")
        if not self.ar.forward and (self.ar.backward or self.critics or self.kind == "beam"):
            raise UserError(
                "an AR backward model or critic needs its forward model: add it to --path"
            )
        if self.critics and not (
            len(self.critics) == 1 and self.critics[0].fits(self.ar.forward[0].decoder)
        ):
            raise UserError(
                "the critic was fitted to another decoder: give one critic in --path, "
                "with the checkpoint that was its --frozen-pair"
            )
        # fairseq's beam search would turn NaN into an assertion that names no cause.
        if any(p.isnan().any() for model in self.ar.forward for p in model.parameters()):
            raise NotFiniteError


def _lexical_model(model: nn.Module) -> BackwardScorer:
    if not isinstance(model, ParallelPair) or "lexical" not in model.backward_models:
        raise UserError(
            "--lexical-path needs a NAT checkpoint trained with a lexical backward model"
        )
    return model.backward_models["lexical"]
