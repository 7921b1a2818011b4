"""`--where`, for pairs and for messages."""

import json

import pytest

from fairseq_mmi_nat.corpora import preview

ROWS = [("A", "en", True, 5), ("B", "DE", False, 4.0), ("C", "no", True, None)]


def where(*conditions):
    return [f"--where={condition}" for condition in conditions]


@pytest.mark.parametrize("format_", ["jsonl", "csv", "tsv"])
@pytest.mark.parametrize(
    ("conditions", "kept"),
    [
        (["LANG = de"], "B"),
        (["lang=ｄｅ."], "B"),
        (["lang=no"], "C"),
        (["lang=en", "lang=de"], "AB"),
        (["lang!=en", "lang!=no"], "B"),
        (["is_solved=1"], "AC"),
        (["Is Solved==FALSE"], "B"),
        (["is_solved=yes", "stars!=5"], "C"),
        (["stars=4"], "B"),
        (["stars="], "C"),
        (["stars!="], "AB"),
    ],
)
def test_pairs_are_chosen_as_people_type(extract, format_, conditions, kept):
    rows = [("q", "a", "lang", "is_solved", "stars"), *(("Q?", *row) for row in ROWS)]
    lines = [json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]]
    if between := {"csv": ",", "tsv": "\t"}.get(format_):
        lines = [between.join("" if x is None else str(x) for x in row) for row in rows]
    pairs = extract.pairs(format_, extract.write("a.txt", "\n".join(lines)), *where(*conditions))
    assert "".join(target for _, target in pairs) == kept


def test_a_message_takes_what_it_lacks_from_its_conversation(extract):
    log = [{"role": "user", "content": "C"}, {"role": "bot", "content": "D", "tags": []}]
    records = [
        {"about": {"desk": {"name": "Gate"}}, "tags": ["old", "vip"], "messages": ["A", "B"]},
        {"about": {"desk": {"name": "Hall"}}, "messages": log},
        {"messages": [log[0], {"role": "bot", "content": "E", "tags": ["vip"]}]},
    ]
    path = extract.write("a.jsonl", "\n".join(map(json.dumps, records)))
    assert extract.pairs("jsonl", path, *where("about.desk.name=hall")) == [("C", "D")]
    assert extract.pairs("jsonl", path, *where("tags=vip")) == [("A", "B"), ("C", "E")]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("user,A,en bot,B,de user,C,en bot,D,en", [("C", "D")]),  # A and C are not joined
        ("user,A,en bot,B,en user,C,de bot,D,en", [("A", "B")]),  # nor are B and D
        ("user,A,en bot,B,en user,C,en user,X,de bot,D,en", [("A", "B")]),  # D may answer X
        ("user,A,en bot,X,de bot,B,en", [("A", "B")]),
        ("user,A,en note,X,de bot,B,en", [("A", "B")]),
        ("user,A, bot,B, user,C, bot,D,en", [("A ¦ B ¦ C", "D")]),  # without a value: no target
    ],
)
def test_no_false_pair_is_made_around_a_message_that_fails(extract, log, expected):
    path = extract.write("a.csv", "\n".join(["role,text,lang", *log.split()]))
    assert extract.pairs("csv", path, "--context", 5, *where("lang=en")) == expected


def test_a_column_goes_by_its_number_too(extract):
    path = extract.write("a.tsv", "Who?\tMe.\ten\nWer?\tIch.\tde\n")
    assert extract.pairs("tsv", path, "--columns", "1,2", *where("3=de")) == [("Wer?", "Ich.")]


def test_what_cannot_work_is_refused(extract, caplog, monkeypatch):
    path = extract.write("a.csv", "q,a,lang\n" + "Who?,Me.,en\n" * 9)
    for condition in ("language=en", "language!=en"):
        assert "'language', only 'q', 'a', 'lang'" in extract.error("csv", path, *where(condition))
    assert "is empty" in extract.error("csv", extract.write("b.csv", ""), *where("lang=en"))
    assert "check --where" in extract.error("csv", path, *where("lang=fr"))
    assert "--where does not apply" in extract.error("lines", path, *where("lang=en"))
    with pytest.raises(SystemExit):
        extract.run("csv", path, *where("lang"))
    monkeypatch.setattr(preview, "JUDGED_PAIRS", 2)
    assert extract.run("csv", path, "--preview", *where("language!=en")) == 0
    assert "so far, no record has a field 'language'" in caplog.text


def test_one_file_of_several_may_lack_the_field(extract):
    extract.write("a.csv", "q,a\nWer?,Ich.\n")
    path = extract.write("b.csv", "q,a,lang\nWho?,Me.,en\n")
    assert extract.pairs("csv", path.parent, *where("lang=en")) == [("Who?", "Me.")]
