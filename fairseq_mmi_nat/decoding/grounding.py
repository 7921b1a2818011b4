"""Keeping a freely generated reply from stating a detail that its conversation lacks."""

from dataclasses import replace

from fairseq_mmi_nat.decoding.candidate import Candidate, Tokens
from fairseq_mmi_nat.decoding.constraints import Constraints
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.placeholders.filling import grounded


def blanks_facts(vocabulary: Vocabulary, options: DecodingOptions) -> bool:
    if options.invented_facts:
        return options.invented_facts == "blank"
    return bool(vocabulary.facts.known_dialogue(vocabulary.context_turns, options.calibration))


def grounded_nbest(
    candidates: list[Candidate],
    source: Tokens,
    vocabulary: Vocabulary,
    options: DecodingOptions,
    constraints: Constraints,
) -> list[Candidate]:
    """The first `nbest` candidates that still differ once their made-up details are blanked.

    A blank is better than a ban, under which the search would state some other number.
    """
    if not candidates or candidates[0].text is not None or not blanks_facts(vocabulary, options):
        return candidates[: options.nbest]
    said = "\n".join([vocabulary.whole_text(source), *(options.require_words or ())])
    forced = vocabulary.text(constraints.automata.forced.tolist())
    # The characters of the prefix, which are the user's own.
    typed = max(len(forced), len(vocabulary.codec.normalise(options.prefix or "")))
    kept, blanked = [], set()
    for candidate in candidates:
        text = vocabulary.text(candidate.tokens)
        if (safe := grounded(text, said, typed)) == text:
            kept.append(candidate)
        elif safe not in blanked or options.sampling:
            kept.append(replace(candidate, grounded=safe))
        blanked.add(safe)
        if len(kept) == options.nbest:
            break
    return kept
