"""CSV and TSV: a table of pairs or of messages, under an optional title and header."""

import csv
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path

import regex

from fairseq_mmi_nat.common.files import LONGEST_LINE, read_lines
from fairseq_mmi_nat.common.writing import characters_and_words, has_unspaced
from fairseq_mmi_nat.corpora.captions import ends_sentence
from fairseq_mmi_nat.corpora.chats.fields import (
    KNOWN_NAMES,
    ONE_CONVERSATION,
    FieldFinder,
    Fields,
    listed,
    plain,
)
from fairseq_mmi_nat.corpora.chats.marks import Mark
from fairseq_mmi_nat.corpora.chats.messages import (
    ANSWERERS,
    ASKERS,
    MixedLog,
    check_pair_fields,
    group_of,
    make_message,
    pair_turns,
    when,
)
from fairseq_mmi_nat.corpora.chats.selection import Selection
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.corpora.speakers import SMALL_TALK
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Reading, Turn
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

DELIMITERS = "\t;|,"
"""Of those that fit equally well the first is taken, since sentences are full of commas."""
JUDGED_LINES = 50  # for the delimiter and the quoting
JUDGED_ROWS = 30  # for the header
HEADER_WITHIN_ROWS = 8
MOST_LINES_IN_A_CELL = 200
"""Between tabs, a quotation mark that is not closed within so many lines is ordinary text."""

Line = tuple[int, str]
Row = tuple[int, list[str]]

_QUOTED = regex.compile(r'"((?:[^"]|"")*)"')
_EXCEL_HINT = regex.compile(r'"?sep=(.)"?\s*', regex.IGNORECASE)
_NAME = regex.compile(r"[\w #/()-]*(?:[:.]\s?\w+)?:?")
_LANGUAGES = {
    *("english", "german", "french", "spanish", "italian", "portuguese", "russian", "chinese"),
    *("japanese", "korean", "arabic", "hindi", "deutsch", "français", "español", "中文", "日本語"),
    *("en", "de", "fr", "es", "zh", "ja", "ru"),
}


def _find_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the largest share of rows of equal width.

    `csv.Sniffer` is misled by quotations in the text, and gives up on a table with a title.
    """

    def fit(delimiter: str) -> float:
        widths = [len(row) for row in csv.reader(lines, delimiter=delimiter) if row]
        counts = Counter(width for width in widths if width > 1)
        return max(counts.values()) / len(widths) if counts else 0

    return max(filter(fit, DELIMITERS), key=fit, default=",")


def _csv_rows(lines: Iterable[str], delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}, has a quotation mark that does not enclose a cell "
            f'({error}): put such a cell in quotes, and write those inside it twice ("")'
        ) from error


def _unquote(cell: str, all_quoted: bool) -> str:
    quoted = _QUOTED.fullmatch(cell)
    if quoted and (all_quoted or '"' in quoted[1] or "," in quoted[1]):
        return quoted[1].replace('""', '"')
    return cell


def _row_with_breaks(ahead: deque[Line]) -> tuple[list[str], int] | None:
    """Return the next row and its count of lines, if a quoted cell holds a tab or line break."""
    reader = csv.reader((f"{line}\n" for _, line in ahead), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    widths = [line.count("\t") + 1 for _, line in islice(ahead, reader.line_num) if line.strip()]
    are_rows_themselves = len(widths) > 1 and min(widths) == max(widths) >= len(cells)
    if len(cells) < 2 or are_rows_themselves or not any("\t" in c or "\n" in c for c in cells):
        return None
    return cells, reader.line_num


def _tab_rows(lines: Iterator[Line]) -> Iterator[Row]:
    """Split at tabs, and remove quotes only where a spreadsheet would have needed them.

    Most programs never quote between tabs, and `csv` would take their quotations for its own.
    """
    ahead = deque(islice(lines, MOST_LINES_IN_A_CELL))
    top = [[cell for cell in line.split("\t") if cell] for _, line in islice(ahead, JUDGED_LINES)]
    rows = [row for row in top if len(row) > 1]
    # The first row is all quoted if a spreadsheet quotes all text, and seldom otherwise.
    all_quoted = bool(rows) and all(map(_QUOTED.fullmatch, rows[0]))
    all_quoted &= all(row[0].startswith('"') or not row[0][0].isalpha() for row in rows[1:3])
    while ahead:
        (number, line), used = ahead[0], 1
        cells = line.split("\t")
        if line.startswith('"') or '\t"' in line:
            cells = [_unquote(cell, all_quoted) for cell in cells]
            cells, used = _row_with_breaks(ahead) or (cells, 1)
        yield number, cells
        for _ in range(used):
            ahead.popleft()
        ahead.extend(islice(lines, used))


def _read_rows(path: Path, reading: Reading, delimiter: str | None) -> tuple[Iterator[Row], str]:
    """Return the rows that are not empty, and the delimiter, which is found if none is given."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = (
        line.replace("\r", " ").replace("\ufeff", "").rstrip(" ")
        for line in read_lines(path, reading.stream_encoding)
    )
    top = list(islice(lines, JUDGED_LINES))
    if top and (hint := _EXCEL_HINT.fullmatch(top[0])):
        top[0] = ""
        delimiter = delimiter or hint[1]
    delimiter = delimiter or _find_delimiter(top)
    if delimiter == "\t":
        rows = _tab_rows(enumerate(chain(top, lines), 1))
    else:
        rows = _csv_rows((f"{line}\n" for line in chain(top, lines)), delimiter, path)
    return (row for row in rows if any(map(str.strip, row[1]))), delimiter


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
    """The columns' names in the header, or else their numbers."""
    fields: Fields
    header: list[str] | None
    body: int
    """The index of the first row of data, among the rows that are not empty."""


