"""CSV and TSV: a table of pairs or of messages, under an optional title and header."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import regex

from fairseq_mmi_nat.common.writing import characters_and_words, has_unspaced
from fairseq_mmi_nat.corpora.captions import ends_sentence
from fairseq_mmi_nat.corpora.chats.entries import (
    Entry,
    Scope,
    check_id,
    finder_for,
    group_of,
    make_entry,
    no_conversations,
)
from fairseq_mmi_nat.corpora.chats.exports import with_usual_fields
from fairseq_mmi_nat.corpora.chats.fields import (
    KNOWN_NAMES,
    QUOTE,
    FieldFinder,
    Fields,
    listed,
    plain,
)
from fairseq_mmi_nat.corpora.chats.log import Item
from fairseq_mmi_nat.corpora.chats.marks import MISSING, Mark
from fairseq_mmi_nat.corpora.chats.messages import ANSWERERS, ASKERS
from fairseq_mmi_nat.corpora.chats.records import read_records
from fairseq_mmi_nat.corpora.chats.rows import Row, read_rows
from fairseq_mmi_nat.corpora.chats.selection import Selection
from fairseq_mmi_nat.corpora.chats.shapes import messages_in
from fairseq_mmi_nat.corpora.chats.single_pairs import announce_sides, pair_turns
from fairseq_mmi_nat.corpora.languages import language_of
from fairseq_mmi_nat.corpora.speakers import SMALL_TALK
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import FIRST_RECORDS, NoText, Reading, Turn, UnknownFields
from fairseq_mmi_nat.errors import UserError

JUDGED_ROWS = 30  # for the header
HEADER_WITHIN_ROWS = 8

Record = dict[Any, str]

_NAME = regex.compile(r"[\w #/()-]*(?:[:.]\s?\w+)?:?")
_MISSING_VALUES = {
    *("NaN", "nan", "NULL", "NA", "<NA>", "\\N"),
    *("#N/A", "#NAME?", "#VALUE!", "#REF!", "#ERROR!"),
}
"""As programs write them. People also answer "None", "null" and "N/A", so those are text."""
_TOTAL = re.compile(r"(?i)(?:(?:grand |sub)?totals?|summe|gesamt|totale|итого|合计|合計):?")
_AMOUNT = re.compile(r"[\W\d]*|\d+ (?:rows|records|items|pairs)")
_TYPE = re.compile(r"(?i)[(\[<]?(?:(?:free )?text|string|str|varchar\S*|words|chars)[)\]>]?")


def _without_totals(rows: Iterable[Row], reading: Reading) -> Iterator[Row]:
    """Leave out the rows that say "Total" and then hold only numbers."""
    for row in rows:
        first, *others = filter(None, map(str.strip, row[1]))
        if others and _TOTAL.fullmatch(first) and all(map(_AMOUNT.fullmatch, others)):
            reading.skipped["rows of totals"] += 1
        else:
            yield row


def _width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _are_names(cells: list[str]) -> bool:
    """Whether each cell is a few words without the punctuation of a sentence."""
    return all(
        _NAME.fullmatch(cell.strip())
        and len(characters_and_words(cell)) <= 3 + 2 * has_unspaced(cell)
        for cell in cells
    )


def _name_their_columns(cells: list[str], below: list[Row]) -> bool:
    """Whether cells are known names, or phrases with them ("Our reply") above sentences."""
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
    if all(map(language_of, filter(str.strip, cells))):
        return True
    numbered = any(
        cell.strip()[:1].isalpha() and all("".join(row[n : n + 1]).isdecimal() for _, row in below)
        for n, cell in enumerate(cells)
    )
    return bool(below) and (numbered or 2 * sum(_are_names(row) for _, row in below) <= len(below))


def _record(names: Sequence[str], cells: Sequence[str]) -> Record:
    """A row may end early. Of two columns with one name, the first counts."""
    if len(record := dict(zip(names, cells, strict=False))) == len(names):
        return record
    record = {}
    for name, cell in zip(names, chain(cells, repeat("")), strict=False):
        record.setdefault(name, cell)
    return record


def _first_record(names: Sequence[str], rows: Sequence[Row]) -> Record:
    return _record(names, rows[0][1] if rows else ())


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    """The columns' names in the header, or else their numbers."""
    fields: Fields
    header: list[str] | None
    body: int
    """The index of the first row of data, among the rows that are not empty."""


