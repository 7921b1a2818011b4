import csv
import io
import json
from pathlib import Path

import pytest

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.evaluation.ratings.sheets import SCALE

WRITE = "ratings write alpha=a beta=b --src src --ref ref --out sheets --key key.json"
READ = "ratings read --key key.json --resamples 199"
SHEET = Path("sheets/judge-1.csv")


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """Each reply ends in the points that it deserves for coherence."""
    monkeypatch.chdir(tmp_path)
    texts = {
        "src": [f'- Well; "who", is {i}?' for i in range(20)],
        "a": [f"=A{i};=1+1,@x\t+ {i % 5 + 1}" for i in range(20)],
        "b": [f"-déjà {i} 5" for i in range(20)],
        "ref": [f"-déjà {i} 5" if i < 10 else f"+{i} 1" for i in range(20)],
    }
    for name, lines in texts.items():
        Path(name).write_text("\n".join(lines), encoding="utf-8")
    assert main(WRITE.split()) == 0


def rows_of(path, separator=","):
    return list(csv.reader(io.StringIO(path.read_text("utf-8-sig")), delimiter=separator))


def filled():
    header, *rows = rows_of(SHEET)
    return [header, *([*row[:3], row[2][-1], "3"] for row in rows)]


def save(rows, separator=",", end="\r\n", encoding="utf-8", path=SHEET):
    with path.open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=separator, lineterminator=end).writerows(rows)


def read(capsys, arguments="sheets"):
    assert main(f"{READ} --json {arguments}".split()) == 0
    return json.loads(capsys.readouterr().out)


def test_table_3_by_hand(capsys):
    save(filled())
    result = read(capsys)
    shares = {
        name: [entry["coherence"][verdict] for verdict in ("disagree", "unsure", "agree")]
        for name, entry in result.items()
    }
    assert shares == {"alpha": [0.4, 0.2, 0.4], "beta": [0, 0, 1], "human": [0.5, 0, 0.5]}
    assert result["beta"]["coherence"]["p_value"] == 1 / 200
    assert result["human"]["coherence"]["p_value"] > 0.3
    assert result["beta"]["content_richness"]["unsure"] == 1
    assert result["beta"]["content_richness"]["p_value"] == 1
    assert main(f"{READ} sheets".split()) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:4] == ["alpha", "40.0", "20.0", "40.0"]


def test_sheets_are_blind_and_shuffled_and_keep_a_context_with_one_judge():
    assert main(f"{WRITE} --judges 3 --items 15 --overwrite".split()) == 0
    origins = json.loads(Path("key.json").read_text())["rows"]
    seen = []
    for sheet in Path("sheets").glob("*.csv"):
        assert not any(name in sheet.read_text("utf-8") for name in ("alpha", "beta", "human"))
        lines = [origins[row[0]]["line"] for row in rows_of(sheet)[1:]]
        assert lines != sorted(lines, key=lines.index)
        seen += set(lines)
    assert len(seen) == len(set(seen)) == 15


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_whatever_separator_the_spreadsheet_expects(separator):
    cells = [cell for row in rows_of(SHEET, separator) for cell in row]
    assert len(cells) > 50 and not any(cell.startswith(tuple("=+-@\t")) for cell in cells)


def test_sheets_as_spreadsheets_save_them(capsys):
    header, *rows = clean = filled()
    save(clean)
    expected = read(capsys)
    words = [[*row[:3], f" {SCALE[int(row[3]) - 1].title()}", "3,0"] for row in rows]
    for table, options in [
        (clean, {"separator": ";", "encoding": "utf-8-sig"}),
        ([header, *([*row[:3], f"{row[3]}E+00", "\uff13"] for row in rows)], {}),
        (clean, {"separator": "\t", "end": "\r"}),
        ([[cell.upper() for cell in row] for row in clean], {}),
        ([["Ratings, round 1"], [], header, [""] * 5, *rows[::-1], [], ["done"]], {}),
        ([["notes", *header[::-1]], *(["two\nlines", *row[::-1]] for row in rows)], {}),
        ([header, *words[:9], header, *words[9:]], {"separator": ";"}),
    ]:
        save(table, **options)
        assert read(capsys) == expected
    save(clean, encoding="cp1252")
    assert read(capsys, f"sheets {SHEET} --encoding cp1252") == expected


def test_a_missing_rating_drops_its_context_for_every_system(capsys, caplog):
    rows = filled()
    rows[1][3] = ""
    save(rows)
    entries = read(capsys).values()
    counts = {(x["coherence"]["contexts"], x["content_richness"]["contexts"]) for x in entries}
    assert counts == {(19, 20)}
    assert "1 of 100 ratings are missing" in caplog.text


def test_two_judges_of_one_sheet_are_averaged(capsys):
    header, *rows = filled()
    save([header, *rows])
    save([header, *([*row[:3], "1", "1"] for row in rows)], path=Path("sheets/copy.csv"))
    assert read(capsys)["beta"]["coherence"]["agree"] == 0.5


@pytest.mark.parametrize(
    ("row", "column", "cell", "message"),
    [
        *(
            (2, 3, cell, f"line 3, coherence, is {cell!r}")
            for cell in ("6", "4.5", ".5", "-1", "ok")
        ),
        (2, 0, "r0n1", "not in the key"),
        (0, 3, "score", "no header"),
        (0, 1, "coherence", "two columns"),
    ],
)
def test_a_bad_cell_is_named(row, column, cell, message, capsys):
    rows = filled()
    rows[row][column] = cell
    save(rows)
    assert main(f"{READ} sheets".split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (WRITE, "--overwrite"),
        (WRITE.replace("key.json", "sheets/key.json"), "outside"),
        (WRITE.replace("key.json", "src --overwrite"), "also an input"),
        (WRITE.replace("sheets", "work --overwrite"), "a folder of their own"),
        (f"{WRITE} --judges 21 --overwrite", "20 contexts"),
        (f"{READ} sheets", "fill in the sheets"),
        (READ.replace("key.json", "src sheets"), "not a key"),
        (f"{WRITE} --ref a --overwrite", "--ref is given twice"),
        (f"{WRITE} --src a --overwrite", "--src is given twice"),
        (f"{WRITE} --out other --overwrite", "--out is given twice"),
        (f"{READ} sheets --key src", "--key is given twice"),
        (f"{READ} sheet.xlsx", "save it as CSV"),
    ],
)
def test_refusals_lose_nothing(command, message, capsys):
    Path("work").mkdir()
    Path("work/notes").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_the_key_of_another_study_is_refused(capsys):
    save(filled())
    assert main(WRITE.replace("sheets", "other --seed 2 --overwrite").split()) == 0
    assert main(f"{READ} sheets".split()) == 1
    assert "not in the key" in capsys.readouterr().err
