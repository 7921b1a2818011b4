"""Compare several systems' output, as in the paper's Table 1, and warn of misleading text."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.tokenizers import misfit
from fairseq_mmi_nat.common.writing import lacks_spaces
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.bootstrap import DEFAULT_RESAMPLES, estimate, resample
from fairseq_mmi_nat.evaluation.hits import Suggestions, hit_statistics
from fairseq_mmi_nat.evaluation.metrics import Scorer
from fairseq_mmi_nat.evaluation.options import (
    AdversarialData,
    References,
    Runs,
    ScoringOptions,
    reference_sets,
)
from fairseq_mmi_nat.evaluation.results import HUMAN, Evaluation, SystemResult
from fairseq_mmi_nat.evaluation.stopwords import NO_LIST
from fairseq_mmi_nat.evaluation.verdict import judge

logger = logging.getLogger(__name__)

_REFERENCES = "the reference text"
_SUBWORD_MARK = re.compile(r"\S@@(?:\s|$)|\u2581")


def evaluate(
    systems: Mapping[str, Runs],
    references: References,
    sources: Sequence[str] | None = None,
    *,
    baseline: str | None = None,
    adversarial: AdversarialData | None = None,
    options: ScoringOptions | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 1,
    suggestions: Mapping[str, Sequence[Suggestions]] | None = None,
) -> Evaluation:
    """Measure each system and the references, with bootstrap intervals and p-values.

    Args:
        systems: For each system's name, one list of lines for each of its runs (seeds).
        references: One reference for each test line or, as in sacrebleu, several such lists.
            BLEU and chrF use them all. The first stands for the human in everything else.
        sources: The source of each test line, for the echo rate and the adversarial evaluator.
        baseline: The system that p-values are against. Without one, there are none.
        adversarial: A training set for the adversarial evaluator, which otherwise does not run.
        options: How the text is tokenised, and whether to add tokenised BLEU.
        resamples: How many times the bootstrap draws the test lines.
        seed: The seed of every random draw.
        suggestions: For the hits: for each system and each of its runs, a list of texts for each
            test line, or for equally many first lines.

    Where a system is named "retrieval", the result has a verdict on the best of the others.
    """
    sets = reference_sets(references)
    _check_texts(systems, sets[0], sources)
    # Text in one form is left as it is, so that its scores are sacrebleu's own.
    if is_mixed := _forms_differ(sets[0], [*sets[1:], *chain(*systems.values()), sources or []]):
        sets = list(map(_in_nfc, sets))
        systems = {name: list(map(_in_nfc, runs)) for name, runs in systems.items()}
        sources = sources and _in_nfc(sources)
        adversarial = adversarial and _adversarial_in_nfc(adversarial)
    human, *other_references = sets
    hit_lines = _suggested_lines(systems, suggestions, len(human)) if suggestions else 0
    texts = {**systems, HUMAN: [human]}
    check_baseline(baseline, list(texts))
    scorer = Scorer(sets, options, sources)
    warnings = list(_warnings(systems, sets, scorer))
    for warning in warnings:
        logger.warning("warning: %s", warning)
    adversary = None
    if adversarial is not None:
        from fairseq_mmi_nat.evaluation.adversarial import Adversary  # scikit-learn is slow to load

        if sources is None:
            raise UserError("the adversarial evaluator reads the test contexts: give --src")
        adversarial.check_systems(list(systems))
        adversary = Adversary(adversarial, sources, human, scorer.tokens, seed)

    resampled, reliabilities = {}, {}
    measured = scorer.statistics(list(chain(*texts.values())))
    for name, runs in progress(texts.items(), "resampling", "systems"):
        statistics = [next(measured) for _ in runs]
        if adversary is not None and name in adversary.systems:
            verdicts, reliabilities[name] = adversary.measure(name, runs)
            statistics = [run | verdict for run, verdict in zip(statistics, verdicts, strict=True)]
        by_run = [resample(run, resamples, seed) for run in statistics]
        for run, lines in zip(by_run, (suggestions or {}).get(name, ()), strict=False):
            run.update(resample(hit_statistics(lines, sets), resamples, seed))
        resampled[name] = {key: [run[key] for run in by_run] for key in by_run[0]}

    results = {}
    for name, measures in resampled.items():
        rival = resampled[baseline] if baseline is not None and baseline != name else {}
        estimates = {key: estimate(runs, rival.get(key)) for key, runs in measures.items()}
        results[name] = SystemResult(texts[name], estimates, reliabilities.get(name))
    signatures = scorer.signatures() | {"bootstrap": f"resamples:{resamples}|seed:{seed}"}
    if baseline is not None and any(len(runs) > 1 for runs in systems.values()):
        signatures["bootstrap"] += "|runs:behrens-fisher"
    signatures |= {"unicode": "NFC"} if is_mixed else {}
    signatures |= {"hits": f"lines:{hit_lines}"} if hit_lines else {}
    verdict = judge(resampled, hit_lines)
    return Evaluation(results, sources, baseline, signatures, warnings, other_references, verdict)


def _suggested_lines(
    systems: Mapping[str, Runs], suggestions: Mapping[str, Sequence[Suggestions]], most: int
) -> int:
    """How many lines have suggestions. A paired test needs the same ones of every run."""
    ours, theirs = ({name: len(x[name]) for name in x} for x in (systems, suggestions))
    runs = list(chain(*suggestions.values()))
    if ours != theirs or any(isinstance(line, str) for line in chain(*runs)):
        raise UserError("each run of each system needs suggestions: a list of texts for each line")
    size, *others = set(map(len, runs))
    if others or not 0 < size <= most:
        raise UserError(f"every run needs suggestions for equally many lines, from 1 to {most}")
    return size


def check_baseline(baseline: str | None, names: Sequence[str]) -> None:
    if baseline is not None and baseline not in names:
        raise UserError(f"the baseline {baseline} is not a system: name one of {', '.join(names)}")


def _check_texts(
    systems: Mapping[str, Runs], references: Sequence[str], sources: Sequence[str] | None
) -> None:
    if HUMAN in systems:
        raise UserError(f"{HUMAN} names the references' row: give the system another name")
    for name, runs in systems.items():
        if not runs or any(isinstance(run, str) for run in runs):
            raise UserError(f"{name} needs a list of runs, each of them a list of lines")
    sizes = [(name, len(run)) for name, runs in systems.items() for run in runs]
    if sources is not None:
        sizes.append(("the source", len(sources)))
    for name, size in sizes:
        if size != len(references):
            raise UserError(
                f"{name} has {size} lines and the references have {len(references)}: "
                "give one line for each reference"
            )


def _warnings(systems: Mapping[str, Runs], sets: Runs, scorer: Scorer) -> Iterator[str]:
    """Yield a sentence for everything in the texts that would make the figures mislead."""
    references, *others = sets
    compared = {f"reference {number}": lines for number, lines in enumerate(others, 2)}
    compared |= {name: list(chain(*runs)) for name, runs in systems.items()}
    texts = {_REFERENCES: references, **compared}
    for name, lines in texts.items():
        if count := count_subword_lines(lines):
            yield (
                f"{name} still holds sub-word marks (@@ or \u2581) in {count} of its lines: "
                "join the pieces first, or the figures cannot be compared with others"
            )
    misfits = (misfit(scorer.options.tokenize, lines, name) for name, lines in texts.items())
    if first := next(filter(None, misfits), None):
        yield first
    if scorer.options.tokenized_bleu and lacks_spaces(references):
        yield f"--tokenized-bleu finds words by spaces, and {_REFERENCES} has none: leave it out"
    for name, runs in systems.items():
        copies = [tuple(run) for run in runs]
        if copy := next((i for i, run in enumerate(copies) if run in copies[:i]), None):
            yield (
                f"runs {copies.index(copies[copy]) + 1} and {copy + 1} of {name} have the same "
                "text: if they are one model and not two seeds, the deviation and p come out too "
                "small"
            )
    if scorer.stopwords.name == NO_LIST:
        yield (
            "there is a list of stop words only for English, so none are counted: "
            "give --stopwords FILE for this language"
        )


def count_subword_lines(lines: Sequence[str]) -> int:
    """Count the lines that still hold the marks of BPE or SentencePiece."""
    return sum(_SUBWORD_MARK.search(line) is not None for line in lines)


def _forms_differ(references: Sequence[str], texts: Runs) -> bool:
    """Whether a text's Unicode normal form clearly differs from the references'."""
    if (ours := _share_not_nfc(references)) is None:
        return False
    shares = (share for share in map(_share_not_nfc, texts) if share is not None)
    return any(max(ours, share) > 2 * min(ours, share) + 0.01 for share in shares)


def _in_nfc(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def _adversarial_in_nfc(data: AdversarialData) -> AdversarialData:
    return AdversarialData(
        _in_nfc(data.contexts),
        _in_nfc(data.human_replies),
        {name: _in_nfc(lines) for name, lines in data.replies.items()},
        [(context, reply) for context, reply in map(_in_nfc, data.extra_pairs)],
    )


def _share_not_nfc(lines: Sequence[str]) -> float | None:
    """Return the share of non-ASCII lines that are not in NFC, or None if all lines are ASCII."""
    is_nfc = [unicodedata.is_normalized("NFC", line) for line in lines if not line.isascii()]
    return is_nfc.count(False) / len(is_nfc) if is_nfc else None
