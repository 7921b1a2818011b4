"""A table of pairs or of messages, under an optional title and header."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import regex

from fairseq_mmi_nat.common.writing import characters_and_words, has_unspaced
from fairseq_mmi_nat.corpora.captions import ends_sentence
from fairseq_mmi_nat.corpora.chats.cells import Row, read_rows
from fairseq_mmi_nat.corpora.chats.fields import (
    KNOWN_NAMES,
    ONE_CONVERSATION,
    FieldFinder,
    Fields,
    listed,
    plain,
)
from fairseq_mmi_nat.corpora.chats.messages import (
    ANSWERERS,
    ASKERS,
    MixedLog,
    flat_pair,
    make_message,
    refuse_chat_flags,
    tell_pair,
    when,
)
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.corpora.speakers import SMALL_TALK
from fairseq_mmi_nat.corpora.turns import Reading, Turn
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

HEADER_WITHIN_ROWS = 8
JUDGED_ROWS = 30
_NAME = regex.compile(r"[\w #/()-]*(?:[:.]\s?\w+)?:?")
_LANGUAGES = {
    *("english", "german", "french", "spanish", "italian", "portuguese", "russian", "chinese"),
    *("japanese", "korean", "arabic", "hindi", "deutsch", "français", "español", "中文", "日本語"),
    *("en", "de", "fr", "es", "zh", "ja", "ru"),
}


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _are_names(cells: list[str]) -> bool:
    """A few words each, without the punctuation of a sentence."""
    return all(
        _NAME.fullmatch(cell.strip())
        and len(characters_and_words(cell)) <= 3 + 2 * has_unspaced(cell)
        for cell in cells
    )


def _name_their_columns(cells: list[str], below: list[Row]) -> bool:
    """Known names, or phrases around them ("Reply from our agent") above sentences."""
    if sum(plain(cell) in KNOWN_NAMES for cell in cells) > 1:
        return True
    texts = [cell.strip() for _, row in below for cell in row if cell.strip()]
    are_sentences = sum(map(ends_sentence, texts)) > 0.7 * len(texts)
    known = tuple(name for name in KNOWN_NAMES if len(name) > 4)
    return are_sentences and all(
        _NAME.fullmatch(cell)
        and any(word.startswith(known) for word in cell.casefold().split()[:6])
        for cell in cells
    )


def _looks_like_header(cells: list[str], below: list[Row]) -> bool:
    if _name_their_columns(cells, below):
        return True
    if not _are_names(cells) or any(SMALL_TALK.fullmatch(cell.strip()) for cell in cells):
        return False
    if all(plain(cell) in _LANGUAGES for cell in cells if cell.strip()):
        return True
    numbered = any(
        cell.strip()[:1].isalpha() and all("".join(row[n : n + 1]).isdecimal() for _, row in below)
        for n, cell in enumerate(cells)
    )
    return bool(below) and (numbered or 2 * sum(_are_names(row) for _, row in below) <= len(below))


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    """Of the columns: the header's, or else their numbers."""
    fields: Fields
    header: list[str] | None
    body: int
    """Its first row's place among the rows that are not empty."""


