"""Tags and emoji. A model never sees them: word alignment finds their places in a translation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex

from fairseq_mmi_nat.placeholders.patterns import ALNUM, compiled
from fairseq_mmi_nat.text.alignment import best_gap, best_stretch

DEEPEST = 200  # open pairs; further tags are lone marks

_NAME = r"[A-Za-z][\w:.\-]*+|\d++(?=/?>)"
_ATTRIBUTES = r"""(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?"""
_TARGET = r"""\((?:[^()\s]|\([^()\s]*+\)){1,2000}+(?: "[^"\n]{0,200}")?\)"""
_STRESS = r"\*{1,3}+|~~"
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}]|[#*\d]\ufe0f?\u20e3"
_KINDS = [
    r"<su[bp]>[^<]{0,12}</su[bp]>",  # a footnote or an exponent, with its text
    r"(?<=\S)\[\d{1,3}\](?!\()|(?<!\S)(?:\[[ xX]\]|\|)(?!\S)",  # a reference, a box, a border
    rf"<(?:/(?P<closes>{_NAME})\s*|(?P<opens>{_NAME}){_ATTRIBUTES}/?)>",
    r"<!--(?:[^<]|<(?!!--))*?-->|<[!?][A-Za-z][^<>]*+>",
    r"\[(?:/(?P<closes>[a-z]+)|(?P<opens>b|i|u|s|url|color|size|quote)(?:=[^\]\s]{1,2000}+)?)\]",
    rf"!?(?P<opens>\[)(?=[^\[\]\n]++\]{_TARGET})|(?P<closes>\]){_TARGET}",  # [text](address)
    rf"(?<![^\s(\[>„\"])(?P<opens>{_STRESS})(?=\S)|(?<=[^\s*~])(?P<closes>{_STRESS})(?!\w)",
    r"(?<!\S)(?P<opens>_)(?=[^_\s][^_\n]{0,200}+_\W|[^_\s][^_\n]{0,200}+_$)",  # _stressed_
    r"(?P<closes>_)(?!\w)(?<=(?<!\S)_[^_\s][^_\n]{0,200}+_)",
    r"\{\\[^{}]*+\}|\\[nN](?![a-z])(?<!\b[A-Za-z]:\\\S{0,200})",  # a subtitle's style and breaks
    rf"(?:(?:{_EMOJI})[\p{{Emoji_Modifier}}\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*+)++",
    r"(?<!\S)(?:[:;]-?[()DPp]\)*+|<3|\^\^|:[a-z_]{2,30}:)(?![^\s.,!?])",  # :-) and :smile:
]
_MARK = compiled("|".join(_KINDS))
_MAY_HOLD_ONE = compiled(r"[<\[*~_\\:;^|\u20e3\p{Extended_Pictographic}\p{Regional_Indicator}]")
BRACKET = compiled(r"(?<=\w)(?:\(\w{1,4}\)|\[\w{1,4}\])|(?P<opens>[(\[])|(?P<closes>[)\]])")
"""Brackets are marks for a model that has hardly seen any. Those of "file(s)" are a lone one."""
_OPENERS = str.maketrans(")]", "([")
_BREAKING = compiled(
    r"(?i)\\n|\||</?(?:br|hr|p|div|li|[uod]l|d[td]|t[dhr]|table|h[1-6]|title|option|blockquote)\b"
)
_BLANK = compiled(rf"(?<![^\s(])<\w+>(?![{ALNUM}<])")  # as in "press <Enter>"


@dataclass(eq=False)
class Mark:
    """A tag, a run of emoji or another sign, and where it stands in its line."""

    start: int
    end: int
    text: str
    begins: str = ""  # the name of the element that it would open
    ends: str = ""  # or close
    partner: "Mark | None" = None  # the other tag of a pair

    @classmethod
    def of(cls, match: regex.Match[str]) -> "Mark":
        names = match.groupdict("")
        begins = "" if match[0].endswith("/>") else names.get("opens", "").lower()
        ends = names.get("closes", "").lower().translate(_OPENERS)
        return cls(match.start(), match.end(), match[0], begins, ends)

    @property
    def opens(self) -> bool:
        return self.partner is not None and self.start < self.partner.start

    @property
    def breaks(self) -> bool:
        """Whether it ends a sentence, as a table's cell does."""
        return _BREAKING.match(self.text) is not None


def find_marks(line: str) -> list[Mark]:
    """In order, and paired."""
    if not _MAY_HOLD_ONE.search(line):
        return []
    marks = paired(list(map(Mark.of, _MARK.finditer(line))))
    return [x for x in marks if x.partner or x.breaks or not _BLANK.match(line, x.start)]


def paired(marks: list[Mark]) -> list[Mark]:
    """Give the marks their partners afresh. One whose pair would cross another gets none."""
    unclosed: list[Mark] = []
    for mark in marks:
        mark.partner = None
        if mark.begins and len(unclosed) < DEEPEST:
            unclosed.append(mark)
        elif mark.ends and any(other.begins == mark.ends for other in unclosed):
            while (opening := unclosed.pop()).begins != mark.ends:
                pass
            mark.partner, opening.partner = opening, mark
    return marks


class Anchored(NamedTuple):
    """A mark of one sentence, at an offset in the text that the model reads."""

    mark: Mark
    place: int
    space_before: bool
    space_after: bool  # or a comma or a stop


class _Node(NamedTuple):
    first: Anchored
    stretch: range  # of the source's units; empty for a lone mark
    inner: list["_Node"]
    last: Anchored | None


def _tree(marks: Sequence[Anchored], units: Sequence[regex.Match[str]]) -> list[_Node]:
    """A pair that holds no unit, or whose partner is in another sentence, is two lone marks."""
    starts, ends = np.array([unit.span() for unit in units]).T
    own = {anchored.mark: anchored for anchored in marks}
    levels: list[list[_Node]] = [[]]
    closing: list[Anchored] = []
    for anchored in marks:
        if closing and anchored is closing[-1]:
            del closing[-1], levels[-1]
            continue
        last = own.get(anchored.mark.partner) if anchored.mark.opens else None  # type: ignore[arg-type]
        if last and last.place > anchored.place:
            first_unit = int(ends.searchsorted(anchored.place, "right"))
            stretch = range(first_unit, int(starts.searchsorted(last.place)))
            levels[-1].append(node := _Node(anchored, stretch, [], last))
            levels.append(node.inner)
            closing.append(last)
        else:
            gap = int(starts.searchsorted(anchored.place))
            levels[-1].append(_Node(anchored, range(gap, gap), [], None))
    return levels[0]


class Placed(NamedTuple):
    gap: int  # between the target's units
    clings: bool  # to the unit after that, and not to the one before
    text: str


def _placed(nodes: list[_Node], links: np.ndarray, within: range) -> Iterator[Placed]:
    """Lone marks keep their order, and the pairs between two of them may change theirs."""
    pairs: list[_Node] = []
    for node in nodes:
        if node.last:
            pairs.append(node)
            continue
        mark, _, before, after = node.first
        gap = best_gap(links, node.stretch.start, within)
        yield from _pairs_placed(pairs, links, range(within.start, gap))
        if not gap or before and not after:
            yield Placed(gap, True, f"{mark.text} " if after else mark.text)
        else:
            yield Placed(gap, False, f" {mark.text}" if before else mark.text)
        pairs, within = [], range(gap, within.stop)
    yield from _pairs_placed(pairs, links, within)


def _pairs_placed(pairs: list[_Node], links: np.ndarray, within: range) -> Iterator[Placed]:
    """The shortest pair chooses first, lest a long one leave it no unit."""
    free, found = [within], []
    for node in sorted(pairs, key=lambda node: len(node.stretch)):
        stretch = best_stretch(links, node.stretch, free)
        found.append((stretch, node))
        if stretch:
            at = next(n for n, part in enumerate(free) if stretch.start in part)
            part = free[at]
            free[at : at + 1] = [range(part.start, stretch.start), range(stretch.stop, part.stop)]
    for stretch, node in sorted(found, key=lambda pair: (pair[0].start, pair[0].stop)):
        assert node.last
        yield Placed(stretch.start, bool(stretch), node.first.mark.text)
        yield from _placed(node.inner, links, stretch)
        yield Placed(stretch.stop, False, node.last.mark.text)


def insertions(
    marks: Sequence[Anchored],
    source: Sequence[regex.Match[str]],
    target: Sequence[regex.Match[str]],
    links: np.ndarray,
) -> Iterator[tuple[int, str]]:
    """Each mark's offset in the target, in order, given both sides' units and their `links`."""
    offset = 0
    for gap, clings, text in _placed(_tree(marks, source), links, range(len(target))):
        is_start = gap < len(target) and (clings or not gap)
        offset = max(offset, target[gap].start() if is_start else target[gap - 1].end())
        yield offset, text
