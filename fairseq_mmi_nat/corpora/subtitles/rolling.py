"""Rolling and paint-on captions, where a cue repeats what is still on the screen."""

from dataclasses import replace
from itertools import groupby, pairwise

from fairseq_mmi_nat.corpora.captions import ends_sentence
from fairseq_mmi_nat.corpora.subtitles.cues import Cue, Line
from fairseq_mmi_nat.corpora.turns import Reading

SCREEN_ROWS = 15
LONGEST_FLICKER = 1000
"""Milliseconds without a cue after which the same line is taken to be said again."""
LONGEST_FLASH = 50
"""YouTube holds the old line for 10 ms before it scrolls. Nobody speaks that fast."""
STEPS_OF_A_STRETCH = 4
"""So many steps in a row show a live part in a file that does not roll otherwise."""


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _grows_into(old: Line, new: Line) -> bool:
    if old.voice != new.voice:
        return False
    if new.text.startswith(old.text):
        return True
    # Live captions mend capitals and commas while the sentence lasts.
    start = _letters(old.text)
    return bool(start) and not ends_sentence(old.text) and _letters(new.text).startswith(start)


def _carried(before: Cue, cue: Cue) -> int:
    """Count the top lines of a cue that end the one before. The last of them may have grown."""
    for count in range(min(len(before.lines), len(cue.lines), SCREEN_ROWS), 0, -1):
        old, new = before.lines[-count:], cue.lines[:count]
        if old[:-1] == new[:-1] and _grows_into(old[-1], new[-1]):
            scrolls = len(cue.lines) > count and old == new
            return count if scrolls or cue.start - before.end <= LONGEST_FLICKER else 0
    return 0


def _is_step(before: Cue, cue: Cue) -> bool:
    """Whether the screen moved on, where a film would merely have "Go!" and "Go! Go!"."""
    old, new = (
        {_letters(word) for line in shown.lines for word in line.text.split()}
        for shown in (before, cue)
    )
    return old != new or cue.end - cue.start <= LONGEST_FLASH


def _repeated_lines(cues: list[Cue]) -> list[int]:
    """For each cue, how many lines it repeats because the captions roll there."""
    carried = [0, *(_carried(before, cue) for before, cue in pairwise(cues))]
    steps = [bool(n) and _is_step(cues[i - 1], cues[i]) for i, n in enumerate(carried)]
    if sum(steps) >= max(2, 0.4 * len(cues)):
        return carried
    repeated = []
    for _, run in groupby(range(len(cues)), lambda index: bool(carried[index])):
        stretch = list(run)
        rolls = sum(steps[index] for index in stretch) >= STEPS_OF_A_STRETCH
        repeated += [carried[index] if rolls else 0 for index in stretch]
    return repeated


def unroll(cues: list[Cue], reading: Reading) -> list[Cue]:
    """Give each line once, in its last form, in the cue that first showed it."""
    kept: list[Cue] = []
    for cue, repeated in zip(cues, _repeated_lines(cues), strict=True):
        if repeated:
            reading.skipped["lines that rolling captions repeat"] += repeated
            kept[-1].lines[-1] = cue.lines[repeated - 1]
        if repeated and repeated == len(cue.lines):
            kept[-1].end = max(kept[-1].end, cue.end)
        else:
            kept.append(replace(cue, lines=cue.lines[repeated:], rolls=bool(repeated)))
    return kept
