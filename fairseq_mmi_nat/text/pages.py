"""Translating the text of an HTML page, and keeping its markup.

The page is cut into pieces of its own source, so whatever is not translated stays as it was typed.
The model never sees the page's markup: a tag becomes `<x1>`, and code in a sentence `{x2}`.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from html import escape, unescape
from itertools import groupby

from fairseq_mmi_nat.errors import warn_once
from fairseq_mmi_nat.text.page_reader import (
    SPACE,
    TEMPLATE,
    XML_DECLARATION,
    Choice,
    Kind,
    PageReader,
    Piece,
    as_utf8,
)

_LANGUAGE = re.compile(r"(?!(?:tgt|trg|src|out|ref)$)[a-z]{2,3}([-_][a-z0-9]{2,8})*", re.IGNORECASE)
_MARKER = re.compile(r"(</?x\d+/?>|\{x\d+\})")
_LIKE_MARKUP = re.compile(r"(</?[A-Za-z](?:[^<>]*>|[\w-]*)|\{x\d+\})")


def _shown_attributes(tag: Piece) -> Iterator[str]:
    if tag.name not in ("link", "style"):  # whose title names a set of styles
        yield from ("alt", "title", "placeholder", "aria-label")
    if tag.name in ("optgroup", "option"):
        yield "label"
    if tag.name == "meta" and tag.get("name").lower() == "description":
        yield "content"
    kind = tag.get("type").lower() if tag.name == "input" else ""
    if kind in ("button", "reset") or kind == "submit" and not tag.get("name"):
        yield "value"  # which a submit button with a name would send


def _plain(text: str) -> str:
    """Collapse white space, and drop the soft hyphens that would make a word unknown."""
    return re.sub(f"[{SPACE}]+", " ", text.replace("\xad", ""))


def _runs(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Yield the stretches that are one text each. Links with no word between them are a menu."""
    for _, group in groupby(pieces, lambda piece: piece.kind is Kind.BREAK):
        run = list(group)
        items: list[list[Piece]] = [[]]
        is_inside, is_prose = False, False
        for piece in run:
            if piece.name in ("a", "label") and piece.kind in (Kind.START, Kind.END):
                is_inside = piece.kind is Kind.START
                items.append([])
            elif piece.kind is Kind.TEXT and not is_inside:
                is_prose = is_prose or any(map(str.isalpha, unescape(piece.source)))
            items[-1].append(piece)
        yield from [run] if is_prose else items


def _pairs(run: list[Piece]) -> dict[int, int]:
    """Map the place of each start tag to its end tag's, if all that lies between is well nested."""
    pairs: dict[int, int] = {}
    starts: list[int] = []
    for place, piece in enumerate(run):
        if piece.kind is Kind.START:
            starts.append(place)
        elif piece.kind is Kind.END and starts and run[starts[-1]].name == piece.name:
            pairs[starts.pop()] = place
        elif piece.kind is Kind.END:
            starts.clear()
    return pairs


