"""What `evaluate` takes besides the systems' output, and the checks on it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.common.tokenizers import AUTO, TOKENIZERS
from fairseq_mmi_nat.errors import UserError

References = Sequence[str] | Sequence[Sequence[str]]
"""One reference for each test line or, as in sacrebleu, several such lists."""
Runs = Sequence[Sequence[str]]
"""A system's output: one list of lines for each seed that it was trained with."""

MIN_TRAINING_CONTEXTS = 20
MAX_EXTRA_PAIRS = 100_000


@dataclass(frozen=True)
class ScoringOptions:
    """How text is tokenised and compared.

    Args:
        tokenize: The sacrebleu tokeniser, for BLEU and for every measure that counts tokens.
            "auto" is 13a, unless the references are in a script without spaces.
        lowercase: Ignore case in BLEU and chrF. The other measures always do.
        stopwords: The stop words. None is scikit-learn's list for English text, and else no list.
        tokenized_bleu: Add tokenised BLEU. Give the language for Moses's tokeniser, such as "de",
            or "none" for text that is tokenised already.
        compound_split: Split hyphenated words for tokenised BLEU, as WMT En-De papers do.
    """

    tokenize: str = AUTO
    lowercase: bool = False
    stopwords: frozenset[str] | None = None
    tokenized_bleu: str | None = None
    compound_split: bool = False

    def __post_init__(self) -> None:
        if self.tokenize not in TOKENIZERS:
            raise UserError(f"{self.tokenize} is no tokeniser: choose from {', '.join(TOKENIZERS)}")
        language = self.tokenized_bleu
        if language is not None and not re.fullmatch("none|[a-z]{2,3}", language):
            raise UserError(
                f"--tokenized-bleu got {language}: give a language code such as de, "
                "or none for text that is tokenised already"
            )
        if self.compound_split and language is None:
            raise UserError("--compound-split applies to tokenised BLEU: add --tokenized-bleu LANG")


def reference_sets(references: References) -> list[list[str]]:
    """Return one list of lines for each reference, whether one or several were given."""
    lines = [line for line in references if isinstance(line, str)]
    sets = [lines] if lines else list(map(list, references))
    if not any(sets):
        raise UserError("the references are empty: give a file with one reference a line")
    is_mixed = 0 < len(lines) < len(references)
    if is_mixed or not all(isinstance(line, str) for texts in sets for line in texts):
        raise UserError("the references must be a list of lines, or a list of such lists")
    for number, texts in enumerate(sets, 1):
        if len(texts) != len(sets[0]):
            raise UserError(
                f"reference {number} has {len(texts)} lines and the first has {len(sets[0])}: "
                "give each reference one line for each test line"
            )
    return sets


@dataclass(frozen=True)
class AdversarialData:
    """The adversarial evaluator's training set. It should share no pair with the test set.

    Args:
        contexts: The training contexts: at least 20, and better a few thousand.
        human_replies: The human reply to each context.
        replies: Each system's replies to the contexts. A system that is left out is not measured.
        extra_pairs: More (context, human reply) pairs, which teach the evaluator what goes with
            what. Only the first 100,000 are used. They may include the pairs above.
    """

    contexts: Sequence[str]
    human_replies: Sequence[str]
    replies: Mapping[str, Sequence[str]]
    extra_pairs: Sequence[tuple[str, str]] = ()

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

    def check_systems(self, names: Sequence[str]) -> None:
        if unknown := [name for name in self.replies if name not in names]:
            raise UserError(
                f"there are training replies for {unknown[0]}, which is not being evaluated: "
                f"name one of {', '.join(names)}"
            )
