"""What a set of checkpoints offers to decoding, and which flags it can serve."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fairseq.models.transformer import TransformerModelBase
from torch import nn

from fairseq_mmi_nat.decoding.candidate import NotFiniteError
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.ar_pair import ArDirections, ArPair
from fairseq_mmi_nat.models.critic import Critic
from fairseq_mmi_nat.models.lexical import LexicalModel
from fairseq_mmi_nat.models.nat_pair import NatPair

DEFAULT_LAMBDA = 0.5


class Ensemble:
    def __init__(
        self,
        in_path: Sequence[nn.Module],
        in_backward_path: Sequence[nn.Module] = (),
        in_lexical_path: Sequence[nn.Module] = (),
    ) -> None:
        self.models: list[Any] = [*in_path, *in_backward_path, *in_lexical_path]
        self.nat = [model for model in in_path if isinstance(model, NatPair)]
        self.ar = ArDirections.of(in_path, in_backward_path)
        self.critics = [model for model in in_path if isinstance(model, Critic)]
        self.lexical = [_lexical_model(model) for model in in_lexical_path]
        if not all(
            isinstance(m, NatPair | ArPair | Critic | TransformerModelBase) for m in in_path
        ):
            raise UserError(
                "--task mmi cannot decode this kind of model: give mmi_nat, mmi_ar or stock "
                "transformer checkpoints, or use the task that it was trained with"
            )
        if not self.ar.forward and (self.ar.backward or self.critics or not self.nat):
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
    def backward_names(self) -> list[str]:
        return list(dict.fromkeys(name for pair in self.nat for name in pair.backward_models))

    def settle(self, options: DecodingOptions) -> DecodingOptions:
        """Fill in the defaults that depend on the checkpoints, and refuse what they cannot do."""
        names, nat = self.backward_names, bool(self.nat)
        refusals = {
            "--mmi-lambda is the NAT model's weight and --path has none: "
            "add a NAT checkpoint, or use --rerank-lambda": options.mmi_lambda and not nat,
            "--ngram-lm, --refine-passes and --backward-model act on a NAT model: add one to "
            "--path, or drop them": not nat
            and (options.ngram_lm or options.refine_passes > 1 or options.backward_model),
            "the NAT checkpoint has no backward model: give --mmi-lambda 0, "
            "or train one with --frozen-forward": options.mmi_lambda and not names,
            f"the NAT checkpoint has no backward model {options.backward_model!r}: choose from "
            f"{names}, or train it with --backward-models": options.backward_model
            not in (None, *names),
            "--refine-passes needs a model that has seen target tokens: train it with "
            "--mask-predict, or drop the flag": options.refine_passes > 1
            and not all(pair.forward_model.trained_to_refine for pair in self.nat),
            "--rerank-lambda needs an AR backward model: add an mmi_ar checkpoint to --path or a "
            "stock one to --backward-path, or give 0": options.rerank_lambda
            and not self.ar.backward,
            "--critic-weight needs a critic: add an mmi_critic checkpoint to --path": (
                options.critic_weight and not self.critics
            ),
            "--token-mmi-weight needs a lexical backward model: give a NAT checkpoint as "
            "--lexical-path": options.token_mmi_weight and not self.lexical,
            "--critic-weight, --token-mmi-weight and --diversity-rate act on beam search: take "
            "the NAT checkpoint out of --path, or drop them": nat
            and (options.critic_weight or options.token_mmi_weight or options.diversity_rate > 0),
            "--critic-weight and --diversity-rate both choose the beam: give one of them": (
                options.critic_weight and options.diversity_rate > 0
            ),
            "--source-orders gives one output per line: drop --nbest": (
                options.source_orders and options.nbest > 1
            ),
        }
        for message, applies in refusals.items():
            if applies:
                raise UserError(message)
        return replace(
            options,
            mmi_lambda=_default(options.mmi_lambda, bool(names)),
            rerank_lambda=_default(options.rerank_lambda, bool(self.ar.backward)),
            backward_model=options.backward_model or next(iter(names), None),
        )


def _default(given: float | None, available: bool) -> float:
    return given if given is not None else DEFAULT_LAMBDA * available


def _lexical_model(model: nn.Module) -> LexicalModel:
    if not isinstance(model, NatPair) or "lexical" not in model.backward_models:
        raise UserError(
            "--lexical-path needs a NAT checkpoint trained with a lexical backward model"
        )
    return model.backward_models["lexical"]
