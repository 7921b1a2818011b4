import logging
import os
import random
import subprocess
import sys
import tracemalloc
from collections import Counter

import pytest

from fairseq_mmi_nat.corpora.pairs import Pair, PairRules, make_pairs
from fairseq_mmi_nat.corpora.sampling import draw
from fairseq_mmi_nat.corpora.turns import conversation


def chats(count, turns=6):
    return "\n".join("".join(f"c{c} t{t}\n" for t in range(turns)) for c in range(count))


def test_pairs_equal_a_naive_reference():
    generator = random.Random(1)
    for _ in range(200):
        context, low, high = generator.randrange(4), *sorted(generator.choices(range(1, 6), k=2))
        talks = [
            [" ".join(generator.choices("abc", k=generator.randint(1, 5))) for _ in range(length)]
            for length in generator.choices(range(1, 7), k=3)
        ]
        expected = [
            (" ¦ ".join(talk[max(0, i - 1 - context) : i]), talk[i])
            for talk in talks
            for i in range(1, len(talk))
            if all(low <= len(text.split()) <= high for text in talk[i - 1 : i + 1])
        ]
        dropped = Counter()
        turns = (turn for talk in talks for turn in conversation(talk, "film"))
        pairs = make_pairs(turns, PairRules(context, low, high), dropped)
        assert [(pair.source, pair.target) for pair in pairs] == expected
        assert len(expected) + dropped.total() == sum(len(talk) - 1 for talk in talks)


def test_context_holds_no_false_separator_and_no_emptied_turn(extract):
    path = extract.write("a.txt", "A ¦ b\nC\nD\n***\nE\nF\n")
    assert extract.pairs("lines", path, "--context", "2")[1] == ("A | b ¦ C", "D")
    pairs = extract.pairs("lines", path, "--context", "2", "--normalise", "li2016")
    assert pairs == [("a b", "c"), ("a b ¦ c", "d"), ("e", "f")]


def test_a_ready_made_source_keeps_its_earlier_turns(extract):
    path = extract.write("a.tsv", "a b c ¦ d¦ ¦ e\tf ¦ g\nh\ti\nj ¦ k l m n\to\n")
    assert extract.pairs("tsv", path, "--max-words", "3") == [
        ("a b c ¦ d| ¦ e", "f | g"),
        ("h", "i"),
    ]


def test_lengths_count_normalised_words_and_the_drops_are_reported(extract, caplog):
    caplog.set_level(logging.INFO)
    path = extract.write("a.tsv", "I don't.\tYou can't.\nNo\tYou do not .\nI do not .\ta b c d e\n")
    flags = ["--normalise", "li2016", "--min-words", "4", "--max-words", "4"]
    assert extract.pairs("tsv", path, *flags) == [("i don 't .", "you can 't .")]
    assert (
        "expected: pairs shorter than --min-words: 1; pairs longer than --max-words: 1"
        in caplog.text
    )
    assert "shorter than --min-words: 3" in extract.error("tsv", path, "--min-words", "9")


def test_a_sample_is_seeded_and_in_order(extract):
    path = extract.write("a.txt", chats(40))
    everything = extract.pairs("lines", path)
    sample = extract.pairs("lines", path, "--sample", "30")
    assert len(sample) == 30 and sample == [pair for pair in everything if pair in sample]
    assert extract.pairs("lines", path, "--sample", "30") == sample
    assert extract.pairs("lines", path, "--sample", "30", "--seed", "2") != sample
    assert extract.pairs("lines", path, "--sample", "999") == everything


def test_every_subset_is_drawn_equally_often(tmp_path):
    pairs = [Pair(source, "x", group) for source, group in zip("abcd", "1112", strict=True)]
    subsets = Counter(
        "".join(source for _, source, *_ in draw(pairs, {"": 2}, seed, tmp_path, Counter()))
        for seed in range(1200)
    )
    assert len(subsets) == 6 and all(150 < count < 250 for count in subsets.values())


