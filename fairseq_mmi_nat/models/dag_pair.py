"""`--arch mmi_dag`: the graph model and its backward models, on one embedding."""

from typing import Any

from fairseq.models import register_model

from fairseq_mmi_nat.models.config import DagConfig, register_sizes
from fairseq_mmi_nat.models.dag_forward import DagForward
from fairseq_mmi_nat.models.nat_pair import ParallelPair


@register_model("mmi_dag", dataclass=DagConfig)
class DagPair(ParallelPair):
    config_type = DagConfig
    forward_type = DagForward

    def load_frozen_parts(self, task: Any) -> None:
        super().load_frozen_parts(task)
        if self.cfg.frozen_forward is None:
            self.forward_model.read_training_pairs(task.training_shards())


register_sizes("mmi_dag")
