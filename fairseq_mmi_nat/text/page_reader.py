"""Cutting an HTML page into pieces of its own source, as a browser would read it."""

import re
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from enum import Enum
from html import escape, unescape
from html.parser import HTMLParser
from itertools import accumulate

from fairseq_mmi_nat.common.writing import language_code
from fairseq_mmi_nat.errors import warn_once


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VOID = _names("area base br col embed frame hr img input link meta param source track wbr")
_ENDS_PARAGRAPH = _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption "
    "figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p pre search "
    "section summary table ul xmp"
)
_BLOCKS = _ENDS_PARAGRAPH | _names(
    "audio body br button canvas caption colgroup datalist head html iframe input legend noembed "
    "noframes noscript object optgroup option select tbody td template textarea tfoot th thead "
    "title tr video"
)
_WORDLESS = _names("rp rt script style sub sup svg")
_UNTOUCHED = _WORDLESS | _names("code iframe kbd math noembed noframes pre samp textarea var xmp")
_HEADINGS = _names("h1 h2 h3 h4 h5 h6")
_SCOPES = _names("button math object svg table template")  # no start tag ends what is around these
_CELLS = _names("caption colgroup td th")
# These start tags end these open elements, unless one of these lies between.
_OMITTED_ENDS: list[tuple[Set[str], Set[str], Set[str]]] = [
    (_ENDS_PARAGRAPH, {"p"}, _SCOPES),
    ({"li"}, {"li"}, _SCOPES | {"menu", "ol", "ul"}),
    ({"dd", "dt"}, {"dd", "dt"}, _SCOPES | {"dl"}),
    (_CELLS, _CELLS, _SCOPES),
    ({"tr"}, _CELLS | {"tr"}, _SCOPES),
    ({"tbody", "tfoot", "thead"}, _CELLS | {"tbody", "tfoot", "thead", "tr"}, _SCOPES),
    ({"option"}, {"option"}, _SCOPES),
    ({"optgroup"}, {"optgroup", "option"}, _SCOPES),
    ({"rp", "rt"}, {"rp", "rt"}, _SCOPES | {"ruby"}),
    ({"body"}, {"head"}, _SCOPES),
]

SPACE = " \t\n\f\r\ufeff"  # not the no-break space, which is text
_ATTRIBUTE = re.compile(r"""([^\s/>][^\s/>=]*)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""", re.ASCII)
_CHARSET = re.compile(r"""(\b(?:charset|encoding)\s*=\s*["']?)([\w.:-]+)""", re.IGNORECASE)
TEMPLATE = re.compile(r"(<\?(?:(?!<\?).)*?\?>|\{%[^{}]*%\}|\{\{[^{}]*\}\})", re.DOTALL)
XML_DECLARATION = re.compile(r"^\ufeff?<\?xml[^>]*")

# A NOUN is an element that is kept whole, a MARK shows no words, and a BREAK separates texts.
Kind = Enum("Kind", "TEXT SPACE START END NOUN MARK BREAK")


@dataclass(eq=False)
class Piece:
    kind: Kind
    source: str
    name: str = ""
    content: list[str] = field(default_factory=list)  # of an untouched element, with its end tag

    def __str__(self) -> str:
        return self.source + "".join(self.content)

    def _find(self, attribute: str) -> re.Match[str] | None:
        found = _ATTRIBUTE.finditer(self.source, len(self.name) + 1)
        return next((match for match in found if match[1].lower() == attribute), None)

    def has(self, attribute: str) -> bool:
        return self._find(attribute) is not None

    def get(self, attribute: str) -> str:
        value = (match[2] or "") if (match := self._find(attribute)) else ""
        return unescape(value[1:-1] if value.startswith(("'", '"')) else value)

    def put(self, attribute: str, value: str) -> None:
        match = self._find(attribute)
        start, end = match.span() if match else [len(self.name) + 1] * 2
        name = match[1] if match else f" {attribute}"
        self.source = f'{self.source[:start]}{name}="{escape(value)}"{self.source[end:]}'


@dataclass
class Choice:
    """An <option> without a value, which therefore submits its text."""

    tag: Piece
    depth: int
    pieces: list[Piece] = field(default_factory=list)  # its own, from the tag on
    text: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "".join(map(str, self.pieces))

    @property
    def value(self) -> str:
        return " ".join(re.findall("[^ \t\n\f\r]+", "".join(map(unescape, self.text))))


