"""What in the texts would make the figures mislead."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from fairseq_mmi_nat.evaluation.text import ScoringOptions, count_subword_lines
from fairseq_mmi_nat.tokenizers import misfit
from fairseq_mmi_nat.writing import lacks_spaces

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


def find_doubts(
    systems: Mapping[str, Sequence[str]],
    references: Sequence[str],
    sources: Sequence[str] | None,
    options: ScoringOptions,
) -> Iterator[str]:
    """`systems` has the lines of all of a system's runs."""
    texts = {REFERENCES: references, **systems}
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
    yield from _form_doubts({**systems, "the source text": sources or []}, references)