@pytest.mark.parametrize("rest", [{}, {"train": None}])
def test_parts_have_their_sizes_and_share_no_group_in_any_order(tmp_path, rest):
    for seed in range(30):
        generator = random.Random(seed)
        pairs = [Pair(str(i), group := str(generator.randrange(60)), group) for i in range(400)]
        dropped = Counter()
        rows = list(draw(pairs, {"valid": 20, "test": 9, **rest}, seed, tmp_path, dropped))
        sizes = Counter(part for part, *_ in rows)
        assert (sizes["valid"], sizes["test"]) == (20, 9)
        assert sizes["train"] > 330 if rest else "train" not in sizes
        assert len({(part, group) for part, _, group, _ in rows}) == len({row[2] for row in rows})
        assert len(rows) + dropped.total() == len(pairs)


def test_split_writes_a_pair_of_files_for_each_part(extract):
    path = extract.write("a.txt", chats(40))
    assert extract.run("lines", path, "--split", "valid=10,test=10,train=rest") == 0
    parts = [extract.read((f"{p}.src", f"{p}.tgt")) for p in ("valid", "test", "train")]
    assert [len(part) for part in parts] == [10, 10, 180]
    assert sum(len({source.split()[0] for source, _ in part}) for part in parts) == 40
    one = extract.write("b.txt", chats(1))
    assert "part test" in extract.error("lines", one, "--split", "valid=1,test=1")


@pytest.mark.parametrize("flags", [[], ["--sample", "50"], ["--split", "valid=50,train=rest"]])
def test_memory_is_flat(extract, flags):
    peaks = []
    for count in (1, 500, 5000):  # The first run pays for the imports.
        path = extract.write(f"{count}.txt", chats(count, turns=2))
        tracemalloc.start()
        status = extract.run("lines", path, *flags)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert status == 0 and peaks[2] < peaks[1] + 200_000


def test_nothing_is_overwritten_by_accident(extract):
    path = extract.write("a.src", "One\nTwo\n")
    assert "is also an input" in extract.error(
        "lines", path, "--out", path.with_suffix(""), "--overwrite"
    )
    out = ["--out", extract.folder / "x"]
    assert extract.run("lines", path, *out) == 0
    assert "--overwrite" in extract.error("lines", path, *out)
    path.write_bytes(b"Three\nFour\n\xff\n")
    assert "line 3" in extract.error("lines", path, *out, "--overwrite")
    assert (extract.folder / "x.src").read_text() == "One\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--context", "1"], "does not apply"),
        (["-s", "en", "-t", "en"], "same file"),
        (["--min-words", "5", "--max-words", "2"], "below"),
        (["--encoding", "nope"], "not an encoding"),
    ],
)
def test_flags_that_cannot_work_are_refused(extract, flags, cause):
    assert cause in extract.error("tsv", extract.write("a.tsv", "a\tb\n"), *flags)


def test_max_ratio_drops_uneven_pairs_either_way_and_counts_them(extract, caplog):
    rows = [("a b", "c d e"), ("a b c", "d e"), ("a", "b c"), ("a b c d e", "f g h"), ("a", "b")]
    path = extract.write("pairs.tsv", "".join(f"{x}\t{y}\n" for x, y in rows))
    assert extract.pairs("tsv", path, "--max-ratio", 1.5) == [*rows[:2], rows[4]]
    assert "more uneven than --max-ratio: 2" in caplog.text
    for ratio in (0.5, "nan"):
        assert "1 or more" in extract.error("tsv", path, "--max-ratio", ratio)


def test_extract_starts_without_torch_or_the_compiler():
    code = "import sys, fairseq_mmi_nat.cli.main, fairseq_mmi_nat.cli.extract; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fairseq_mmi_nat.corpora" in loaded and not {"numba", "torch"} & set(loaded)


def test_a_killed_extract_leaves_nothing_behind(extract):
    pipe, out = extract.folder / "pipe", extract.folder / "out"
    os.mkfifo(pipe)
    command = ["mmi-nat", "extract", "--format", "lines", pipe, "--out", out / "pairs"]
    with subprocess.Popen(command) as process, pipe.open("w") as stream:
        stream.write("Is the gate locked?\n" * 9000)  # more than a pipe holds, so it is writing
        stream.flush()
        process.kill()
    assert list(out.iterdir()) == []


def test_what_was_killed_while_it_named_its_files_is_cleared_by_the_next_run(extract):
    left, others = (extract.write(f".{name}.src.77.partial", "Half") for name in ("a", "b"))
    assert extract.run("lines", extract.write("a.txt", "A\nB\n"), "--out", left.parent / "a") == 0
    assert not left.exists() and others.exists()
