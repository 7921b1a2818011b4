"""mmi-nat reorder, and its side file."""

import io
import json
from itertools import product
from pathlib import Path

import pytest

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax.orders import Order, Plan, read_orders, write_orders

CORPUS = "--source src --trees trees --target tgt --alignments links"
APPLY = "apply --model model --source src --trees trees"


def reorder(arguments):
    return main(["reorder", *arguments.split()])


def tree(subject, verb, noun):
    return f"(S1 (S (NP (PRP {subject})) (VP (VB {verb}) (NP (NN {noun}))) (. .)))"


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    """A language that puts the verb after its object, and a model of it."""
    monkeypatch.chdir(tmp_path)
    rows = list(product(["we", "they"], ["eat", "see", "buy"], ["fish", "rice"]))
    write("src", [f"{s} {v} {o} ." for s, v, o in rows])
    write("trees", [tree(*row) for row in rows])
    write("tgt", [f"{s} {o} {v} .".upper() for s, v, o in rows])
    write("links", ["0-0 1-2 2-1 3-3"] * len(rows))
    assert reorder(f"train {CORPUS} --out model --binarization head --orientation rules") == 0


def test_train_and_score_with_the_defaults(capsys):
    assert reorder(f"train {CORPUS} --out model --overwrite") == 0
    assert reorder(f"score {CORPUS} --model model --json") == 0
    assert json.loads(capsys.readouterr().out) == {
        "sentences": 12,
        "unordered": pytest.approx(4 / 6),
        **dict.fromkeys(["reordered", "tree_oracle", "tree_gap_closed", "target_gap_closed"], 1),
    }


def test_lines_may_end_in_carriage_returns(capsys):
    Path("src").write_bytes(b"we eat fish .\rthey buy rice .\r")
    write("trees", [tree("we", "eat", "fish"), tree("they", "buy", "rice")])
    assert reorder(APPLY) == 0
    assert capsys.readouterr().out == "we fish eat .\nthey rice buy .\n"


def test_blank_lines_and_failed_parses_keep_their_place(capsys):
    Path("src").write_bytes("\ufeffYou  like café .\r\n\r\nno parse here\r\n".encode())
    write("trees", [tree("you", "like", "café"), "", "(())"])
    expected = "You café like .\n\nno parse here\n"
    assert reorder(APPLY) == 0
    assert capsys.readouterr().out == expected
    assert reorder(f"{APPLY} --out text --orders side --nbest 3") == 0
    assert Path("text").read_text(encoding="utf-8") == expected
    (parsed,), blank, failed = read_orders(Path("side"))
    assert [len(clause) for clause in parsed.clauses] == [3]
    assert parsed.clauses[0][0].text == "You café like ."
    assert blank == [Plan(((Order("", 0.0),),), 0.0)]
    assert failed == [Plan(((Order("no parse here", 0.0),),), 0.0)]


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    write("src", ["café"])
    write("trees", [""])
    output = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(output, "ascii", newline="\n"))
    assert reorder(APPLY) == 0
    assert output.getvalue() == "café\n".encode()


@pytest.mark.parametrize(
    ("name", "line", "command", "message"),
    [
        ("trees", tree("a", "b", "c"), f"{APPLY} --orders side", "trees, line 3, has 'a' where"),
        ("links", "0-4", f"train {CORPUS}", "links, line 3, has the link 0-4, outside"),
    ],
)
def test_a_bad_line_is_reported_and_nothing_is_written(capsys, name, line, command, message):
    lines = Path(name).read_text().splitlines()
    write(name, [*lines[:2], line, *lines[3:]])
    before = set(Path().iterdir())
    assert reorder(f"{command} --out result") == 1
    assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{APPLY} --out src --overwrite", "also an input"),
        (f"{APPLY} --out new --orders new", "given twice"),
        (f"{APPLY} --out tgt", "--overwrite"),
        (f"{APPLY} --out new.gz", "plain file"),
        (f"{APPLY} --model trees", "not a reordering model"),
        (f"{APPLY} --model future", "format version 2"),
        (f"train {CORPUS} --alignments blank --out new", "no line has both a tree and links"),
        (f"score {CORPUS} --alignments blank --model model", "check the alignments"),
    ],
)
def test_refusals(capsys, command, message):
    write("blank", [""] * 12)
    write("future", ['{"version": 2}'])
    assert reorder(command) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "we eat",
        "[]",
        '{"version": 2}',
        '{"version": 1, "plans": []}',
        '{"version": 1, "plans": [{"log_prob": 0, "clauses": [[]]}]}',
        '{"version": 1, "plans": [{"log_prob": 0, "clauses": [[{"text": 1, "log_prob": 0}]]}]}',
        '{"version": 1, "plans": [{"log_prob": NaN, "clauses": [[{"text": "", "log_prob": 0}]]}]}',
    ],
)
def test_the_side_file_round_trips_and_names_a_bad_line(line):
    path = Path("side")
    plans = [Plan(((Order('é "a"', -0.5), Order('"a" é', -1.0)), (Order("b", 0.0),)), -0.25)]
    write_orders(path, [plans])
    assert read_orders(path) == [plans]
    path.write_bytes(path.read_bytes() + line.encode())
    with pytest.raises(UserError, match="side, line 2"):
        read_orders(path)
