"""The interface of backward models of single tokens, p(x | y_t), and the registry of them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from fairseq.data import Dictionary
from torch import Tensor, nn

from fairseq_mmi_nat.decoding.options import COUNTS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.loss import LossTerm
from fairseq_mmi_nat.tensors import Sentences, Slots


class BackwardScorer(ABC):
    """What decoding asks of a backward model."""

    @abstractmethod
    def score(self, source: Sentences, slots: Slots, tokens: Tensor, budget: int) -> Tensor:
        """[P, K] log p(x | y_t) of each candidate in `tokens` [P, K], within `budget` bytes."""

    @abstractmethod
    def score_all(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """[P, V] `score` of every token, for the slots where `upper_bound` rules out too few."""

    def upper_bound(self, source: Sentences, slots: Slots, budget: int) -> Tensor | None:
        """[B, V] an upper bound on each token's score in any of these slots of a sentence.

        With it the search is exact over the whole vocabulary. Without it only the forward
        model's top tokens are scored.
        """
        return None

    def neutral_score(self, source: Sentences) -> Tensor | None:
        """[B] log p(x). A token's score minus this is its PMI with the source, called its gain.

        Without it, the lowest score among a slot's candidates serves, or in a graph that of
        the placeholder.
        """
        return None

    def word_gains(self, source: Sentences, budget: int) -> Tensor | None:
        """[B, V] each token's gain when its position and L_y are unknown, as in a graph's search.

        Without it, the model only rescores the texts that the search has found.
        """
        return None


class TrainedBackward(nn.Module, ABC):
    """Whatever --backward-models can name. It is built from (cfg, embedding, dictionary)."""

    @abstractmethod
    def loss(self, source: Sentences, target: Sentences, smoothing: float) -> LossTerm:
        """Minus log p(x | y), as in Eq. 6, or an estimate of it, summed over the pairs."""


class BackwardModel(TrainedBackward, BackwardScorer):
    """A backward model that trains beside the forward model. Implement `loss` and `score`.

    `self.embedding` is shared with the forward model. `self.cache` may hold whatever is derived
    from the weights: it is emptied when training goes on or the model changes device or type.
    """

    def __init__(self, cfg: NatConfig, embedding: nn.Embedding, dictionary: Dictionary) -> None:
        super().__init__()
        self.cfg = cfg
        self.embedding = embedding
        self.cache: dict[Any, Any] = {}

    def score_all(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        tokens = torch.arange(self.embedding.num_embeddings, device=slots.sentence.device)
        return self.score(source, slots, tokens.expand(len(slots), -1), budget)

    def train(self, mode: bool = True) -> "BackwardModel":
        if mode:
            self.cache.clear()
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.cache.clear()
        return super()._apply(*args, **kwargs)


BACKWARD_MODELS: dict[str, type[TrainedBackward]] = {}
Registered = TypeVar("Registered", bound=type[TrainedBackward])


def register_backward_model(name: str) -> Callable[[Registered], Registered]:
    """Make a class known to --backward-models, --backward-model and the system `nat-NAME`."""

    def register(model: Registered) -> Registered:
        if name in BACKWARD_MODELS or not name.isidentifier():
            raise ValueError(f"the backward model name {name!r} is taken or is no identifier")
        BACKWARD_MODELS[name] = model
        return model

    return register


def backward_model_type(name: str) -> type[TrainedBackward]:
    if name == COUNTS and name not in BACKWARD_MODELS:
        raise UserError(
            "IBM model 1 is not trained with the network: take it out of --backward-models, "
            "and run `mmi-nat counts` on the run"
        )
    if name not in BACKWARD_MODELS:
        raise UserError(
            f"no backward model {name!r} is registered: choose from "
            f"{', '.join(BACKWARD_MODELS)}, or give the package that defines it as --user-dir"
        )
    return BACKWARD_MODELS[name]
