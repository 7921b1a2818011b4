"""`--arch mmi_nat` and `mmi_dag`: a forward model and its backward models, on one embedding."""

from typing import Any

from fairseq.data import Dictionary
from fairseq.models import register_model
from torch import nn

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models import backward_transformer, lexical  # noqa: F401 (they register)
from fairseq_mmi_nat.models.backward import backward_model_type
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.config import DagConfig, NatConfig, register_sizes
from fairseq_mmi_nat.models.dag_forward import DagForward
from fairseq_mmi_nat.models.layers import token_embedding
from fairseq_mmi_nat.models.loss import LossTerm
from fairseq_mmi_nat.models.nat import NatForward
from fairseq_mmi_nat.tensors import Sentences


class ParallelPair(StampedModel):
    """A forward model that decodes all positions at once, and backward models of single tokens."""

    forward_type: Any

    def __init__(self, cfg: NatConfig, dictionary: Dictionary) -> None:
        cfg.check()
        super().__init__(cfg, dictionary)
        embedding = token_embedding(len(dictionary), cfg.embed_dim)
        self.forward_model = self.forward_type(cfg, embedding)
        names = [] if cfg.backward_models == "none" else cfg.backward_models.split(",")
        self.backward_models: Any = nn.ModuleDict(
            {name: backward_model_type(name)(cfg, embedding, dictionary) for name in names}
        )

    def load_frozen_parts(self, task: Any) -> None:
        if self.cfg.frozen_forward is None:
            return
        if not self.backward_models:
            raise UserError("--frozen-forward leaves nothing to train: name --backward-models")
        state = read_checkpoint(self.cfg.frozen_forward)["model"]
        self.check_stamp(state)
        prefix = "forward_model."
        try:
            self.forward_model.load_state_dict(
                {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            )
        except RuntimeError as error:
            raise UserError(
                f"{self.cfg.frozen_forward} has another shape than this model: "
                "give the --arch and model flags that it was trained with"
            ) from error
        self.forward_model.requires_grad_(False)

    def forward(
        self, source: Sentences, target: Sentences, smoothing: float = 0.0
    ) -> dict[str, LossTerm]:
        terms = {}
        if self.cfg.frozen_forward is None:
            terms = self.forward_model.losses(source, target, smoothing, self.updates)
        for name, model in self.backward_models.items():
            key = "backward_loss" if name == "transformer" else f"backward_{name}_loss"
            terms[key] = model.loss(source, target, smoothing)
        return terms


@register_model("mmi_nat", dataclass=NatConfig)
class NatPair(ParallelPair):
    config_type = NatConfig
    forward_type = NatForward


@register_model("mmi_dag", dataclass=DagConfig)
class DagPair(ParallelPair):
    config_type = DagConfig
    forward_type = DagForward

    def load_frozen_parts(self, task: Any) -> None:
        super().load_frozen_parts(task)
        if self.cfg.frozen_forward is None:
            self.forward_model.read_training_pairs(task.training_shards())


register_sizes("mmi_nat")
register_sizes("mmi_dag")
