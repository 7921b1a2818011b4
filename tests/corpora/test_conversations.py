"""The file that records each pair's conversation, and the splits that follow it."""

import gzip
import json
import logging
import re
import tracemalloc
from collections import defaultdict
from pathlib import Path

import pytest

from fairseq_mmi_nat.corpora.datasets.parallel import conversations_beside

SPLIT = ("--split", "valid=6,test=6,train=rest")
PARTS = ("valid", "test", "train")


def ids(extract, part=""):
    return Path(f"{extract.prefix}{part and '.'}{part}.conversations").read_text().splitlines()


def pattern(extract):
    """The ids as letters, in the order in which they first occur."""
    found = ids(extract)
    assert all(re.fullmatch("[0-9a-f]{16}", id_) for id_ in found)
    return "".join("abcdefgh"[list(dict.fromkeys(found)).index(id_)] for id_ in found)


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def parallel(extract, pairs, names=None):
    extract.write("a.tgt", "".join(f"{target}\n" for _, target in pairs))
    if names is not None:
        extract.write("a.conversations", "".join(f"{name}\n" for name in names))
    return extract.write("a.src", "".join(f"{source}\n" for source, _ in pairs))


def parts_of(extract):
    """The parts of each conversation, whose number is a target's first word."""
    found = defaultdict(set)
    for part in PARTS:
        for _, target in extract.read((f"{part}.src", f"{part}.tgt")):
            found[target.split()[0]].add(part)
    return found


def test_a_ticket_has_one_id_among_other_rows_and_in_other_files(extract):
    header = "ticket_id,role,text\n"
    rows = "7,user,A\n8,user,B\n7,agent,C\n8,agent,D\n7,user,E\n7,agent,F\n"
    extract.write("a.csv", header + rows)
    extract.pairs("csv", extract.write("b.csv", f"{header}8,user,G\n8,agent,H\n").parent)
    assert pattern(extract) == "aabb"


@pytest.mark.parametrize(
    ("format_", "name", "text", "expected"),
    [
        ("jsonl", "a.jsonl", lines(["A", "B", "C"], ["D", "E"]), "aabccd"),
        ("jsonl", "a.jsonl", lines(*[{"data": [["A", "B"], ["C", "D"]]}] * 2), "abcdefgh"),
        (
            "jsonl",
            "a.jsonl",
            lines(*({"chat_id": n, "turns": ["A", "B"]} for n in "121")),
            "abaaba",
        ),
        ("jsonl", "a.jsonl", lines(*[{"turns": [{"q": "A", "a": "B"}] * 2}] * 2), "aabbccdd"),
        ("csv", "a.csv", "role,text\nuser,A\nbot,B\nuser,C\nbot,D\n", "aabb"),
        ("lines", "a.txt", "A\nB\nC\n\nD\nE\n", "aabccd"),
    ],
)
def test_only_an_id_joins_conversations_of_two_files(extract, format_, name, text, expected):
    extract.pairs(format_, *(extract.write(f"{folder}/{name}", text) for folder in "xy"))
    assert pattern(extract) == expected


@pytest.mark.parametrize("format_", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("field", "flags"), [("Ticket ID", []), ("nr", ["--conversation-field=nr"])]
)
def test_rows_of_pairs_keep_to_their_conversation(extract, format_, field, flags):
    rows = [{"prompt": f"Q{n}", "response": f"{n % 30} A{n}", field: n % 30} for n in range(90)]
    table = "".join(",".join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)])
    path = extract.write("a.txt", table if format_ == "csv" else lines(*rows))
    assert extract.run(format_, path, *flags, *SPLIT) == 0
    assert all(len(parts) == 1 for parts in parts_of(extract).values())
    assert [len(set(ids(extract, part))) for part in PARTS] == [2, 2, 26]
    assert "--conversation-field" in extract.error(format_, path, "--conversation-field", "other")
    extract.pairs(format_, path, "--conversation-field", "none")
    assert not Path(f"{extract.prefix}.conversations").exists()


def test_lone_pairs_have_no_file_and_a_stale_one_is_an_output(extract):
    stale = extract.write("out.conversations", "old\n")
    command = ("tsv", extract.write("a.tsv", "A?\tB.\n"), "--out", stale.with_suffix(""))
    assert "out.conversations exists" in extract.error(*command)
    assert extract.run(*command, "--overwrite") == 0
    assert sorted(path.name for path in stale.parent.iterdir()) == ["a.tsv", "out.src", "out.tgt"]


def test_the_file_beside_an_input_is_not_overwritten(extract):
    sides = [extract.write(f"a.{suffix}", "A\n") for suffix in ("en", "de", "conversations")]
    flags = ("--out", sides[0].with_suffix(""), "--overwrite")
    assert "a.conversations is also an input" in extract.error("parallel", *sides[:2], *flags)


