"""What the adversarial evaluator and the report take besides the systems' test output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.errors import UserError

MIN_TRAINING_CONTEXTS = 20
MAX_EXTRA_PAIRS = 100_000


@dataclass(frozen=True)
class AdversarialData:
    """The evaluator's training set. It should share no pair with the test set."""

    contexts: Sequence[str]
    human_replies: Sequence[str]
    replies: Mapping[str, Sequence[str]]
    """Each system's replies to the contexts. A system that is left out is not measured."""
    extra_pairs: Sequence[tuple[str, str]] = ()
    """More (context, human reply) pairs, which teach it what goes with what.

    Only the first MAX_EXTRA_PAIRS are used. They may include the pairs above.
    """

    def __post_init__(self) -> None:
        size = len(self.contexts)
        for name, lines in [("the human side", self.human_replies), *self.replies.items()]:
            if len(lines) != size:
                raise UserError(
                    f"{name} has {len(lines)} training replies for {size} training contexts: "
                    "give one reply for each context"
                )
        if size < MIN_TRAINING_CONTEXTS:
            raise UserError(
                f"the adversarial evaluator has {size} training contexts: "
                f"give it at least {MIN_TRAINING_CONTEXTS}, and better a few thousand"
            )


@dataclass(frozen=True)
class SweepPoint:
    """One system's measures at one weight of the backward model."""

    system: str
    mmi_lambda: float
    bleu: float
    chrf: float
    distinct2: float
    repeat_rate: float
    tuned: bool = False
    """Whether this is the weight that the system decodes with."""

    @classmethod
    def of(
        cls, system: str, weight: float, scores: Mapping[str, float], tuned: bool = False
    ) -> "SweepPoint":
        shown = {key: scores[key] for key in ("bleu", "chrf", "distinct2", "repeat_rate")}
        return cls(system, weight, tuned=tuned, **shown)


@dataclass(frozen=True)
class Explanation:
    """What each model gave to each token of one reply, in nats."""

    system: str
    source: str
    tokens: Sequence[str]
    forward: Sequence[float]
    """Log-probabilities."""
    backward: Sequence[float] | None = None
    """Signed gains: above 0, the token makes the source more likely."""
    lm: Sequence[float] | None = None
    """Log-probabilities."""

    def __post_init__(self) -> None:
        for values in (self.forward, self.backward, self.lm):
            if values is not None and len(values) != len(self.tokens):
                raise ValueError(f"{len(values)} values for {len(self.tokens)} tokens")
