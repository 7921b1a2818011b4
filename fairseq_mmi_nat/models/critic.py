"""`--arch mmi_critic`: predicts a reply's backward score from its prefix (Li et al. 2017)."""

from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor, nn

from fairseq_mmi_nat.common.flags import flag
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models import ar_pair
from fairseq_mmi_nat.models.base import StampedModel
from fairseq_mmi_nat.models.checkpoints import load_models
from fairseq_mmi_nat.models.loss import LossTerm
from fairseq_mmi_nat.tensors import Sentences, default_budget, pick


@dataclass
class CriticConfig(FairseqDataclass):
    frozen_pair: Optional[str] = flag(
        None, "AR checkpoints that the critic is for; a stock backward one goes in --backward-path"
    )
    critic_dim: int = flag(256, "width of the two hidden layers")
    max_positions: int = flag(1024, "longest sentence in tokens, </s> included; longer are cut")


@register_model("mmi_critic", dataclass=CriticConfig)
class Critic(StampedModel):
    """An MLP on a frozen decoder's states. Its checkpoint has a few of that decoder's weights."""

    config_type = CriticConfig
    decoder_trace: Tensor

    def __init__(self, cfg: CriticConfig, dictionary: Dictionary) -> None:
        super().__init__(cfg, dictionary)
        width = cfg.critic_dim
        # Lazy: the decoder's width comes from the frozen pair, or from the stored weights.
        self.layers = nn.Sequential(
            nn.LazyLinear(width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )
        self.register_buffer("decoder_trace", torch.zeros(8))
        self.pair = ar_pair.ArDirections([], [])

    def load_frozen_parts(self, task: Any) -> None:
        self.read_pair(task)
        decoder = self.pair.forward[0].decoder
        self.layers(torch.zeros(1, decoder.output_embed_dim))
        self.decoder_trace.copy_(_trace(decoder))

    def read_pair(self, task: Any) -> None:
        self.pair = ar_pair.ArDirections.of(
            load_models(self.cfg.frozen_pair, task),
            load_models(task.cfg.backward_path, task, backward=True),
        )
        if len(self.pair.forward) != 1 or not self.pair.backward:
            raise UserError(
                "the critic needs one AR forward model and a backward one: give an mmi_ar "
                "checkpoint as --frozen-pair, or a stock one there and one in --backward-path"
            )

    def ready_for_validation(self, task: Any) -> None:
        if not self.pair.forward:
            self.read_pair(task)
            if not self.fits(self.pair.forward[0].decoder):
                raise UserError(
                    f"the critic was fitted to another model than {self.cfg.frozen_pair}: name "
                    "its own, as in --model-overrides \"{'frozen_pair': 'ar.pt'}\""
                )

    def fits(self, decoder: Any) -> bool:
        return torch.allclose(self.decoder_trace.float(), _trace(decoder), atol=1e-3)

    def value(self, states: Tensor) -> Tensor:
        """The expected log p(x|y) per source token, from the forward decoder's states."""
        return self.layers(states)[..., 0].float()

    def examples(self, source: Sentences, target: Sentences) -> tuple[Tensor, Tensor]:
        """The state after each gold prefix [P, D], the whole reply with </s> too, and its goal.

        Off the CPU the rows include padding, as with `pick`.
        """
        like = next(self.parameters())
        for model in (*self.pair.forward, *self.pair.backward):
            model.to(like)
        with torch.no_grad():
            model, ended = self.pair.forward[0], target.with_eos()
            inputs = nn.functional.pad(ended.tokens, (1, 0), value=EOS)
            encoded = ar_pair.encode(model, source)
            states = ar_pair.decoder_states(model.decoder, inputs, encoded)[:, 1:]
            log_probs = ar_pair.token_log_probs(
                self.pair.backward, target, None, source, default_budget(like.device) // 2
            )
            goals = log_probs.sum(1) / source.with_eos().lengths
        return pick(states, ended.mask), pick(goals[:, None].expand_as(ended.tokens), ended.mask)

    def forward(
        self, source: Sentences, target: Sentences, smoothing: float = 0.0
    ) -> dict[str, LossTerm]:
        states, goals = self.examples(source, target)
        mask = target.with_eos().mask
        real, count = pick(mask, mask), mask.sum()
        error, goals = ((self.value(states) - goals) * real).square().sum(), goals * real
        return {
            "critic_error": LossTerm(error, error.detach(), count),
            "goal_mean": LossTerm(None, goals.sum(), count),
            "goal_square": LossTerm(None, goals.square().sum(), count),
        }


def _trace(decoder: Any) -> Tensor:
    return decoder.layers[-1].fc2.weight.detach()[0, :8].float()
