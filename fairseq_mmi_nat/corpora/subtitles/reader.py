"""SubRip, WebVTT and SubStation files. A turn is what one speaker says, or else a sentence."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.captions import FULL_STOPS, ends_sentence, join_ellipses
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.corpora.speakers import labels_each_change
from fairseq_mmi_nat.corpora.subtitles.bilingual import one_language
from fairseq_mmi_nat.corpora.subtitles.cues import load_cues, unroll
from fairseq_mmi_nat.corpora.subtitles.speeches import Mark, Speech, split_speeches, with_bare_names
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Reading, Turn

MAX_CUES_PER_TURN = 4
"""Captions without capitals or full stops would otherwise become a single turn."""
MAX_ROLLING_LINES_PER_TURN = 12
"""With full stops they may run longer, because rolling lines are short."""

_ELLIPSES = ("...", "…")
_COMMAS = (",", "，", "、", "،")
_FULL_STOP = re.compile(rf"(?<!\.)\.(?!\S)|[{FULL_STOPS.replace('.', '')}]")
_BETWEEN_SENTENCES = re.compile(r"(?:(?:\w{4}|\b[a-z]{2,3})\. |[?!؟।] |[。？！])(?=\w)")
"""A short word with a capital before the full stop may be a title, such as Dr."""


class _Habits:
    """One file's conventions, which decide whether a cue without a mark continues a turn."""

    def __init__(self, speeches: list[Speech]) -> None:
        texts = [speech.text for speech in speeches]
        dashes = sum(speech.mark is Mark.DASH and not speech.speaker for speech in speeches)
        chevrons = sum(speech.mark is Mark.CHEVRONS for speech in speeches)
        by_labels = labels_each_change([speech.speaker for speech in speeches], dashes)
        self.marks_each_change = by_labels or chevrons > max(dashes, len(texts) / 100)
        ended = sum(map(ends_sentence, texts))
        with_stop = sum(bool(_FULL_STOP.search(text)) for text in texts)
        self.ends_sentences = ended > len(texts) / 2 or with_stop > len(texts) / 10
        # Many files in Chinese, Japanese or Arabic end only questions and exclamations.
        ended_by_stop = sum(text[-1] in FULL_STOPS for text in texts)
        self.has_full_stops = ended_by_stop >= max(1, (len(texts) - ended) / 2)
        self.all_capitals = sum(map(str.isupper, texts)) > len(texts) / 2


def _runs_on(parts: list[str], speech: Speech, habits: _Habits) -> bool:
    before, after = parts[-1], speech.text
    rolls = speech.cue.rolls and habits.ends_sentences
    if len(parts) >= (MAX_ROLLING_LINES_PER_TURN if rolls else MAX_CUES_PER_TURN):
        return False
    if before.endswith(_ELLIPSES):
        return after.startswith(_ELLIPSES) or after[0].islower()
    if before.endswith(_COMMAS):
        return True
    if after[0].islower():
        return not ends_sentence(before[-1])
    # Where no small letter can show it, the lack of a full stop does.
    caseless = habits.all_capitals or (after[0].isalpha() and not after[0].isupper())
    unfinished = not ends_sentence(before) and before[-1] not in "-–—~～"
    return unfinished and habits.ends_sentences and (rolls or (caseless and habits.has_full_stops))


def _cut_after_sentences(speeches: list[Speech]) -> Iterator[Speech]:
    """Rolling lines seldom end where a sentence does, so a turn must be able to end inside one."""
    for speech in speeches:
        may_cut = speech.cue.rolls and not speech.speaker and not ends_sentence(speech.text)
        cuts = [cut.end() for cut in _BETWEEN_SENTENCES.finditer(speech.text)] if may_cut else []
        if cuts:
            yield replace(speech, text=speech.text[: cuts[-1]].rstrip())
            yield replace(speech, text=speech.text[cuts[-1] :], mark=None)
        else:
            yield speech


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    shown = unroll(load_cues(path, reading), reading)
    cues = [cue for cue in shown if cue.lines]
    reading.skipped[Expected("captions without speech")] += len(shown) - len(cues)
    if not reading.keep_labels:
        cues = with_bare_names(cues)
    speeches = split_speeches(one_language(cues, path, reading), reading)
    habits = _Habits(speeches)
    turns: list[tuple[list[str], bool]] = []
    last_end, last_cue = 0, None
    speaker = ""
    for speech in _cut_after_sentences(speeches):
        cue = speech.cue
        silence = cue.start - last_end > reading.max_gap * 1000
        opens = not turns or (cue is not last_cue and (silence or cue.after_loss))
        if speech.speaker or speech.mark:
            same = bool(speaker) and speech.speaker == speaker
            continues = same and not (speech.mark is Mark.DASH and cue is last_cue)
            speaker = speech.speaker
        else:
            continues = not opens and (
                habits.marks_each_change or _runs_on(turns[-1][0], speech, habits)
            )
            speaker = speaker if continues or habits.marks_each_change else ""
        if continues and not opens:
            turns[-1][0].append(speech.text)
        else:
            turns.append(([speech.text], opens))
        last_end, last_cue = max(last_end, cue.end), cue
    for parts, opens in turns:
        yield Turn(join_ellipses(join_text(parts)), plain_name(path), opens)
