"""`--arch mmi_nat` and `mmi_dag`: a forward model and its backward models, on one embedding."""

from pathlib import Path
from typing import Any

from fairseq.data import Dictionary
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.models import backward_transformer, lexical  # noqa: F401 (they register)
from fairseq_mmi_nat.models.backward import backward_model_type
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.models.checkpoints import read_checkpoint, trained_with
from fairseq_mmi_nat.models.config import DagConfig, NatConfig, register_sizes
from fairseq_mmi_nat.models.contrastive import ContrastiveModel
from fairseq_mmi_nat.models.dag_forward import DagForward
from fairseq_mmi_nat.models.layers import token_embedding
from fairseq_mmi_nat.models.loss import LossTerm
from fairseq_mmi_nat.models.nat import NatForward
from fairseq_mmi_nat.models.pretrained import PretrainedEncoder
from fairseq_mmi_nat.models.reader import PretrainedReader
from fairseq_mmi_nat.models.state_cache import StateCache
from fairseq_mmi_nat.tensors import Sentences

ENCODER_DESCRIPTION = "forward_model.reader.encoder.description"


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
    """A graph with its backward models.

    A pretrained encoder joins it only once it is built: from the checkpoint that is loaded, or by
    its name when training begins. So only the first training needs the download.
    """

    config_type = DagConfig
    forward_type = DagForward
    vocabulary: Vocabulary  # which gives a pretrained encoder its texts

    def __init__(self, cfg: DagConfig, dictionary: Dictionary) -> None:
        super().__init__(cfg.with_usual_sizes(), dictionary)

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> StampedModel:
        model = super().build_model(cfg, task)
        if model.cfg.pretrained_encoder:
            model.vocabulary = task.vocabulary(model.cfg.max_positions - 1)
        return model

    @property
    def contrastive(self) -> ContrastiveModel | None:
        models = self.backward_models.values()
        return next((model for model in models if isinstance(model, ContrastiveModel)), None)

    def use_encoder(self, encoder: PretrainedEncoder) -> None:
        shape = (self.cfg.embed_dim, self.cfg.max_positions)
        reader = PretrainedReader(encoder, self.vocabulary, *shape)
        self.forward_model.use_reader(reader)
        if self.contrastive:
            self.contrastive.use_reader(reader)
        self.to(self.forward_model.embedding.weight).train(self.training)

    def load_state_dict(self, state_dict: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        if self.cfg.pretrained_encoder and not self.forward_model.reader:
            self.use_encoder(self._stored_encoder(state_dict))
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _stored_encoder(self, state: dict[str, Tensor]) -> PretrainedEncoder:
        if ENCODER_DESCRIPTION not in state:
            raise UserError(
                "the checkpoint to start from has no pretrained encoder: train from nothing, "
                "or without one"
            )
        encoder = PretrainedEncoder(state[ENCODER_DESCRIPTION], self.cfg.fine_tune_encoder)
        prefix = ENCODER_DESCRIPTION.removesuffix("description")
        weights = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        if weights.keys() != encoder.state_dict().keys():
            raise UserError(
                "the checkpoint's encoder has other weights than this one: give "
                "--fine-tune-encoder only if it was trained so"
            )
        encoder.load_state_dict(weights)
        return encoder

    def load_frozen_parts(self, task: Any) -> None:
        cfg = self.cfg
        if cfg.pretrained_encoder:
            if start := cfg.frozen_forward or task.starting_checkpoint():
                self.use_encoder(self._stored_encoder(read_checkpoint(start)["model"]))
                stored = trained_with(Path(start), "model")["pretrained_encoder"]
                if stored != cfg.pretrained_encoder:
                    warn_once(f"{start} brings its encoder {stored}, which serves instead")
            else:
                named = (cfg.pretrained_encoder, cfg.fine_tune_encoder, cfg.max_positions)
                self.use_encoder(PretrainedEncoder.named(*named))
        super().load_frozen_parts(task)
        if cfg.frozen_forward is None:
            self.forward_model.read_training_pairs(task.training_shards())
        if self.contrastive:
            self.contrastive.shards = task.joint_shards()
        if cfg.pretrained_encoder and not cfg.fine_tune_encoder:
            self._cache_states(task)

    def _cache_states(self, task: Any) -> None:
        reader, cfg = self.forward_model.reader, task.cfg
        name = f"states-{reader.encoder.digest()}.sqlite"
        path = Path(cfg.encoder_cache or cfg.training_folder, name)
        reader.encoder.stored = StateCache(path, reader.encoder.width, cfg.encoder_cache_size)
        reader.fill_cache(task.joint_shards(), bool(self.contrastive), task.training_device)


register_sizes("mmi_nat")
register_sizes("mmi_dag")
