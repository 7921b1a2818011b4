"""Flags are suggested only if they give the right pairs."""

import json
import re
import shlex

import pytest

PAIRS = [("Is the gate locked?", "Since eight."), ("Who has a key?", "The porter.")]
ROWS = [
    (n, side, text)
    for n, pair in enumerate(PAIRS)
    for side, text in zip(("user", "desk"), pair, strict=True)
]


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def tabs(*rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("format_", "name", "text"),
    [
        (
            "jsonl",
            "a.jsonl",
            lines({"told": y, "asked": x, "url": "http://a.b", "day": "May"} for x, y in PAIRS),
        ),
        ("jsonl", "a.jsonl", lines({"tags": ["old", "vip"], "log": pair} for pair in PAIRS)),
        (
            "jsonl",
            "a.jsonl",
            lines({"log": [{"side": "A", "says": x}, {"side": "B", "says": y}]} for x, y in PAIRS),
        ),
        ("jsonl", "a.jsonl", lines({"nr": n, "side": side, "says": x} for n, side, x in ROWS)),
        ("jsonl", "a.jsonl", lines([["user", x], ["system", y]] for x, y in PAIRS)),
        ("jsonl", "a.jsonl", lines({"translation": {"en": x, "fr": y}} for x, y in PAIRS)),
        ("jsonl", "a.tsv", tabs(*PAIRS)),
        ("tsv", "a.tsv", tabs(("nr", "side", "says"), *ROWS)),
        ("tsv", "a.tsv", tabs(*((*pair, "CC-BY #40417") for pair in PAIRS))),
    ],
    ids=lambda value: "",
)
def test_following_the_advice_gives_the_pairs(extract, format_, name, text):
    path = extract.write(name, text)
    flags = shlex.split(re.search("try (-.*?), which gives", extract.error(format_, path))[1])
    suffixes = flags[1::2] if "-s" in flags else ("src", "tgt")
    assert extract.pairs(format_, path, *flags, suffixes=suffixes) == PAIRS


@pytest.mark.parametrize(
    "record",
    [
        lambda x, y: {"id": "a1", "state": "ready_to_go"},
        lambda x, y: {"review": x, "mood": "positive", "tags": ["old", "vip"]},
        lambda x, y: {"kept": y, "rejected": x},
        lambda x, y: {"title": x, "description": y},
        lambda x, y: {"raw": x, "clean": x},
        lambda x, y: {"asked": x, "trace": '{"tool": "clock"}'},
    ],
)
def test_otherwise_it_says_what_the_file_holds(extract, record):
    records = [record(*pair) for pair in PAIRS]
    refusal = extract.error("jsonl", extract.write("a.jsonl", lines(records)))
    assert all(repr(key) in refusal for key in records[0])
    assert re.findall(r"--[\w-]+", refusal) == ["--help"]


def test_a_comma_in_a_cell_is_not_blamed_on_the_choice_of_columns(extract):
    path = extract.write("a.csv", "Is it shut?,Since eight.\nWell, who has a key?,The porter.\n")
    refusal = extract.error("csv", path)
    assert "in quotes" in refusal and "--columns" not in refusal
