"""The elements of a script, and how to recognise speakers' cues, headings and page numbers."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Line:
    indent: int
    text: str


@dataclass
class Speech:
    speaker: str
    lines: list[str] = field(default_factory=list)


@dataclass
class Action:
    text: str


class Break:
    """The end of a scene."""


Element = Speech | Action | Break

CONTINUED = r"(?i:cont[’'.]?d\.?|cont\.?|continued|continuing)"
_NUMBER = r"[A-Z]?\d+[A-Z]{0,2}\.?"
_DATE = r"\d{1,2}[./-]\d{1,2}[./-]\d{2,4}"
_PAGE_FURNITURE = re.compile(
    rf"(?:{_NUMBER}\s+)?(?:\(\s*(?:MORE|more|{CONTINUED})\s*\)|CONTINUED:?)(?:\s*\(\d+\))?"
    rf"(?:\s+{_NUMBER})*|(?:(?i:page|p\.)\s*)?-?\s*{_NUMBER}\s*-?|\(\d+\)|({_NUMBER})\s+\1"
    rf"|.*\b(?i:revs?|revised|revisions?|draft)\b.*{_DATE}.*|.*{_DATE}\)?\s+{_NUMBER}"
    r"|[-=_* ]{4,}"
)
_PAGE_HEADER = re.compile(rf"^\({_DATE}\) {_NUMBER}\s")
_NUMBERED_HEADER = re.compile(rf"(.*\S)\s{{4,}}{_NUMBER}")
_SCENE = re.compile(
    rf"(?:{_NUMBER}\s*)?(?:(?:INT|EXT|I/E|E/I|INTERIOR|EXTERIOR)\b|(?i:int|ext)\.|OMITTED"
    r"|(?:[A-Z ]+ )?(?:LATER|FLASHBACK|MONTAGE)\b[^a-z]*$|SCENE \d|\[Scene\b"
    r"|[^a-z]+ -+ (?:DAY|NIGHT|MORNING|EVENING|DAWN|DUSK)\b[^a-z]*$)"
)
_TRANSITION = re.compile(
    r"[A-Z ]*\b(?:(?:CUT|CUTS|DISSOLVE|FADE|IRIS|WIPE|TRANSITION)\b"
    r"[A-Z ]*(?::|\b(?:TO|IN|OUT|BLACK)\.?$)|THE END$)"
)
_SHOT = re.compile(
    r"\b(?:POV|P\.O\.V|ANGLE|CLOSE|CLOSEUP|SHOT|INSERT|INTERCUT|CAMERA|SFX|SUPER|SUPERIMPOSE"
    r"|TITLE|TITLES|CREDITS|BACK TO|OVER BLACK)\b"
)
_EXTENSION = re.compile(rf"\([^)]*\)?|\b{CONTINUED}$|\b(?:V\.? ?O|O\.[SC])\b\.?")
_NAME = re.compile(r"(?![\"“][^\"”]*[\"”]$)[\"“]?[^\W_][\w.'’\"“”#&/, -]{0,34}")


def ends_scene(text: str) -> bool:
    return bool(_SCENE.match(text) or _TRANSITION.match(text))


def speaker_of(text: str) -> str | None:
    """Return the name in a cue such as `MRS. LEE (V.O.) (CONT'D)`, if the line can be one."""
    if text.startswith("("):
        return None
    name = " ".join(_EXTENSION.sub(" ", text).split()).removesuffix(":").rstrip()
    capitals = re.sub(r"\b(?:Ma?c|De|Di|La|Le)(?=[A-Z])|\band\b", "", name).isupper()
    if not capitals or not _NAME.fullmatch(name) or len(name.split()) > 5:
        return None
    is_shout = name.endswith((",", "--")) or re.search(r"[A-Z]{3}\.$|\.\.", name)
    is_numbered_shot = re.fullmatch(rf"({_NUMBER}) .* \1", name)
    return None if is_shout or is_numbered_shot or _SHOT.search(name) or ends_scene(text) else name


def is_two_cues(text: str) -> bool:
    """Two speakers at once are printed side by side."""
    columns = re.split(r"\s{5,}", text)
    return len(columns) == 2 and all(map(speaker_of, columns))


def page_lines(text: str) -> list[Line]:
    """Split a script into lines, without page numbers, running heads and revision marks."""
    lines = []
    for raw in text.replace("\f", "\n").replace("\u00a0", " ").split("\n"):
        raw = re.sub(r"\s+\*+$", "", raw.expandtabs().rstrip())
        lines.append(Line(len(raw) - len(raw.lstrip()), _PAGE_HEADER.sub("", raw.strip())))
    heads: dict[str, set[str]] = {}
    for line in lines:
        if (head := _NUMBERED_HEADER.fullmatch(line.text)) and not ends_scene(line.text):
            heads.setdefault(head[1], set()).add(line.text)
    running = {text for texts in heads.values() if len(texts) >= 5 for text in texts}
    return [
        line
        for line in lines
        if line.text not in running and not _PAGE_FURNITURE.fullmatch(line.text)
    ]