class PageReader(HTMLParser):
    """Cuts a page into pieces, and follows which elements are open as a browser would."""

    CDATA_CONTENT_ELEMENTS = (  # type: ignore[misc]
        *("iframe", "noembed", "noframes", "script", "style", "textarea", "title", "xmp"),
    )

    def __init__(self, page: str, target_lang: str) -> None:
        super().__init__()
        self.page, self.target_lang = page, language_code(target_lang)
        self.lines = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
        self.done = 0  # how much of the page is in `pieces`
        self.pieces: list[Piece] = []
        self.readable: list[Piece] = []  # the start tags whose attributes may be translated
        self.declares_encoding = False
        xml = XML_DECLARATION.match(page)
        self.encoding = _charset(xml[0] if xml else "")  # the one that the source declares
        self.choices: list[Choice] = []
        self.choice: Choice | None = None  # the one that is open
        self.open: list[str] = []
        self.depths: dict[str, list[int]] = defaultdict(list)  # spares deep pages a search
        self.kept: Piece | None = None  # the outermost open element that stays untouched
        self.kept_depth = 0
        self.in_text = False
        # Browsers read these two as comments, where html.parser may fail or say nothing.
        # The last space tells it that a text which ends in "&" or "<" is complete.
        page = TEMPLATE.sub(_without_angles, page)
        self.feed(page.replace("<![", "<! ").replace("</>", "<!>") + " ")
        self._catch_up()
        if rest := self.page[self.done :]:
            warn_once(f"line {self.getpos()[0]} begins markup that never ends: the rest is kept")
            self._add(Piece(Kind.BREAK, rest))

    def _take(self, length: int) -> str:
        self.done += length
        return self.page[self.done - length : self.done]

    def _add(self, piece: Piece) -> None:
        if self.kept:
            self.kept.content.append(piece.source)
        elif piece.source:
            self.pieces.append(piece)
            if self.choice:
                self.choice.pieces.append(piece)

    def _catch_up(self) -> None:
        """Add the text or comment that lies before the parser's position."""
        line, column = self.getpos()
        source = self._take(self.lines[line - 1] + column - self.done)
        if self.in_text and self.choice and self.open[-1] != "script":
            self.choice.text.append(source)
        if self.in_text and not self.kept:
            before, text, after = source.partition(source.strip(SPACE) or source or " ")
            self._add(Piece(Kind.SPACE, before))
            self._add(Piece(Kind.TEXT if text.strip(SPACE) else Kind.SPACE, text))
            self._add(Piece(Kind.SPACE, after))
        else:
            self._add(Piece(Kind.MARK, source))
        self.in_text = False

    def _nearest(self, names: Set[str]) -> int:
        return max((self.depths[name][-1] for name in names if self.depths[name]), default=-1)

    def _close(self, depth: int) -> None:
        while len(self.open) > depth:
            self.depths[self.open.pop()].pop()
        if depth <= self.kept_depth:
            self.kept = None
        if self.choice and depth <= self.choice.depth:
            self.choice = None

    def handle_data(self, data: str) -> None:
        if not self.in_text:
            self._catch_up()
        self.in_text = True

    def handle_comment(self, data: str) -> None:
        self._catch_up()

    def handle_decl(self, decl: str) -> None:
        self._catch_up()

    handle_pi = handle_comment

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self.handle_starttag(tag, attrs, is_empty=True)

    def handle_starttag(self, tag: str, attrs: object, is_empty: bool = False) -> None:
        self._catch_up()
        for starts, ended, fences in _OMITTED_ENDS:
            while tag in starts and (depth := self._nearest(ended)) > self._nearest(fences):
                self._close(depth)
        is_empty = is_empty or tag in _VOID
        kind = Kind.BREAK if tag in _BLOCKS else Kind.MARK if is_empty else Kind.START
        piece = Piece(kind, self._take(len(self.get_starttag_text() or "")), tag)
        if tag == "meta" and (declared := _charset(_declaration(piece))):
            piece.source = as_utf8(piece.source)
            self.declares_encoding, self.encoding = True, self.encoding or declared
        # A form is sent in its page's encoding, and its server still expects the old one.
        is_recoded = self.encoding and not self.encoding.lower().startswith("utf")
        if tag == "form" and is_recoded and not piece.has("accept-charset"):
            piece.put("accept-charset", self.encoding)
        if tag == "option" and not (is_empty or self.kept or piece.has("value")):
            self.choice = Choice(piece, len(self.open))
            self.choices.append(self.choice)
        self._add(piece)
        is_refused = self._is_refused(piece)
        if not (self.kept or is_refused):
            self.readable.append(piece)
        if is_empty:
            return
        if not self.kept and (is_refused or tag in _UNTOUCHED):
            piece.kind = Kind.BREAK  # only with its end tag can it move within a sentence
            self.kept, self.kept_depth = piece, len(self.open)
        self.depths[tag].append(len(self.open))
        self.open.append(tag)

    def _is_refused(self, tag: Piece) -> bool:
        """A whole page's language is often a template's leftover, and so is not believed."""
        language = language_code(tag.get("lang")) if tag.name not in ("html", "body") else ""
        is_marked = (
            tag.get("translate").lower() == "no" or "notranslate" in tag.get("class").split()
        )
        return is_marked or bool(language) and language == self.target_lang

    def handle_endtag(self, tag: str) -> None:
        self._catch_up()
        source = self._take(self.page.index(">", self.done) + 1 - self.done)
        depth = self._nearest(_HEADINGS if tag in _HEADINGS else {tag})
        if tag not in _BLOCKS and tag not in _SCOPES and depth < self._nearest(_BLOCKS):
            depth = -1  # an inline end tag cannot end a block
        if self.kept and tag == "script" and _is_within_script(self.kept.content):
            depth = -1
        if self.kept and depth == self.kept_depth and tag not in _BLOCKS:
            self.kept.kind = Kind.MARK if tag in _WORDLESS else Kind.NOUN
        elif 0 <= depth < self.kept_depth:
            self.kept = None
        self._add(Piece(Kind.BREAK if tag in _BLOCKS else Kind.END, source, tag))
        if depth >= 0:
            self._close(depth)


def _without_angles(code: re.Match[str]) -> str:
    """The > of a template's code ends no tag."""
    return code[0][0] + re.sub("[<>]", "_", code[0][1:-1]) + code[0][-1]


def _is_within_script(content: list[str]) -> bool:
    """Old pages write "</script>" from a script, which a comment around it keeps from ending."""
    _, opened, comment = "".join(content[-1:]).lower().rpartition("<!--")
    return bool(opened) and "<script" in comment and "-->" not in comment


def _declaration(meta: Piece) -> str:
    if meta.get("http-equiv").lower() == "content-type":
        return meta.get("content")
    return f"charset={meta.get('charset')}"


def _charset(declaration: str) -> str:
    return found[2] if (found := _CHARSET.search(declaration)) else ""


def as_utf8(tag: str) -> str:
    return _CHARSET.sub(
        lambda name: name[0] if name[2].lower() == "utf-8" else f"{name[1]}utf-8", tag
    )
