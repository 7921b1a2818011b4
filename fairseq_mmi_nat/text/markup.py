"""Tags and emoji. A model never sees them: word alignment finds their places in a translation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import regex

from fairseq_mmi_nat.placeholders.patterns import ALNUM, compiled
from fairseq_mmi_nat.text.alignment import best_gap, best_stretch

DEEPEST = 50  # pairs inside more than so many others keep their order, as lone marks do

_NAME = r"[A-Za-z][\w:.\-]*+|\d++(?=/?>)"
_ATTRIBUTES = r"""(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?"""
_STRESS = r"\*{1,3}|~~|__"
_EMOJI = r"(?=\p{Extended_Pictographic}|\p{Regional_Indicator}|[#*\d]\ufe0f?\u20e3)\X"
_SMILEY = r"(?<!\S)(?:[:;]-?[()DPp]\)*|<3|\^\^|:[a-z_]{2,30}:)(?![^\s.,!?])"
_MARK = compiled(
    rf"<(?:/(?P<closes>{_NAME})\s*|(?P<opens>{_NAME}){_ATTRIBUTES}/?|!--.*?--|[!?][A-Za-z][^<>]*)>"
    r"|\[(?:/(?P<closes>[a-z]+)|(?P<opens>b|i|u|s|url|color|size|quote)(?:=[^\]\s]+)?)\]"  # BBCode
    r"|(?P<opens>\[)(?=[^\[\]\n]+\]\([^()\s]+\))|(?P<closes>\])\([^()\s]+\)"  # Markdown's links
    rf"|(?<![{ALNUM}*_~])(?P<opens>{_STRESS})(?={ALNUM}(?!\w*__))"
    rf"|(?<=[{ALNUM}.!?](?<!__\w*))(?P<closes>{_STRESS})(?![{ALNUM}*_~])"
    rf"|\{{\\[^{{}}]*\}}|(?:{_EMOJI})+|{_SMILEY}"
)
_MAY_HOLD_ONE = compiled(r"[<\[*~_\\:;^\u20e3\p{Extended_Pictographic}\p{Regional_Indicator}]")
_BREAKING = compiled(
    r"(?i)</?(?:br|hr|p|div|li|[uod]l|d[td]|t[dhr]|table|h[1-6]|title|option|blockquote)\b"
)
_BLANK = compiled(rf"(?<![^\s(])<\w+>(?![{ALNUM}<])")  # as in "press <Enter>"


@dataclass(eq=False)
class Mark:
    """A tag or a run of emoji, and where it stands in its line."""

    start: int
    end: int
    text: str
    partner: "Mark | None" = None  # the other tag of a pair

    @property
    def opens(self) -> bool:
        return self.partner is not None and self.start < self.partner.start

    @property
    def breaks(self) -> bool:
        """Whether it ends a sentence, as a table's cell does."""
        return _BREAKING.match(self.text) is not None


def find_marks(line: str) -> list[Mark]:
    """In order. Pairs are properly nested: a tag that would cross another has no partner."""
    marks: list[Mark] = []
    unclosed: list[tuple[str, Mark]] = []
    for match in _MARK.finditer(line) if _MAY_HOLD_ONE.search(line) else ():
        marks.append(mark := Mark(match.start(), match.end(), match[0]))
        if match["opens"] and not match[0].endswith("/>"):
            unclosed.append((match["opens"].lower(), mark))
        elif name := (match["closes"] or "").lower().replace("]", "["):
            depths = range(len(unclosed))[: -DEEPEST - 1 : -1]
            if (depth := next((n for n in depths if unclosed[n][0] == name), None)) is not None:
                if depth < DEEPEST:
                    mark.partner, unclosed[depth][1].partner = unclosed[depth][1], mark
                del unclosed[depth:]
    return [x for x in marks if x.partner or x.breaks or not _BLANK.match(line, x.start)]


class Anchored(NamedTuple):
    """A mark of one sentence, at an offset in the text that the model reads."""

    mark: Mark
    place: int
    space_before: bool
    space_after: bool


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


Placed = tuple[int, bool, str]
"""A gap between the target's units, whether a text clings to the unit after it, and that text."""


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
        if not gap or before and not after and mark.opens:
            yield gap, True, mark.text + " " * after
        else:
            yield gap, False, " " * before + mark.text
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
        yield stretch.start, bool(stretch), node.first.mark.text
        yield from _placed(node.inner, links, stretch)
        yield stretch.stop, False, node.last.mark.text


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