def test_the_file_is_found_plain_or_gzipped(extract):
    packed = extract.write("pairs.train.conversations.gz", gzip.compress(b"1\n"))
    assert conversations_beside(packed.with_name("pairs.train.src")) == packed
    assert conversations_beside(packed.with_name("pairs.src.gz")) is None
    plain = extract.write("pairs.conversations", "1\n")
    assert conversations_beside(packed.with_name("pairs.src.gz")) == plain


def test_parallel_files_are_split_by_the_file_and_pass_it_on(extract):
    pairs = [(f"Q{n}", f"{n % 30} A{n}") for n in range(90)]
    extract.pairs("parallel", parallel(extract, pairs, [f"ticket {n % 30}" for n in range(90)]))
    id_of = dict(zip(pairs, ids(extract), strict=True))
    assert len(set(id_of.values())) == 30 and "ticket" not in "".join(id_of.values())
    assert extract.run("parallel", extract.prefix, *SPLIT) == 0
    assert all(len(parts) == 1 for parts in parts_of(extract).values())
    for part in PARTS:
        assert ids(extract, part) == [
            id_of[x] for x in extract.read((f"{part}.src", f"{part}.tgt"))
        ]


@pytest.mark.parametrize(("names", "cause"), [("1", "ends before pair 2"), ("123", "more lines")])
def test_a_file_of_another_length_is_refused(extract, names, cause):
    refusal = extract.error("parallel", parallel(extract, ["AB", "CD"], names))
    assert "a.conversations" in refusal and cause in refusal and "delete it" in refusal


def test_pairs_that_continue_each_other_stay_together(extract, caplog):
    pairs = []
    for n in range(40):
        pairs += [("Hi", "Hello"), (f"Hi ¦ Hello ¦ Q{n}", f"{n} a"), (f"{n} a ¦ R", f"{n} b")]
        pairs += [(f"{n} b", f"{n} c")]
    assert (
        extract.run("parallel", parallel(extract, pairs), "--split=valid=7,test=9,train=rest") == 0
    )
    assert all(len(parts) == 1 for name, parts in parts_of(extract).items() if name != "Hello")
    assert not list(extract.prefix.parent.glob("*.conversations")) and "stretch" not in caplog.text


def test_other_parallel_pairs_are_drawn_as_lone_pairs(extract):
    pairs = [(f"Say A{n - 1}?", f"A{n}") for n in range(60)] + [("Same?", "Same.")] * 40
    table = extract.write("a.tsv", "".join(f"{x}\t{y}\n" for x, y in pairs))
    drawn = []
    for source in (("parallel", parallel(extract, pairs)), ("tsv", table, "--header", "no")):
        assert extract.run(*source, *SPLIT) == 0
        drawn.append([extract.read((f"{part}.src", f"{part}.tgt")) for part in PARTS])
    assert drawn[0] == drawn[1]


@pytest.mark.parametrize(
    "names", [[1] * 120, [1] * 60 + [2] * 60, [*range(30)] + [99] * 90, None], ids=lambda x: ""
)
def test_few_or_long_conversations_are_split_by_stretches(extract, caplog, names):
    caplog.set_level(logging.INFO)
    path = parallel(extract, [(f"{n}", f"{n + 1}") for n in range(120)], names)
    assert extract.run("parallel", path, *SPLIT) == 0
    assert caplog.text.count("stretches of 6 consecutive pairs") == 1
    sizes = [len(extract.read((f"{part}.src", f"{part}.tgt"))) for part in PARTS]
    assert sizes[:2] == [6, 6] and sizes[2] > 96
    if names:
        assert len({id_ for part in PARTS for id_ in ids(extract, part)}) <= len(set(names))
        assert ids(extract, "train")[-1] == ids(extract, "train")[-20]


def test_memory_does_not_grow_with_the_conversations(extract):
    peaks = []
    for count in (100, 1000, 8000):  # The first run pays for the imports.
        path = parallel(extract, [(f"Q{n}", f"A{n}") for n in range(count)], range(count))
        tracemalloc.start()
        assert extract.run("parallel", path, *SPLIT) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 200_000


def test_records_that_share_a_conversations_id_fall_in_one_part(extract):
    def record(number, part):
        turns = [("user", f"ask {part}"), ("assistant", f"{number} answer {part}")]
        messages = [{"role": role, "content": text} for role, text in turns]
        return {"conversation_id": number, "messages": messages}

    log = extract.write("a.jsonl", lines(*(record(n, part) for part in "ab" for n in range(40))))
    extract.run("jsonl", log, *SPLIT)
    assert {len(parts) for parts in parts_of(extract).values()} == {1}
