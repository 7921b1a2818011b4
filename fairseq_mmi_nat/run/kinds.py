"""Telling dialogue from translation, and what a run of translation knows of its sources."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.writing import (
    characters_and_words,
    composed,
    sample_text,
    unsegmented_writing,
    unspaced_writing,
)
from fairseq_mmi_nat.corpora.datasets.parallel import conversations_beside
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.text.lexicon import LEXICON, Lexicon
from fairseq_mmi_nat.text.lexicon_learning import SAMPLE, count_spellings, learn_lexicon

JUDGED_PAIRS = 5000


def is_dialogue(sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether both sides are in one language: the targets' words stand among the sources too.

    Half of them must, or fewer in a language whose words have so many forms that few recur.
    """
    texts = [sample_text(side) for side in (sources, targets)]
    if unspaced_writing(texts[0]) != unspaced_writing(texts[1]):
        return False
    split = characters_and_words if any(map(unsegmented_writing, texts)) else str.split
    known = {word for line in sources for word in split(composed(line).lower())}
    counts = Counter(word for line in targets for word in split(composed(line).lower()))
    shared = sum(count for word, count in counts.items() if word in known)
    recurring = sum(count for count in counts.values() if count > 1)
    return shared > min(counts.total() / 2, max(0.6 * recurring, counts.total() / 4))


def file_holds_dialogue(source: Path, first: Sequence[Sequence[str]]) -> bool:
    """Judge a file of sources, given the first pairs of its corpus."""
    # A desk's replies may share few words with its customers', but then `extract` has said so.
    if Path(plain_name(source)).suffix == ".src" and conversations_beside(source):
        return True
    return bool(first) and is_dialogue(*zip(*first, strict=True))


def holds_dialogue(run: Run) -> bool:
    """What the run records. An older one is judged by its pairs, as `train` does."""
    if run.facts.dialogue is not None:
        return run.facts.dialogue
    if not (split := next(filter(run.has_split, ("train", "valid")), None)):
        return False
    return is_dialogue(*(first_lines(run, run.binarised(split, lang)) for lang in run.langs))


def first_lines(run: Run, side: Any, count: int = JUDGED_PAIRS) -> list[str]:
    """The text of a binarised side's first lines."""
    return [run.text(side[row][:-1].tolist()) for row in range(min(len(side), count))]


def lexicon_of(run: Run) -> Lexicon | None:
    """A translation run's. An older one lacks the file, and its training pairs are read instead."""
    if (path := run.data_bin / LEXICON).exists():
        return Lexicon.load(path)
    if not run.codec.sentencepiece or holds_dialogue(run):
        return None
    if not (split := next(filter(run.has_split, ("train", "valid")), None)):
        return None
    sides = [run.binarised(split, lang) for lang in run.langs]
    sources, targets = (first_lines(run, side, SAMPLE) for side in sides)
    is_complete = split == "train" and len(sides[0]) <= SAMPLE
    pairs = list(zip(sources, targets, strict=True))
    return learn_lexicon(pairs, count_spellings(sources), is_complete)
