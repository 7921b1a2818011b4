"""Speakers' names without a colon or brackets, which only their regularity tells from text."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import regex

from fairseq_mmi_nat.corpora.speakers import NEARLY_ALL, SMALL_TALK, is_proper_name

_NAME = r"(?P<name>\p{L}[\p{L}\p{M}\p{N}_#.' ]{0,40}?)"
_BEFORE_SPEECH = [
    regex.compile(pattern)
    for pattern in (
        rf"(?:[\[(]?[\d:.]+(?: ?[AP]M)?[\])]?\t)?{_NAME}\t+(?=\S)",  # tables, and LINE's export
        rf"{_NAME} [-–—] +",
        r"\s*(?:\d{1,2} +)?(?P<name>[QA]|\p{Lu}{2,4}\. \p{Lu}{2,20}|THE \p{Lu}{2,20})[.:]\s+",
    )
]
_ALONE = regex.compile(rf"(?P<stamp>\[\d[^\[\]]{{5,30}}\] )?{_NAME}(?<!\.)\s*$")


def _recur(names: list[str]) -> bool:
    counts = Counter(names)
    changes = sum(before != name for before, name in pairwise(names))
    is_exchange = 2 <= len(counts) <= len(names) * 2 / 3 and 2 * changes >= len(names)
    return is_exchange and not any(map(SMALL_TALK.fullmatch, counts))


def _alone(line: str) -> str | None:
    found = _ALONE.match(line)
    return found["name"] if found and (found["stamp"] or is_proper_name(found["name"])) else None


def _colon_after(label: regex.Pattern[str], line: str) -> str:
    found = label.match(line)
    return f"{found['name']}: {line[found.end() :]}" if found else line


def _colon_at_end(known: set[str], line: str) -> str:
    name = _alone(line)
    return f"{line.rstrip()}:" if name and (name in known or line.startswith("[")) else line


def with_colons(first_lines: Sequence[str]) -> Callable[[str], str] | None:
    """If the file has such names, return what rewrites a line of it as `Ann: Hello`."""
    written = [line for line in first_lines if line.strip()]
    paragraphs = [b for a, b in pairwise(["", *first_lines]) if b.strip() and not a.strip()]
    for pattern in _BEFORE_SPEECH:
        for starts in (written, paragraphs):
            names = [found["name"] for found in map(pattern.match, starts) if found]
            if len(names) >= NEARLY_ALL * len(starts) and _recur(names):
                return partial(_colon_after, pattern)
    for starts in (paragraphs, written[::2]):
        names = list(filter(None, map(_alone, starts)))
        if len(names) >= NEARLY_ALL * len(starts) and _recur(names):
            return partial(_colon_at_end, set(names))
    return None
