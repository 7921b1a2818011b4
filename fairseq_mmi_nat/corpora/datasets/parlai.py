"""ParlAI's two text formats: `1 text<tab>reply`, as in Persona-Chat, and `text:…<tab>labels:…`."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fairseq_mmi_nat.corpora.inputs import numbered_lines
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Reading, Turn
from fairseq_mmi_nat.errors import UserError

_NUMBERED = re.compile(r"(\d+)(?:\s|$)")
_PERSONA = re.compile(r"\s*(?:your|(?:your )?partner['’]s|their) persona ?:", re.IGNORECASE)
_SILENCE = re.compile(r"__silence__|<silence>|api_call\b.*", re.IGNORECASE)


class _Example(NamedTuple):
    episode: int
    text: str
    labels: str
    """Alternative replies, separated by |. The first is taken."""


def _examples(path: Path, reading: Reading) -> Iterator[_Example]:
    episode = 0
    done = True
    last_number = 0
    for number, line in numbered_lines(path, reading):
        line = line.lstrip(" ")
        if not line.strip():
            continue
        if start := _NUMBERED.match(line):
            text, labels, *_ = f"{line[start.end() :]}\t".split("\t")
            episode += int(start[1]) != last_number + 1 or not last_number
            yield _Example(episode, text, labels)
            last_number = int(start[1])
            continue
        cells = (cell.partition(":") for cell in line.split("\t"))
        fields = {name.strip().lower(): value for name, colon, value in cells if colon}
        labels = fields.get("labels", fields.get("eval_labels", ""))
        if "text" not in fields and not labels:
            raise UserError(
                f"{path}, line {number}, is not ParlAI's text: start it with a number or text:"
            )
        episode += done
        yield _Example(episode, fields.get("text", ""), labels)
        done = fields.get("episode_done", "").strip().lower() in ("true", "1")


def _speeches(episode: list[_Example], reading: Reading) -> Iterator[str]:
    """Yield each example's text and reply. An empty string stands for silence."""
    for example in episode:
        lines = [line for line in example.text.split("\\n") if line.strip()]
        said = [line for line in lines if not _PERSONA.match(line)]
        # A line that has no reply before the end only sets the scene.
        is_turn = bool(example.labels.strip() or said and example is episode[-1])
        left_out = len(lines) - len(said) * is_turn
        reading.skipped[Expected("personas and other lines of background")] += left_out
        if is_turn:
            yield " ".join(said)
            yield example.labels.partition("|")[0].replace("\\n", " ")


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    for _, episode in groupby(_examples(path, reading), lambda example: example.episode):
        texts = [
            ""
            if _SILENCE.fullmatch(text.strip())
            else text.replace("__PIPE__", "|").replace("\\t", " ")
            for text in _speeches(list(episode), reading)
        ]
        group = "\t".join(texts)  # the same talk with other personas falls in the same part
        for before, text in zip(["", *texts], texts, strict=False):
            if text.strip():
                yield Turn(text, group, opens=not before.strip())