class _Table:
    def __init__(self, path: Path, reading: Reading, delimiter: str) -> None:
        self.path, self.reading = path, reading
        self.finder = FieldFinder(reading)
        self.between = "tabs" if delimiter == "\t" else repr(delimiter)
        given = [getattr(reading, flag) for flag in self.finder.given]
        self.asked = [x for x in (*(reading.columns or ()), *given) if x != ONE_CONVERSATION]
        self.by_number = bool(self.asked) and all(name.isdecimal() for name in self.asked)

    def named_header(self, top: list[Row]) -> _Layout | None:
        if self.by_number or self.reading.header == "no":
            return None
        for place, (_, cells) in enumerate(top[:HEADER_WITHIN_ROWS]):
            names = [cell.strip(' "') for cell in cells]
            fields = self.finder.among(tuple(names))
            if fields.pair or (fields.role and fields.text and not self.reading.columns):
                # Unless it was asked for, only a title may stand above it, and no pair.
                above = [row for _, row in top[:place] if _width(row) == _width(cells)]
                if self.asked or all(row[0].rstrip().endswith(":") for row in above):
                    return _Layout(names, fields, cells, place + 1)
        return None

    def unnamed_header(self, top: list[Row]) -> int | None:
        """Its place, if the first row with several cells is a header of names that we lack."""
        wide = (n for n, (_, cells) in enumerate(top) if sum(map(bool, map(str.strip, cells))) > 1)
        place = next(wide, None)
        if place is None or self.reading.header == "no":
            return None
        is_header = self.reading.header or _looks_like_header(top[place][1], top[place + 1 :])
        return place if is_header else None

    def layout(self, top: list[Row]) -> _Layout:
        if layout := self.named_header(top):
            return layout
        place = self.unnamed_header(top)
        header = None if place is None else top[place][1]
        if self.asked and not (self.by_number and all(map(int, self.asked))):
            flags = "--columns" if self.reading.columns else "--role-field and --text-field"
            only = f", only {listed(header)}" if header else ""
            raise UserError(
                f"{self.path} has no header with {' and '.join(self.asked)} between "
                f"{self.between}{only}: give {flags} its names, or numbers counted from 1"
            )
        if header and _width(header) > 2 and not self.asked:
            raise UserError(
                f"{self.path} has the columns {listed(header)}: choose two with --columns, or if a "
                "row is one message, name --conversation-field, --role-field and --text-field"
            )
        if header and not self.reading.header:
            logger.warning(
                f"{self.path}: {listed(header)} looks like a header and is skipped: "
                "give --header no if it is text, or --header yes to confirm"
            )
        names = [str(n) for n in range(1, max(map(int, self.asked), default=2) + 1)]
        fields = self.finder.among(tuple(names))
        if not self.asked:
            firsts = {cells[0].strip().casefold() for _, cells in top[bool(header) :]}
            if firsts <= ASKERS | ANSWERERS and firsts & ASKERS and firsts & ANSWERERS:
                fields = replace(fields, role="1", text="2")
            else:
                fields = replace(fields, pair=("1", "2"))
        elif not fields.pair and not (fields.role and fields.text):
            raise UserError(f"{self.path} has no header: give both --role-field and --text-field")
        return _Layout(names, fields, header, 0 if place is None else place + 1)

    def cells(self, rows: Iterable[Row], layout: _Layout, keys: list[str]) -> Iterator[list[str]]:
        """Those in the columns `keys`, of each row. Files joined by cat repeat their header."""
        columns = [layout.names.index(key) for key in keys]
        most = None if self.by_number and not layout.header else len(layout.header or layout.names)
        last, header = max(columns), list(map(plain, layout.header or ()))
        first_name = layout.header[0].casefold() if layout.header else None
        for number, cells in rows:
            if cells[0].casefold() == first_name and list(map(plain, cells)) == header:
                self.reading.skipped["repeated headers"] += 1
            elif len(cells) <= last:
                raise UserError(
                    f"{self.path}, line {number}, has no column {last + 1}: "
                    f"save the file with {self.between} between the columns and one row a line"
                )
            elif most and len(cells) > most and _width(cells) > most:
                raise UserError(
                    f"{self.path}, line {number}, has {_width(cells)} columns, not {most}: put a "
                    f"cell that holds {self.between} in quotes, or choose two with --columns, "
                    "such as --columns 1,2"
                )
            else:
                yield [cells[column] for column in columns]

    def messages(self, rows: Iterable[Row], layout: _Layout) -> Iterator[Turn]:
        fields, whole = layout.fields, self.reading.conversation_field == ONE_CONVERSATION
        keys = [
            fields.role,
            fields.text,
            fields.time,
            fields.place,
            None if whole else fields.conversation,
        ]
        others = [name for name in layout.names if name and name not in keys]
        given = "conversation_field" in self.finder.given
        if not whole and not fields.conversation and (given or layout.header and others):
            raise UserError(
                f"{self.path} has no column {self.reading.conversation_field!r}, only "
                f"{listed(layout.names)}: name the one that tells conversations apart with "
                f"--conversation-field, or give it {ONE_CONVERSATION} if there is only one"
            )
        present, conversation = [key for key in keys if key], plain_name(self.path)
        with closing(MixedLog()) as log:
            for cells in self.cells(rows, layout, present):
                role, text, time, place, id_ = map(dict(zip(present, cells, strict=True)).get, keys)  # type: ignore[arg-type]
                conversation = (id_ or "").strip() or conversation  # merged cells hold it once
                log.add(conversation, make_message(role, text, when(time, place)))
            yield from log.turns(self.reading)


def read_table(path: Path, reading: Reading, delimiter: str | None) -> Iterator[Turn]:
    rows, delimiter = read_rows(path, reading.stream_encoding, delimiter)
    top = list(islice(rows, JUDGED_ROWS))
    if not top:
        return
    table = _Table(path, reading, delimiter)
    layout = table.layout(top)
    reading.skipped["headers and the rows above them"] += layout.body
    body = chain(top[layout.body :], rows)
    if not layout.fields.pair:
        yield from table.messages(body, layout)
        return
    refuse_chat_flags(reading, str(path))
    tell_pair(layout.fields.pair, _width(layout.names), reading)
    for cells in table.cells(body, layout, list(layout.fields.pair)):
        yield from flat_pair(cells)
