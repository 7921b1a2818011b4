"""TMX, in which translation tools exchange their memories. It is read a unit at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import regex

from fairseq_mmi_nat.common.files import open_bytes
from fairseq_mmi_nat.common.writing import UNSPACED
from fairseq_mmi_nat.corpora.chats.fields import listed
from fairseq_mmi_nat.corpora.languages import name_for
from fairseq_mmi_nat.corpora.turns import DamagedFile, NoText, Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import import_extra

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING = ("bpt", "ept", "it", "ut")
"""These hold codes of the original document, as does `ph`, which may be a line break or a tab."""
_BREAK = regex.compile(rf"(?V1)(?<=[[\w.,;:!?]--{UNSPACED}])\0+(?=[\w--{UNSPACED}])")

Unit = dict[str, str]
"""A text for each language."""


def _pieces(element: Any) -> Iterator[str]:
    """Yield a segment's text, with a NUL for each placeholder."""
    yield element.text or ""
    for child in element:
        tag = child.tag.rpartition("}")[2] if isinstance(child.tag, str) else "ph"  # an entity
        if tag == "ph":
            yield "\0"
        elif tag not in _FORMATTING:
            yield from _pieces(child)
        yield child.tail or ""


def _unit(element: Any) -> Unit:
    unit: Unit = {}
    for variant in element.iterfind("{*}tuv"):
        if (segment := variant.find("{*}seg")) is not None:
            text = _BREAK.sub(" ", "".join(_pieces(segment))).replace("\0", "")
            unit.setdefault(variant.get(_LANGUAGE) or variant.get("lang", ""), text)
    return unit


def _units(path: Path, encoding: str | None) -> Iterator[Unit]:
    etree = import_extra("lxml.etree", "corpora")
    options = {"resolve_entities": False, "remove_comments": True, "remove_pis": True}
    with open_bytes(path) as stream:
        try:
            for _, element in etree.iterparse(stream, tag="{*}tu", encoding=encoding, **options):
                yield _unit(element)
                while element.getprevious() is not None:
                    del element.getparent()[0]
        except (etree.XMLSyntaxError, LookupError) as error:
            raise DamagedFile(
                f"{path} is not well-formed XML ({getattr(error, 'msg', error)}): "
                "export it again, or check --format and --encoding"
            ) from error


def _sides(unit: Unit, reading: Reading) -> tuple[str, str] | None:
    source, target = (
        name_for(lang, tuple(unit)) for lang in (reading.source_lang, reading.target_lang)
    )
    return (unit[source], unit[target]) if source and target and source != target else None


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    languages: Unit = {}
    has_pairs = False
    for unit in reading.records(_units(path, reading.encoding)):
        if sides := _sides(unit, reading):
            has_pairs = True
            yield from lone_pair(*sides)
            continue
        reading.skipped["translation units without both languages"] += 1
        languages |= unit
        if reading.source_lang == Reading.source_lang and len(languages) > 1:
            break  # Without -s, no later unit can do better.
    if languages and not has_pairs:
        raise NoText(
            f"{path} has the languages {listed(languages)}, and no unit in both "
            f"{reading.source_lang!r} and {reading.target_lang!r}",
            languages,
            remedy="give -s and -t two of these",
        )
