"""Translating the text of an HTML page, and keeping its markup.

The page is cut into pieces of its own source, so whatever is not translated stays as it was typed.
The model never sees the page's markup: a tag becomes `<x1>`, and code in a sentence `{x2}`.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from enum import Enum
from html import escape, unescape
from html.parser import HTMLParser
from itertools import accumulate, groupby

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

_SPACE = " \t\n\f\r\ufeff"  # not the no-break space, which is text
_ATTRIBUTE = re.compile(r"""([^\s/>][^\s/>=]*)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""", re.ASCII)
_CHARSET = re.compile(r"""(\b(?:charset|encoding)\s*=\s*["']?)([\w.:-]+)""", re.IGNORECASE)
_LANGUAGE = re.compile(r"(?!(?:tgt|trg|src|out|ref)$)[a-z]{2,3}([-_][a-z0-9]{2,8})*", re.IGNORECASE)
_MARKER = re.compile(r"(</?x\d+/?>|\{x\d+\})")
_TEMPLATE = re.compile(r"(<\?(?:(?!<\?).)*?\?>|\{%[^{}]*%\}|\{\{[^{}]*\}\})", re.DOTALL)
_LIKE_MARKUP = re.compile(r"(</?[A-Za-z](?:[^<>]*>|[\w-]*)|\{x\d+\})")

# A NOUN is an element that is kept whole, a MARK shows no words, and a BREAK separates texts.
_Kind = Enum("_Kind", "TEXT SPACE START END NOUN MARK BREAK")


@dataclass(eq=False)
class _Piece:
    kind: _Kind
    source: str
    name: str = ""
    content: list[str] = field(default_factory=list)  # of an untouched element, with its end tag

    def __str__(self) -> str:
        return self.source + "".join(self.content)

    def _find(self, attribute: str) -> re.Match[str] | None:
        found = _ATTRIBUTE.finditer(self.source, len(self.name) + 1)
        return next((match for match in found if match[1].lower() == attribute), None)

    def get(self, attribute: str) -> str:
        value = (match[2] or "") if (match := self._find(attribute)) else ""
        return unescape(value[1:-1] if value.startswith(("'", '"')) else value)

    def put(self, attribute: str, value: str) -> None:
        match = self._find(attribute)
        start, end = match.span() if match else [len(self.name) + 1] * 2
        name = match[1] if match else f" {attribute}"
        self.source = f'{self.source[:start]}{name}="{escape(value)}"{self.source[end:]}'


class _Reader(HTMLParser):
    """Cuts a page into pieces, and follows which elements are open as a browser would."""

    CDATA_CONTENT_ELEMENTS = (  # type: ignore[misc]
        *("iframe", "noembed", "noframes", "script", "style", "textarea", "title", "xmp"),
    )

    def __init__(self, page: str, target_lang: str) -> None:
        super().__init__()
        self.page, self.target_lang = page, language_code(target_lang)
        self.lines = [0, *accumulate(len(line) + 1 for line in page.split("\n"))]
        self.done = 0  # how much of the page is in `pieces`
        self.pieces: list[_Piece] = []
        self.readable: list[_Piece] = []  # the start tags whose attributes may be translated
        self.declares_encoding = False
        self.open: list[str] = []
        self.depths: dict[str, list[int]] = defaultdict(list)  # spares deep pages a search
        self.kept: _Piece | None = None  # the outermost open element that stays untouched
        self.kept_depth = 0
        self.in_text = False
        # Browsers read these two as comments, where html.parser may fail or say nothing.
        # The last space tells it that a text which ends in "&" or "<" is complete.
        page = _TEMPLATE.sub(_without_angles, page)
        self.feed(page.replace("<![", "<! ").replace("</>", "<!>") + " ")
        self._catch_up()
        if rest := self.page[self.done :]:
            warn_once(f"line {self.getpos()[0]} begins markup that never ends: the rest is kept")
            self._add(_Piece(_Kind.BREAK, rest))

    def _take(self, length: int) -> str:
        self.done += length
        return self.page[self.done - length : self.done]

    def _add(self, piece: _Piece) -> None:
        if self.kept:
            self.kept.content.append(piece.source)
        elif piece.source:
            self.pieces.append(piece)

    def _catch_up(self) -> None:
        """Add the text or comment that lies before the parser's position."""
        line, column = self.getpos()
        source = self._take(self.lines[line - 1] + column - self.done)
        if self.in_text and not self.kept:
            before, text, after = source.partition(source.strip(_SPACE) or source or " ")
            self._add(_Piece(_Kind.SPACE, before))
            self._add(_Piece(_Kind.TEXT if text.strip(_SPACE) else _Kind.SPACE, text))
            self._add(_Piece(_Kind.SPACE, after))
        else:
            self._add(_Piece(_Kind.MARK, source))
        self.in_text = False

    def _nearest(self, names: Set[str]) -> int:
        return max((self.depths[name][-1] for name in names if self.depths[name]), default=-1)

    def _close(self, depth: int) -> None:
        while len(self.open) > depth:
            self.depths[self.open.pop()].pop()
        if depth <= self.kept_depth:
            self.kept = None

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
        kind = _Kind.BREAK if tag in _BLOCKS else _Kind.MARK if is_empty else _Kind.START
        piece = _Piece(kind, self._take(len(self.get_starttag_text() or "")), tag)
        if tag == "meta" and _CHARSET.search(_declaration(piece)):
            piece.source = _as_utf8(piece.source)
            self.declares_encoding = True
        self._add(piece)
        is_refused = self._is_refused(piece)
        if not (self.kept or is_refused):
            self.readable.append(piece)
        if is_empty:
            return
        if not self.kept and (is_refused or tag in _UNTOUCHED):
            piece.kind = _Kind.BREAK  # only with its end tag can it move within a sentence
            self.kept, self.kept_depth = piece, len(self.open)
        self.depths[tag].append(len(self.open))
        self.open.append(tag)

    def _is_refused(self, tag: _Piece) -> bool:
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
            self.kept.kind = _Kind.MARK if tag in _WORDLESS else _Kind.NOUN
        elif 0 <= depth < self.kept_depth:
            self.kept = None
        self._add(_Piece(_Kind.BREAK if tag in _BLOCKS else _Kind.END, source, tag))
        if depth >= 0:
            self._close(depth)


def _without_angles(code: re.Match[str]) -> str:
    """The > of a template's code ends no tag."""
    return code[0][0] + re.sub("[<>]", "_", code[0][1:-1]) + code[0][-1]


def _is_within_script(content: list[str]) -> bool:
    """Old pages write "</script>" from a script, which a comment around it keeps from ending."""
    _, opened, comment = "".join(content[-1:]).lower().rpartition("<!--")
    return bool(opened) and "<script" in comment and "-->" not in comment


def _declaration(meta: _Piece) -> str:
    if meta.get("http-equiv").lower() == "content-type":
        return meta.get("content")
    return f"charset={meta.get('charset')}"


def _as_utf8(tag: str) -> str:
    return _CHARSET.sub(
        lambda name: name[0] if name[2].lower() == "utf-8" else f"{name[1]}utf-8", tag
    )


def _shown_attributes(tag: _Piece) -> Iterator[str]:
    if tag.name not in ("link", "style"):  # whose title names a set of styles
        yield from ("alt", "title", "placeholder", "aria-label")
    if tag.name in ("optgroup", "option"):
        yield "label"
    if tag.name == "meta" and tag.get("name").lower() == "description":
        yield "content"
    if tag.name == "input" and tag.get("type").lower() in ("button", "reset", "submit"):
        yield "value"


def _plain(text: str) -> str:
    """Collapse white space, and drop the soft hyphens that would make a word unknown."""
    return re.sub(f"[{_SPACE}]+", " ", text.replace("\xad", ""))


def _runs(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    """Yield the stretches that are one text each. Links with no word between them are a menu."""
    for _, group in groupby(pieces, lambda piece: piece.kind is _Kind.BREAK):
        run = list(group)
        items: list[list[_Piece]] = [[]]
        is_inside, is_prose = False, False
        for piece in run:
            if piece.name in ("a", "label") and piece.kind in (_Kind.START, _Kind.END):
                is_inside = piece.kind is _Kind.START
                items.append([])
            elif piece.kind is _Kind.TEXT and not is_inside:
                is_prose = is_prose or any(map(str.isalpha, unescape(piece.source)))
            items[-1].append(piece)
        yield from [run] if is_prose else items


def _pairs(run: list[_Piece]) -> dict[int, int]:
    """Map the place of each start tag to its end tag's, if all that lies between is well nested."""
    pairs: dict[int, int] = {}
    starts: list[int] = []
    for place, piece in enumerate(run):
        if piece.kind is _Kind.START:
            starts.append(place)
        elif piece.kind is _Kind.END and starts and run[starts[-1]].name == piece.name:
            pairs[starts.pop()] = place
        elif piece.kind is _Kind.END:
            starts.clear()
    return pairs


class _Text:
    """A text as the model gets it, with what each of its markers stands for."""

    def __init__(self, run: list[_Piece]) -> None:
        words = [n for n, piece in enumerate(run) if piece.kind in (_Kind.TEXT, _Kind.NOUN)]
        first, last = (words[0], words[-1]) if words else (0, -1)
        # Tags before the first word, after the last or around all of them need no model.
        pairs = {s: e for s, e in _pairs(run).items() if first < s < last or first < e < last}
        first, last = min([first, *pairs]), max([last, *pairs.values()])
        self.pieces = run[first : last + 1]
        self.markers: dict[str, _Piece | str] = {}
        self.unpaired: dict[str, _Piece] = {}
        paired = {run[s]: f"<x{n}>" for n, s in enumerate(sorted(pairs))}
        paired |= {run[pairs[s]]: f"</x{n}>" for n, s in enumerate(sorted(pairs))}
        self.markers.update({marker: piece for piece, marker in paired.items()})
        parts = (paired.get(piece) or self._shown(piece) for piece in self.pieces)
        self.asked = _plain("".join(parts))

    def _marker(self, form: str, original: _Piece | str) -> str:
        marker = form.format(len(self.markers))
        self.markers[marker] = original
        return marker

    def _shown(self, piece: _Piece) -> str:
        if piece.kind in (_Kind.TEXT, _Kind.SPACE):
            parts = enumerate(_TEMPLATE.split(piece.source))
            return "".join(self._code(part) if n % 2 else self._words(part) for n, part in parts)
        marker = self._marker("{{x{}}}" if piece.kind is _Kind.NOUN else "<x{}/>", piece)
        if piece.kind in (_Kind.START, _Kind.END):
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
        parts: list[_Piece | str] = []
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
    reader = _Reader(page, target_lang or "")
    attributes = [
        (tag, name, _Text([_Piece(_Kind.TEXT, escape(value))]))
        for tag in reader.readable
        for name in _shown_attributes(tag)
        if (value := tag.get(name).strip(_SPACE))
    ]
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
    return _declared(page, reader)


def _name_language(tags: list[_Piece], language: str) -> None:
    for tag in tags:
        if tag.name == "html" and _LANGUAGE.fullmatch(language):
            for name in ("lang", "xml:lang") if tag.get("xml:lang") else ("lang",):
                tag.put(name, language.replace("_", "-"))


def _declared(source: str, reader: _Reader) -> str:
    """Join the pieces, and name UTF-8 where a browser would otherwise guess the encoding."""
    page = "".join(map(str, reader.pieces))
    roots = [tag for tag in reader.readable if tag.name in ("html", "head")][:2]
    if roots and not (reader.declares_encoding or page.isascii() or page == source):
        roots[-1].source += '<meta charset="utf-8"/>'
        page = "".join(map(str, reader.pieces))
    return re.sub(r"^\ufeff?<\?xml[^>]*", lambda match: _as_utf8(match[0]), page)
