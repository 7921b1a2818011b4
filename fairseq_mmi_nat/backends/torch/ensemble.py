"""What a set of checkpoints offers to decoding."""

from collections.abc import Sequence
from typing import Any

from fairseq.models.nat import FairseqNATModel
from fairseq.models.transformer import TransformerModelBase
from torch import nn

from fairseq_mmi_nat.decoding.candidate import NotFiniteError
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.settle import settle
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.ar_pair import ArDirections, ArPair
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.models.critic import Critic
from fairseq_mmi_nat.models.dag_pair import DagPair
from fairseq_mmi_nat.models.lexical import LexicalModel
from fairseq_mmi_nat.models.nat_pair import NatPair, ParallelPair
from fairseq_mmi_nat.models.stock import StockNat


class Ensemble:
    def __init__(
        self,
        in_path: Sequence[nn.Module],
        in_backward_path: Sequence[nn.Module] = (),
        in_lexical_path: Sequence[nn.Module] = (),
        counts_path: str | None = None,
    ) -> None:
        """`counts_path` is the counted table that serves where no flag names one."""
        self.counts_path = counts_path
        in_path = [StockNat(m) if isinstance(m, FairseqNATModel) else m for m in in_path]
        self.models: list[Any] = [*in_path, *in_backward_path, *in_lexical_path]
        self.nat: list[Any] = [m for m in in_path if isinstance(m, NatPair | StockNat)]
        self.graphs = [model for model in in_path if isinstance(model, DagPair)]
        self.ar = ArDirections.of(in_path, in_backward_path)
        self.critics = [model for model in in_path if isinstance(model, Critic)]
        self.lexical = [_lexical_model(model) for model in in_lexical_path]
        known = (ParallelPair, ArPair, Critic, StockNat, TransformerModelBase)
        if not all(isinstance(model, known) for model in in_path):
            raise UserError(
                "--task mmi cannot decode this kind of model: give mmi_dag, mmi_nat, mmi_ar or "
                "stock transformer checkpoints, or use the task that it was trained with"
            )
        if self.graphs and self.nat:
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
        # A backward model reads replies and writes sources, so one limit holds for both sides.
        self.longest = min(min(model.max_positions()) for model in self.models) - 1

    @property
    def kind(self) -> str:
        """Which proposer decodes."""
        return "graph" if self.graphs else "chain" if self.nat else "beam"

    @property
    def refines(self) -> bool:
        return all(pair.forward_model.trained_to_refine for pair in self.nat)

    @property
    def backward_names(self) -> list[str]:
        """Of the trained per-token backward models that the search can use."""
        if self.kind == "beam":
            return ["lexical"] if self.lexical else []
        pairs = (*self.graphs, *self.nat)
        return list(dict.fromkeys(name for pair in pairs for name in pair.backward_models))

    def trained_backward_models(self, name: str | None) -> list[BackwardScorer]:
        if self.kind == "beam":
            return [*self.lexical] if name == "lexical" else []
        held = (pair.backward_models for pair in (*self.graphs, *self.nat))
        return [models[name] for models in held if name and name in models]

    def settle(self, options: DecodingOptions) -> DecodingOptions:
        """Fill in the defaults that depend on the checkpoints, and refuse what they cannot do."""
        return settle(self, options)


def _lexical_model(model: nn.Module) -> LexicalModel:
    if not isinstance(model, ParallelPair) or "lexical" not in model.backward_models:
        raise UserError(
            "--lexical-path needs a NAT checkpoint trained with a lexical backward model"
        )
    return model.backward_models["lexical"]