class _Table:
    def __init__(self, path: Path, reading: Reading, delimiter: str) -> None:
        self.path, self.reading = path, reading
        self.finder = FieldFinder(reading)
        self.selection = Selection(reading)
        self.between = "tabs" if delimiter == "\t" else repr(delimiter)
        self.asked = self.finder.asked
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

    def marker(self, layout: _Layout) -> Callable[[list[str]], Mark]:
        """Return a function that judges a row. Its columns go by their names and their numbers."""
        names = [name.strip(' "') for name in layout.header or ()]
        places = [
            layout.names.index(key) for key in layout.fields.pair or [layout.fields.text or ""]
        ]
        texts = [name for place, name in enumerate(names) if place in places]
        by_number = any(each.field.isdecimal() for each in self.reading.where or ()) or not names

        def mark(cells: list[str]) -> Mark:
            record = dict(zip(names, chain(cells, repeat("")), strict=False))
            if by_number and self.reading.where:
                record |= {str(number): cell for number, cell in enumerate(cells, 1)}
            return self.selection.mark([record], texts, bool(layout.fields.pair))

        return mark

    def cells(
        self, rows: Iterable[Row], layout: _Layout, *keys: str | None
    ) -> Iterator[tuple[Mark, list[str]]]:
        """Yield each row's mark, and its cells under `keys`, "" for None."""
        mark = self.marker(layout)
        columns = {key: layout.names.index(key) for key in keys if key is not None}
        most = None if self.by_number and not layout.header else len(layout.header or layout.names)
        # A row of pairs may end before its conversation's cell.
        needed = layout.fields.pair or columns
        last, header = max(columns[key] for key in needed), list(map(plain, layout.header or ()))
        first_name = layout.header[0].casefold() if layout.header else None
        for number, cells in rows:
            if (
                cells[0].casefold() == first_name and list(map(plain, cells)) == header
            ):  # joined files
                self.reading.skipped[Expected("repeated headers")] += 1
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
                cells += [""] * (len(layout.names) - len(cells))
                yield mark(cells), ["" if key is None else cells[columns[key]] for key in keys]

    def no_conversations(self, layout: _Layout) -> UserError:
        return UserError(
            f"{self.path} has no column {self.reading.conversation_field!r}, only "
            f"{listed(layout.names)}: name the one that tells conversations apart with "
            f"--conversation-field, or give it {ONE_CONVERSATION} if there is only one"
        )

    def messages(self, rows: Iterable[Row], layout: _Layout) -> Iterator[Turn]:
        fields, whole = layout.fields, self.finder.is_one_conversation
        keys = [fields.role, fields.text, fields.time, fields.place, fields.conversation]
        others = [name for name in layout.names if name and name not in keys]
        others = [name for name in others if not self.selection.explains(name)]
        given = "conversation_field" in self.finder.given
        if not whole and not fields.conversation and (given or layout.header and others):
            raise self.no_conversations(layout)
        conversation = None
        with closing(MixedLog(plain_name(self.path))) as log:
            for mark, (role, text, time, place, id_) in self.cells(rows, layout, *keys):
                conversation = id_.strip() or conversation  # merged cells hold it once
                log.add(conversation, make_message(role, text, when(time, place), mark))
            yield from log.turns(self.reading)

    def pairs(self, rows: Iterable[Row], layout: _Layout, keys: Sequence[str]) -> Iterator[Turn]:
        check_pair_fields(self.path, keys, _width(layout.names), self.reading)
        if "conversation_field" in self.finder.given and not layout.fields.conversation:
            raise self.no_conversations(layout)
        group = None
        for mark, (id_, *texts) in self.cells(rows, layout, layout.fields.conversation, *keys):
            group = group_of(id_) or group  # merged cells hold it once
            yield from pair_turns(texts, group, mark, self.reading)


def read(path: Path, reading: Reading, delimiter: str | None = None) -> Iterator[Turn]:
    rows, delimiter = _read_rows(path, reading, delimiter or reading.delimiter)
    top = list(islice(rows, JUDGED_ROWS))
    if not top:
        return
    table = _Table(path, reading, delimiter)
    layout = table.layout(top)
    reading.skipped[Expected("headers and the rows above them")] += layout.body
    body = chain(top[layout.body :], rows)
    if layout.fields.pair:
        yield from table.pairs(body, layout, layout.fields.pair)
    else:
        yield from table.messages(body, layout)
