"""Film scripts, as IMSDb pages or text. A turn is all that one speaker says before the next."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.corpora.inputs import find_files, plain_name, read_document
from fairseq_mmi_nat.corpora.screenplay.elements import Action, Break, Element, page_lines
from fairseq_mmi_nat.corpora.screenplay.layouts import parse
from fairseq_mmi_nat.corpora.turns import Reading, Turn
from fairseq_mmi_nat.errors import import_extra

HINT = "screenplay needs text or HTML with speakers' names in capitals above or before their lines"
MAX_ACTION_WORDS = 100
"""After this much action, a line seldom answers the one before, even under the same heading."""

_HTML = re.compile(r"<(?:html|body|pre)\b", re.IGNORECASE)
_DIRECTION = re.compile(r"\([^()]*(?:\)|$)|\[[^\[\]]*\]")
_EMPHASIS = re.compile(r"\*+|(?<!\w)_+|_+(?!\w)")


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.html", "*.htm", "*.txt", "*.fountain"])]


def _script_of_page(page: str) -> str:
    soup = import_extra("bs4", "corpora").BeautifulSoup(page, "html.parser")
    for hidden in soup(["script", "style", "title"]):
        hidden.extract()
    body = soup.find(class_="scrtext") or soup
    blocks = [block for block in body("pre") if not block.find_parent("pre")]
    if not blocks:  # Outside <pre>, only tags end lines.
        for text in body.find_all(string=True):
            text.replace_with(re.sub(r"\s*\n\s*", " ", text.get_text()))
        for paragraph in body(["p", "div"]):
            paragraph.append("\n\n")
    for line_break in body("br"):
        line_break.insert_before("\n")
    return "\n".join(block.get_text() for block in blocks or [body])


def _join(lines: list[str]) -> str:
    """Undo the wrapping of a speech, and remove its directions."""
    text = re.sub(r"(?<=[a-z]-)\s(?=[a-z])", "", "\n".join(lines))
    return " ".join(_EMPHASIS.sub("", _DIRECTION.sub(" ", text)).split())


def _turns(elements: Iterable[Element], film: str, reading: Reading) -> list[Turn]:
    turns: list[Turn] = []
    last_speaker, action_words = None, 0
    for element in elements:
        if isinstance(element, Break):
            last_speaker = None
        elif isinstance(element, Action):
            action_words += len(element.text.split())
            if action_words > MAX_ACTION_WORDS:
                last_speaker = None
        elif text := _join(element.lines):
            if element.speaker == last_speaker:
                turns[-1].text += f" {text}"
            else:
                turns.append(Turn(text, film, opens=last_speaker is None))
            last_speaker, action_words = element.speaker, 0
        elif not element.lines:  # The speech is lost, so its neighbours do not answer each other.
            reading.skipped["speeches that were missing or out of order"] += 1
            last_speaker = None
    return turns


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    text = read_document(path, reading.encoding)
    lines = page_lines(_script_of_page(text) if _HTML.search(text) else text)
    turns = _turns(parse(lines), Path(plain_name(path)).stem, reading)
    if not turns:
        reading.skipped["files without dialogue"] += 1
    yield from turns
