"""SubRip, WebVTT and SubStation files. A cue is a turn, unless dashes split it or it runs on."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.corpora.captions import join_ellipses, marks_new_speaker, spoken
from fairseq_mmi_nat.corpora.inputs import find_files, plain_name, read_document
from fairseq_mmi_nat.corpora.turns import DamagedFile, Reading, Turn
from fairseq_mmi_nat.errors import import_extra

HINT = "subtitles needs cues of speech that lie within --max-gap seconds of each other"
MAX_CUES_PER_TURN = 4
"""Captions without capitals or full stops would otherwise become a single turn."""

_TAG = re.compile(r"</?[A-Za-z][^>]*>|<[\d:.]+>")
_DASH_INSIDE_LINE = re.compile(r"(?<=[.?!]) +(?=- ?\w)")
_VTT_CUE = re.compile(r"^.*\d\s*-->\s*\d.*(?:\n.*\S.*)*", re.MULTILINE)


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.srt", "*.vtt", "*.ass", "*.ssa"])]


def _load_cues(path: Path, reading: Reading) -> list[Any]:
    pysubs2 = import_extra("pysubs2", "corpora")
    text = read_document(path, reading.encoding)
    if text.lstrip().startswith("WEBVTT"):
        # pysubs2 would read notes and cue names as the text of the cue before them.
        text = "\n\n".join(["WEBVTT", *_VTT_CUE.findall(text)])
    try:
        cues = pysubs2.SSAFile.from_string(text)
    except (pysubs2.Pysubs2Error, ValueError, LookupError) as error:
        raise DamagedFile(
            f"{path} is not an SRT, VTT or ASS file ({error}): check --format and --encoding"
        ) from error
    shown = [cue for cue in cues if cue.end > cue.start and not (cue.is_comment or cue.is_drawing)]
    return sorted(shown, key=lambda cue: cue.start)


def _speeches(text: str) -> list[tuple[str, bool]]:
    """Split a cue by speaker into (speech, whether a dash or a name marks its start)."""
    parts: list[list[str]] = []
    for line in _DASH_INSIDE_LINE.sub("\n", html.unescape(_TAG.sub("", text))).split("\n"):
        if not parts or marks_new_speaker(line):
            parts.append([])
        parts[-1].append(line)
    speeches = [(spoken(" ".join(part)), marks_new_speaker(part[0])) for part in parts]
    return [(speech, marked) for speech, marked in speeches if speech]


def _runs_on(before: str, after: str) -> bool:
    if before.endswith(("...", "…")):
        return after.startswith(("...", "…")) or after[0].islower()
    return before.endswith(",") or (before[-1] not in ".?!" and after[0].islower())


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    turns: list[Turn] = []
    last_end, last_speaker, merged = -1, "", 0
    for cue in _load_cues(path, reading):
        speeches = _speeches(cue.plaintext)
        if not speeches:
            reading.skipped["captions without speech"] += 1
            continue
        opens = not turns or cue.start - last_end > reading.max_gap * 1000
        for text, marked in speeches:
            if opens or marked or cue.name != last_speaker:
                continues = False
            else:
                continues = bool(cue.name) or (
                    merged < MAX_CUES_PER_TURN and _runs_on(turns[-1].text, text)
                )
            if continues:
                turns[-1].text = join_ellipses(f"{turns[-1].text} {text}")
            else:
                turns.append(Turn(text, plain_name(path), opens))
            opens, merged = False, merged + 1 if continues else 1
        last_end, last_speaker = max(last_end, cue.end), cue.name
    yield from turns
