"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io
import random

import pytest

PAIRS = [("Well, is the gate locked?", 'It says "shut"; sorry.'), ("Who has a key?", "The porter.")]
LOG = [(1, "Ann", PAIRS[0][0]), (2, "Bo", PAIRS[1][0]), (1, "Bo", PAIRS[0][1])]
LOG += [(2, "Ann", PAIRS[1][1])]


def saved(rows, delimiter=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture(params=[("csv", ","), ("csv", ";"), ("csv", "\t"), ("tsv", "\t")], ids=str)
def table(request, extract):
    format_, delimiter = request.param

    def table(rows, *flags, refused=False, **dialect):
        path = extract.write("a.txt", "\ufeff" + saved(rows, delimiter, **dialect))
        return (extract.error if refused else extract.pairs)(format_, path, *flags)

    return table


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "top",
    [
        [],
        [("User", "Bot")],
        [("Customer message", "Our reply")],
        [("顾客说的", "客服回复")],
        [("My chats", ""), ("", ""), ("Prompt", "Completion")],
        [("My chats",), ("Exported:", "May"), ("question", "answer")],
        [("My chats",), ("left_side", "right_side")],
    ],
)
def test_a_header_is_never_a_pair(table, top, quoting):
    assert table([*top, PAIRS[0], (), ("", ""), PAIRS[1]], quoting=quoting) == PAIRS


def test_a_header_of_unknown_names_is_announced_and_can_be_overruled(table, caplog):
    rows = [("Big gate", "Small gate"), *PAIRS]
    assert table(rows, "--header", "yes") == PAIRS and table(rows, "--header", "no") == rows
    assert "looks like a header" not in caplog.text
    assert table(rows) == PAIRS and "--header no" in caplog.text
    assert table(rows, "--columns", "2,1") == [pair[::-1] for pair in PAIRS]
    assert table(PAIRS, "--header", "yes") == PAIRS[1:]


def test_short_first_rows_are_text(table):
    for rows in ([("Hi", "Hello there"), *PAIRS], [("gate", "Tor"), ("key", "Schlüssel")]):
        assert table(rows) == rows
    assert table([("English", "German"), *rows]) == rows


def test_joined_files_repeat_their_header(table):
    assert table([("q", "a"), PAIRS[0], ("\ufeffQ", "A"), PAIRS[1]]) == PAIRS


def test_more_columns_are_asked_about(table):
    rows = [("nr", "later", "first"), *((n, y, x) for n, (x, y) in enumerate(PAIRS))]
    assert "'nr', 'later', 'first': try --columns first,later" in table(rows, refused=True)
    assert table(rows, "--columns", "First,later") == table(rows, "--columns", "3,2") == PAIRS
    assert "only 'nr', 'later'" in table(rows, "--columns", "x,y", refused=True)


def test_any_cells_that_a_spreadsheet_quotes_come_back(table):
    draw = random.Random(1)
    parts = ["gate", "key", " ", " ", '"', ",", ";", "\t", "\n", "门"]
    rows = [[f"{''.join(draw.choices(parts, k=6))}." for _ in "xy"] for _ in range(300)]
    # Among tabs, a row with both may be two rows with a stray quotation mark each.
    rows = [row for row in rows if not {"\t", "\n"} <= set("".join(row))]
    found = table([("source", "target"), *rows])
    assert found == [tuple(" ".join(cell.split()) for cell in row) for row in rows]


def test_quotation_marks_between_tabs_are_text(extract):
    rows = [('"Stop', "Why?"), ("Because.", 'I said so"'), ("Say it.", '"Go on')]
    rows += [("And?", 'and on"'), ('"Never"', '"No," he said.')]
    path = extract.write("a.tsv", "".join(f"{x}\t{y}\n" for x, y in rows))
    assert extract.pairs("tsv", path) == rows


def test_a_message_a_row(table):
    assert table([("Dialogue", "Speaker", "Text"), *LOG]) == PAIRS
    flags = ["--conversation-field", "nr", "--role-field", "side", "--text-field", "words"]
    rows = [("nr", "side", "words"), *LOG]
    assert table(rows, *flags) == PAIRS
    assert table(rows, *flags, "--reply-role", "bo") == PAIRS[:1]
    assert "--conversation-field" in table(rows, *flags[2:], refused=True)
    flags[1::2] = "123"
    assert table(rows, *flags) == table(LOG, *flags) == PAIRS


def test_merged_cells_tools_and_pictures_in_a_table(table):
    rows = [("chat_id", "role", "content"), (1, "user", PAIRS[0][0]), ("", "tool", "{}")]
    rows += [("", "assistant", PAIRS[0][1]), ("", "user", ""), ("", "assistant", "A fine gate.")]
    rows += [(2, "user", PAIRS[1][0]), ("", "assistant", PAIRS[1][1])]
    assert table(rows, "--context", 2) == PAIRS


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("Well, is it?;Yes, it is.\nWell, who?;Oh, me.\n", []),
        ("sep=|\nWell, is it?|Yes, it is.\nWell, who?|Oh, me.\n", []),
        ('"Well, is it?", "Yes, it is." \r"Well, who?", "Oh, me."\r', []),
        ("Well, is it?#Yes, it is.\nWell, who?#Oh, me.\n", ["--delimiter", "#"]),
    ],
)
def test_typed_csv(extract, text, flags):
    pairs = extract.pairs("csv", extract.write("a.csv", text), *flags)
    assert pairs == [("Well, is it?", "Yes, it is."), ("Well, who?", "Oh, me.")]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ('q,a\nHi.,"Oh, you\nWho?,Me.\n', [], "line 2, has a quotation mark"),
        ('sep=,\nq,a\n"Hi,\nyou.",Oh.\n"Well, who?" ,Me.\n', [], "line 5, has a quotation mark"),
        ("q,a\nHi.,Oh.\nWell, who?,Me.\n", [], "line 3, has 3 columns, not 2"),
        ("q,a\nHi.,Oh.\n", ["--context", 1], "--context does not apply"),
        ("q,a\nHi.,Oh.\n", ["--columns", "q,a", "--text-field", "q"], "give one"),
        ("Ann,Hi.\nBo,Oh.\n", ["--text-field", "2"], "both --role-field and --text-field"),
        ("", [], "is empty"),
    ],
)
def test_tables_that_would_be_misread(extract, text, flags, cause):
    assert cause in extract.error("csv", extract.write("a.csv", text), *flags)


def test_a_header_is_known_by_its_words_too(table):
    short = [("gate", "Tor"), ("key", "Schlüssel")]
    assert table([("question", "answer"), *short], "--columns", "1,2") == short
    assert table([("Вопрос", "Ответ"), *short]) == short
    assert table([("What the customer asked", "What we answered"), *PAIRS]) == PAIRS


def test_roles_in_the_first_column_make_rows_messages(table):
    assert table([row for x, y in PAIRS for row in (("User", x), ("Bot", y))]) == PAIRS
