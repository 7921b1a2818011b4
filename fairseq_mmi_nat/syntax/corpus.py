"""Reading sentences with their Penn-bracket trees and Pharaoh alignments."""

import html
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_parallel
from fairseq_mmi_nat.errors import UserError, import_extra
from fairseq_mmi_nat.syntax.trees import Node, phrase_node, post_order, tag_node

logger = logging.getLogger(__name__)

Link = tuple[int, int]
"""A source position and a target position, both from 0."""

_ROOT_LABELS = {"", "S1", "ROOT", "TOP"}
_FAILED_PARSES = {"", "SENTENCE_SKIPPED_OR_UNPARSABLE"}
_TRACE = "-NONE-"
_FUNCTION_TAGS = re.compile(r"(?<=\w)[-=]\w.*")
_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")
_ESCAPES = {
    **dict(zip(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"], "()[]{}", strict=True)),
    **dict.fromkeys(["``", "''", "\u201c", "\u201d"], '"'),
    **dict.fromkeys(["`", "\u2018", "\u2019"], "'"),
    "\\/": "/",
    "\\*": "*",
}
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))


@dataclass(frozen=True, slots=True)
class Sentence:
    words: tuple[str, ...]
    tree: Node | None
    """None for a blank line or a failed parse."""


@dataclass(frozen=True, slots=True)
class Pair:
    """A sentence with its translation."""

    source: Sentence
    target: tuple[str, ...]
    links: tuple[Link, ...]


def read_sentences(source: Path, trees: Path, encoding: str = "utf-8") -> Iterator[Sentence]:
    return (sentence for sentence, _ in _read_parsed(source, trees, encoding=encoding))


def read_pairs(
    source: Path, trees: Path, target: Path, alignments: Path, encoding: str = "utf-8"
) -> Iterator[Pair]:
    rows = _read_parsed(source, trees, target, alignments, encoding=encoding)
    for number, (sentence, (translation, points)) in enumerate(rows, 1):
        words = tuple(translation.split())
        try:
            links = parse_links(points, len(sentence.words), len(words))
        except UserError as error:
            raise UserError(f"{alignments}, line {number}, {error}") from error
        yield Pair(sentence, words, links)


def parse_links(line: str, source_length: int, target_length: int) -> tuple[Link, ...]:
    links = set()
    for point in line.split():
        match = _LINK.fullmatch(point)
        if match is None:
            raise UserError(f"has {point[:40]!r} for a link: write links as in 0-0 1-2")
        link = int(match[1]), int(match[2])
        if link[0] >= source_length or link[1] >= target_length:
            raise UserError(
                f"has the link {point}, outside its {source_length} source and {target_length} "
                "target words: write each link as source-target, counting from 0"
            )
        links.add(link)
    return tuple(sorted(links))


def parse_sentence(text: str, brackets: str) -> Sentence:
    """Read a tree without its root wrapper, traces and function tags, and check its leaves."""
    words = tuple(text.split())
    if brackets.strip() in _FAILED_PARSES:
        return Sentence(words, None)
    tree, leaves = _convert(_read_brackets(brackets))
    if tree is not None:
        _check_leaves(leaves, words)
    return Sentence(words, tree)


def _read_parsed(
    source: Path, trees: Path, *others: Path, encoding: str
) -> Iterator[tuple[Sentence, list[str]]]:
    import_extra("nltk.tree", "syntax")  # now, so that a missing extra is not blamed on line 1
    failed = 0
    rows = read_parallel(source, trees, *others, encoding=encoding)
    for number, (text, brackets, *rest) in enumerate(rows, 1):
        try:
            sentence = parse_sentence(text, brackets)
        except UserError as error:
            raise UserError(f"{trees}, line {number}, {error}") from error
        failed += sentence.tree is None and bool(sentence.words)
        yield sentence, rest
    if failed:
        logger.warning("%s has no parse for %d sentence(s), which keep their order", trees, failed)


def _read_brackets(brackets: str) -> Any:
    from nltk.tree import Tree

    try:
        # Recent nltk takes "\)" for an escaped bracket, which in Penn trees it never is.
        return Tree.fromstring(brackets.replace("\\)", "\\ )"))
    except ValueError as error:
        if "depth" in str(error).partition("\n")[0]:
            raise UserError(
                "is nested more deeply than nltk reads: leave the line empty to keep the "
                "sentence's order"
            ) from error
        raise UserError(
            "is not one bracketed tree: write each tree on one line, with brackets among "
            "its words as -LRB- and -RRB-"
        ) from error


def _convert(parsed: Any) -> tuple[Node | None, list[str]]:
    """Turn an nltk tree into nodes and leaves."""

    def is_tag(item: Any) -> bool:
        return len(item) == 1 and isinstance(item[0], str)

    def branches(item: Any) -> Sequence[Any]:
        return () if isinstance(item, str) or is_tag(item) else item

    leaves: list[str] = []
    built: list[Node | None] = []
    for item in post_order(parsed, branches):
        bare_word = isinstance(item, str)
        label = "X" if bare_word else _FUNCTION_TAGS.sub("", item.label())
        if bare_word or (is_tag(item) and label != _TRACE):
            built.append(tag_node(label, len(leaves)))
            leaves.append(item if bare_word else item[0])
            continue
        first = len(built) - len(branches(item))
        children = [child for child in built[first:] if child is not None]
        del built[first:]
        if label.upper() in _ROOT_LABELS and children:
            built.append(children[0] if len(children) == 1 else phrase_node("ROOT", children))
        else:
            built.append(phrase_node(label, children) if children else None)
    return built[0], leaves


def _unescape(word: str) -> str:
    folded = unicodedata.normalize("NFC", html.unescape(word).casefold())
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], folded)


def _check_leaves(leaves: Sequence[str], words: Sequence[str]) -> None:
    remedy = "parse the same lines with the parser's own tokeniser turned off"
    for position, (leaf, word) in enumerate(zip(leaves, words, strict=False), 1):
        if leaf != word and _unescape(leaf) != _unescape(word):
            raise UserError(f"has {leaf!r} where word {position} is {word!r}: {remedy}")
    if len(leaves) != len(words):
        raise UserError(f"has {len(leaves)} leaves for a sentence of {len(words)} words: {remedy}")