class _Text:
    """A text as the model gets it, with what each of its markers stands for."""

    def __init__(self, run: list[Piece]) -> None:
        words = [n for n, piece in enumerate(run) if piece.kind in (Kind.TEXT, Kind.NOUN)]
        first, last = (words[0], words[-1]) if words else (0, -1)
        # Tags before the first word, after the last or around all of them need no model.
        pairs = {s: e for s, e in _pairs(run).items() if first < s < last or first < e < last}
        first, last = min([first, *pairs]), max([last, *pairs.values()])
        self.pieces = run[first : last + 1]
        self.markers: dict[str, Piece | str] = {}
        self.unpaired: dict[str, Piece] = {}
        paired = {run[s]: f"<x{n}>" for n, s in enumerate(sorted(pairs))}
        paired |= {run[pairs[s]]: f"</x{n}>" for n, s in enumerate(sorted(pairs))}
        self.markers.update({marker: piece for piece, marker in paired.items()})
        parts = (paired.get(piece) or self._shown(piece) for piece in self.pieces)
        self.asked = _plain("".join(parts))

    def _marker(self, form: str, original: Piece | str) -> str:
        marker = form.format(len(self.markers))
        self.markers[marker] = original
        return marker

    def _shown(self, piece: Piece) -> str:
        if piece.kind in (Kind.TEXT, Kind.SPACE):
            parts = enumerate(TEMPLATE.split(piece.source))
            return "".join(self._code(part) if n % 2 else self._words(part) for n, part in parts)
        marker = self._marker("{{x{}}}" if piece.kind is Kind.NOUN else "<x{}/>", piece)
        if piece.kind in (Kind.START, Kind.END):
            self.unpaired[marker] = piece
        return marker

    def _words(self, source: str) -> str:
        text = _plain(unescape(source))
        return _LIKE_MARKUP.sub(lambda match: self._marker("{{x{}}}", escape(match[0])), text)

    def _code(self, source: str) -> str:
        """A template's value stands for a word, and its statement for none."""
        return self._marker("{{x{}}}" if source.startswith("{{") else "<x{}/>", source)

    def restored(self, reply: str) -> str | None:
        """The reply as HTML, or None where the source should stay."""
        if not reply.strip() or reply == self.asked:
            return None
        if sorted(_MARKER.findall(reply)) != sorted(self.markers):
            warn_once("a translation lost or repeated its markup, so that text is kept as it was")
            return None
        # Tags whose partners lie elsewhere keep their order, and stay outside of the pairs.
        unpaired = deque(self.unpaired.values())
        parts: list[Piece | str] = []
        depth = due = 0
        for part in _MARKER.split(reply):
            if part in self.unpaired:
                due += 1
            elif part in self.markers:
                parts.append(self.markers[part])
                depth += part.startswith("<x") - part.startswith("</") - part.endswith("/>")
            else:
                parts.append(escape(part, quote=False).replace("\xa0", "&nbsp;"))
            while due and depth <= 0:
                parts.append(unpaired.popleft())
                due -= 1
        return "".join(map(str, parts))


def translated_page(
    page: str, translate: Callable[[list[str]], list[str]], target_lang: str | None = None
) -> str:
    """Translate a page or a fragment with one call of `translate`. The result declares UTF-8.

    `translate` must give back each `<tag>` and `{placeholder}` once, and keep the tags nested.
    Where it gives "", the source stays.
    """
    reader = PageReader(page, target_lang or "")
    attributes = [
        (tag, name, _Text([Piece(Kind.TEXT, escape(value))]))
        for tag in reader.readable
        for name in _shown_attributes(tag)
        if (value := tag.get(name).strip(SPACE))
    ]
    choices = _translatable(reader.choices)
    texts = list(map(_Text, _runs(reader.pieces)))
    every = [text.asked for text in (*texts, *(text for *_, text in attributes))]
    asked = [x for x in dict.fromkeys(every) if any(map(str.isalpha, _MARKER.sub("", x)))]
    if not asked:
        warn_once("the page has no text that may be translated")
    replies = dict(zip(asked, translate(asked) if asked else [], strict=True))

    for tag, name, text in attributes:  # before the texts, which copy these tags
        if restored := text.restored(replies.get(text.asked, "")):
            tag.put(name, unescape(restored))
    _name_language(reader.readable, target_lang or "")
    for text in texts:
        if restored := text.restored(replies.get(text.asked, "")):
            for piece in text.pieces:
                piece.source, piece.content = "", []
            text.pieces[0].source = restored
    for choice, source in choices:
        if str(choice) != source:
            choice.tag.put("value", choice.value)
    return _declared(page, reader)


def _translatable(choices: list[Choice]) -> list[tuple[Choice, str]]:
    """Pair each with its source. One whose value a template decides is kept from translation."""
    found = []
    for choice in choices:
        if TEMPLATE.search(source := str(choice)):
            for piece in choice.pieces:
                piece.kind = Kind.BREAK
        else:
            found.append((choice, source))
    return found


def _name_language(tags: list[Piece], language: str) -> None:
    for tag in tags:
        if tag.name == "html" and _LANGUAGE.fullmatch(language):
            for name in ("lang", "xml:lang") if tag.get("xml:lang") else ("lang",):
                tag.put(name, language.replace("_", "-"))


def _declared(source: str, reader: PageReader) -> str:
    """Join the pieces, and name UTF-8 where a browser would otherwise guess the encoding."""
    page = "".join(map(str, reader.pieces))
    roots = [tag for tag in reader.readable if tag.name in ("html", "head")][:2]
    if roots and not (reader.declares_encoding or page.isascii() or page == source):
        roots[-1].source += '<meta charset="utf-8"/>'
        page = "".join(map(str, reader.pieces))
    return XML_DECLARATION.sub(lambda match: as_utf8(match[0]), page)
