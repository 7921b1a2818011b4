"""What in the texts would make the figures mislead."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from fairseq_mmi_nat.common.tokenizers import misfit
from fairseq_mmi_nat.common.writing import lacks_spaces
from fairseq_mmi_nat.evaluation.text import ScoringOptions, count_subword_lines

REFERENCES = "the reference text"


def _uncomposed_share(lines: Sequence[str]) -> float | None:
    """Of the lines that could differ in form, those that are not NFC."""
    forms = [unicodedata.is_normalized("NFC", line) for line in lines if not line.isascii()]
    return forms.count(False) / len(forms) if forms else None


def _form_doubts(texts: Mapping[str, Sequence[str]], references: Sequence[str]) -> Iterator[str]:
    if (theirs := _uncomposed_share(references)) is None:
        return
    for name, lines in texts.items():
        if (own := _uncomposed_share(lines)) is None:
            continue
        (low, composed, _), (high, other, text) = sorted(
            [(own, name, lines), (theirs, REFERENCES, references)], key=lambda side: side[0]
        )
        if high > 2 * low + 0.01:
            is_nfd = all(unicodedata.is_normalized("NFD", line) for line in text)
            yield (
                f"{other} is {'in Unicode form NFD' if is_nfd else 'not all in one Unicode form'} "
                f"and {composed} in NFC, so letters that look the same do not match: "
                "save both in NFC"
            )


def _copy_doubts(systems: Mapping[str, Sequence[Sequence[str]]]) -> Iterator[str]:
    for name, runs in systems.items():
        texts = [tuple(run) for run in runs]
        if copy := next((i for i, text in enumerate(texts) if text in texts[:i]), None):
            yield (
                f"runs {texts.index(texts[copy]) + 1} and {copy + 1} of {name} have the same text: "
                "if they are one model and not two seeds, the deviation and p come out too small"
            )


def find_doubts(
    systems: Mapping[str, Sequence[Sequence[str]]],
    all_references: Sequence[Sequence[str]],
    sources: Sequence[str] | None,
    options: ScoringOptions,
) -> Iterator[str]:
    """`systems` has the lines of each of a system's runs."""
    references, *others = all_references
    compared = {f"reference {number}": lines for number, lines in enumerate(others, 2)}
    compared |= {name: list(chain(*runs)) for name, runs in systems.items()}
    texts = {REFERENCES: references, **compared}
    for name, lines in texts.items():
        if count := count_subword_lines(lines):
            yield (
                f"{name} still holds sub-word marks (@@ or \u2581) in {count} of its lines: "
                "join the pieces first, or the figures cannot be compared with others"
            )
    misfits = (misfit(options.tokenize, lines, name) for name, lines in texts.items())
    if first := next(filter(None, misfits), None):
        yield first
    if options.tokenized_bleu and lacks_spaces(references):
        yield f"--tokenized-bleu finds words by spaces, and {REFERENCES} has none: leave it out"
    yield from _form_doubts({**compared, "the source text": sources or []}, references)
    yield from _copy_doubts(systems)