class _Table:
    def __init__(self, path: Path, reading: Reading, delimiter: str, is_regular: bool) -> None:
        self.path, self.reading = path, reading
        self.is_regular = is_regular  # The first rows are of one width.
        self.finder = FieldFinder(reading)
        self.between = "tabs" if delimiter == "\t" else repr(delimiter)
        self.asked = self.finder.asked
        self.by_number = bool(self.asked) and all(name.isdecimal() for name in self.asked)

    def named_header(self, top: list[Row]) -> _Layout | None:
        if self.by_number or self.reading.header == "no":
            return None
        for place, (_, cells) in enumerate(top[:HEADER_WITHIN_ROWS]):
            names = [cell.strip(' "') for cell in cells]
            below = _first_record(names, top[place + 1 :])
            fields = self.finder.among(tuple(with_usual_fields(below)))
            has_speakers = fields.role or (fields.parent and fields.id)
            has_messages = (has_speakers and fields.text) or messages_in(below.get(fields.messages))
            if fields.pair or (has_messages and not self.reading.columns):
                # Unless it was asked for, only a title may stand above it, and no pair.
                above = [row for _, row in top[:place] if _width(row) == _width(cells)]
                if self.asked or all(row[0].rstrip().endswith(":") for row in above):
                    return _Layout(names, fields, cells, place + 1)
        return None

    def unnamed_header(self, top: list[Row]) -> int | None:
        """Return the index of the first row with several cells, if it looks like a header."""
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
        body = 0 if place is None else place + 1
        if self.asked and not (self.by_number and all(map(int, self.asked))):
            flags = "--columns" if self.reading.columns else "--role-field and --text-field"
            only = f", only {listed(header)}" if header else ""
            raise UserError(
                f"{self.path} has no header with {' and '.join(self.asked)} between "
                f"{self.between}{only}: give {flags} its names, or numbers counted from 1"
            )
        if header and _width(header) > 2 and not self.asked:
            record = _first_record(header, top[body:])
            raise NoText(f"{self.path} has the columns {listed(header)}", record)
        if header and not self.reading.header:
            self.reading.tell_once(
                f"{self.path}: {listed(header)} looks like a header and is skipped: "
                "give --header no if it is text, or --header yes to confirm",
                logging.WARNING,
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
        return _Layout(names, fields, header, body)

    def _check_width(self, number: int, cells: list[str], layout: _Layout, needed: int) -> None:
        most = None if self.by_number and not layout.header else len(layout.header or layout.names)
        if len(cells) < needed:
            raise UserError(
                f"{self.path}, line {number}, has no column {needed}: "
                f"save the file with {self.between} between the columns and one row a line"
            )
        # EmpatheticDialogues adds candidates to some rows, in a column without a name.
        if most and len(cells) > most and _width(cells) > most + ("selfeval" in layout.names):
            fault = f"{self.path}, line {number}, has {_width(cells)} columns, not {most}"
            remedy = f"put a cell that holds {self.between} in quotes"
            if layout.header or not self.is_regular:
                raise UserError(f"{fault}: {remedy}")
            record = {str(place): cell for place, cell in enumerate(cells, 1)}
            raise UnknownFields(fault, record, ("columns",), remedy=f"{remedy}, or give --columns")

    def records(self, rows: Iterable[Row], layout: _Layout) -> Iterator[tuple[int, Record]]:
        """Yield each row's line and cells. Columns go by their names and, if asked, numbers."""
        fields, header = layout.fields, [name.strip(' "') for name in layout.header or ()]
        keys = fields.pair or (fields.role, fields.text)
        needed = max((layout.names.index(k) + 1 for k in keys if k in layout.names), default=1)
        by_number = any(each.field.isdecimal() for each in self.reading.where or ())
        by_number |= layout.names != header
        plain_header = list(map(plain, header))
        for number, cells in rows:
            is_like_header = header and cells[0].strip(' "').casefold() == header[0].casefold()
            if is_like_header and list(map(plain, cells)) == plain_header:  # of joined files
                self.reading.skipped[Expected("repeated headers")] += 1
                continue
            self._check_width(number, cells, layout, needed)
            record = _record(header, cells)
            if by_number:
                places = range(1, max(len(cells), len(layout.names)) + 1)
                record |= _record(list(map(str, places)), cells)
            yield number, record


class _Body:
    """Reads the rows below the header."""

    def __init__(self, table: _Table, layout: _Layout, first: Sequence[Record]) -> None:
        self.path, self.reading = table.path, table.reading
        self.layout, self.fields = layout, layout.fields
        self.finder = finder_for(first, self.reading)
        if first and self.fields.conversation and not self.fields.pair:
            self.fields = self.finder.among(tuple(with_usual_fields(first[0])))
        self.example = first[0] if first else dict.fromkeys(layout.names, "")
        self.selection = Selection(self.reading, first)
        self.keys = self.fields.pair or (self.fields.text or "",)
        self.has_gaps_as_na = any(x[k] == "NA" for x in first for k in x if k not in self.keys)
        header = dict(zip(layout.names, layout.header or layout.names, strict=False))
        self.text_names = [header.get(key, key).strip(' "') for key in self.keys]

    def mark(self, record: Record) -> Mark:
        mark = self.selection.mark([record], self.text_names, bool(self.fields.pair))
        cells = {record.get(self.keys[0], "").strip(), record.get(self.keys[-1], "").strip()}
        if mark or cells.isdisjoint(_MISSING_VALUES):
            return mark
        # A person may answer "NA". R, which writes it for a gap, leaves it in other cells too.
        speaker = record.get(self.fields.role, "").casefold()
        is_typed = cells == {"NA"} and not self.fields.pair and speaker not in ANSWERERS
        return mark if is_typed and not self.has_gaps_as_na else Mark(MISSING)

    def check_conversations(self) -> None:
        """Refuse a table in which a column of no known purpose may tell conversations apart."""
        fields = self.fields
        known = (fields.role, fields.text, fields.time, fields.place)
        others = [name for name in self.layout.names if name and name not in known]
        is_unclear = self.layout.header and not all(map(self.selection.explains, others))
        is_told = fields.pair or fields.link or self.finder.is_one_conversation
        is_given = "conversation_field" in self.finder.given
        if not fields.conversation and (is_given or (is_unclear and not is_told)):
            raise no_conversations(f"{self.path} has no column", self.example, self.reading)

    def messages(self, records: Iterable[tuple[int, Record]]) -> Iterator[Entry]:
        fields, scope = self.fields, Scope.of_file(self.path, self.reading)
        conversation = None
        for number, cells in records:
            record = with_usual_fields(cells)
            check_id(f"{self.path}, line {number},", record, fields)
            role = record.get(fields.role)
            entry = make_entry(record, fields, role, self.mark(record), scope, self.reading)
            if fields.link in ("", QUOTE):  # Merged cells hold it once.
                conversation = entry.conversation or conversation
            yield entry if entry.conversation else entry._replace(conversation=conversation)

    def pairs(self, records: Iterable[tuple[int, Record]]) -> Iterator[Turn]:
        announce_sides(self.path, self.text_names, _width(self.layout.names), self.reading)
        group = None
        for _, record in records:
            group = group_of(record.get(self.fields.conversation)) or group  # merged cells
            yield from pair_turns(
                self.path, record, self.keys, group, self.mark(record), self.reading
            )


def read(path: Path, reading: Reading, delimiter: str | None = None) -> Iterator[Item]:
    rows, delimiter = read_rows(path, reading, delimiter or reading.delimiter)
    rows = reading.records(_without_totals(rows, reading))
    top = list(islice(rows, JUDGED_ROWS))
    if not top:
        return
    table = _Table(path, reading, delimiter, is_regular=len({len(row) for _, row in top}) == 1)
    layout = table.layout(top)
    reading.skipped[Expected("headers and the rows above them")] += layout.body
    records = table.records(chain(top[layout.body :], rows), layout)
    fields = layout.fields
    if not fields.pair and not (fields.text and (fields.role or fields.parent)):
        # Each row has a whole conversation in one cell.
        yield from read_records(path, ((f"line {n}", record) for n, record in records), reading)
        return
    first = list(islice(records, FIRST_RECORDS))
    sides = [record.get(key, "") for _, record in first[:1] for key in fields.pair or ()]
    if layout.header and sides and all(map(_TYPE.fullmatch, sides)):
        reading.skipped["rows of units below the header"] += 1
        del first[0]
    body = _Body(table, layout, [record for _, record in first])
    body.check_conversations()
    yield from (body.pairs if fields.pair else body.messages)(chain(first, records))
