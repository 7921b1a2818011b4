"""What `--data` may name."""

import pytest

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.train.data import find_text

from commands import mmi_nat, refusal
from synthetic import pairs, write_corpus


def lay_out(folder, stems, langs="src tgt"):
    for stem in stems.split():
        for lang in langs.split():
            (folder / f"{stem}.{lang}").write_text("a line\n")


@pytest.mark.parametrize(
    ("stems", "langs", "data", "found"),
    [
        ("train valid test", "src tgt", "", "train valid test"),
        ("Train DEV Test", "SRC TGT", "", "Train DEV Test"),
        ("train val test", "source.gz target.gz", "", "train val test"),
        ("c.train c.valid c.test d.train", "src tgt", "c", "c.train c.valid c.test"),
        ("c.train c.valid c.test", "src tgt", "", "c.train c.valid c.test"),
        ("train valid notes ._train", "src tgt txt", "", "train valid -"),
        ("chats", "src tgt jsonl", "", "chats - -"),
        ("chats other", "src tgt", "chats", "chats - -"),
        ("chats other", "src tgt", "chats.src", "chats - -"),
        ("v1.2", "src tgt", "v1.2", "v1.2 - -"),
    ],
)
def test_the_files_are_found(tmp_path, stems, langs, data, found):
    lay_out(tmp_path, stems, langs)
    text = find_text(tmp_path / data, None, None)
    splits = ("train", "valid", "test")
    assert [text.prefix(x).name if x in text.files else "-" for x in splits] == found.split()
    assert text.langs == tuple(lang.removesuffix(".gz") for lang in langs.split()[:2])


@pytest.mark.parametrize(
    ("stems", "langs", "data", "cause"),
    [
        ("train valid", "de en", "", "as in -s de -t en"),
        ("a b", "src tgt", "", r"several corpora \(a, b\)"),
        ("valid test", "src tgt", "", "no train.src"),
        ("chats", "jsonl", "chats.jsonl", "extract --format jsonl"),
        ("train", "src", "", "no pair of files"),
        ("train", "src tgt", "absent", "there is no"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, stems, langs, data, cause):
    lay_out(tmp_path, stems, langs)
    with pytest.raises(UserError, match=cause):
        find_text(tmp_path / data, None, None)


def test_half_a_set_is_not_passed_over(tmp_path):
    lay_out(tmp_path, "train valid")
    lay_out(tmp_path, "test", "src")
    with pytest.raises(UserError, match=r"has no test\.tgt"):
        find_text(tmp_path, None, None)


def held_out(run):
    return {path.name: path.read_text().splitlines() for path in run.glob("data-bin/text/*.src")}


def test_the_prefix_of_extract_serves(train, in_process, tmp_path):
    write_corpus(tmp_path, {"all": pairs(100, 1)})
    split = ["--split", "valid=7,test=6,train=rest"]
    mmi_nat("extract", "--format", "parallel", "all", *split, "--out", "chats")
    assert list(train("--data", "chats", "--out", "run", "--stage", "split,prepare")) == ["prepare"]
    assert sorted(map(len, held_out(tmp_path / "run").values())) == [6, 7]


def test_a_corpus_without_splits_is_split_alike_for_every_seed(train, in_process, tmp_path):
    write_corpus(tmp_path, {"all": pairs(200, 1)})
    for seed in (1, 2):
        train("--data", "all", "--out", seed, "--seed", seed, "--stage", "split,prepare")
    sets = held_out(tmp_path / "1")
    assert sets == held_out(tmp_path / "2") and list(map(len, sets.values())) == [10, 10]
    rest = (tmp_path / "1/split/pairs.train.src").read_text().splitlines()
    assert len(rest) > 170 and not set(rest) & {*sets["valid.src"], *sets["test.src"]}


def test_a_given_test_set_is_kept_when_valid_is_drawn(train, in_process, tmp_path):
    write_corpus(tmp_path / "text", {"train": pairs(200, 1), "test": pairs(3, 2)})
    train("--data", "text", "--out", "run", "--stage", "split,prepare")
    assert held_out(tmp_path / "run")["test.src"] == [source for source, _ in pairs(3, 2)]


def test_too_little_or_damaged_text_is_refused(train, tmp_path):
    write_corpus(tmp_path, {"few": pairs(5, 1), "none": []})
    for lang in ("src", "tgt"):
        (tmp_path / f"bad.{lang}.gz").write_text("not gzip")
    for data, cause in (("few", "5 lines"), ("none", "0 lines"), ("bad", "damaged gzip")):
        assert cause in refusal("train", "--data", data, "--out", "run")


def test_lines_may_end_in_carriage_returns_or_hold_stray_ones(train, in_process, tmp_path):
    write_corpus(tmp_path, {"all": pairs(60, 1)})
    for side, old, new in (("src", b"\n", b"\r"), ("tgt", b" ", b"\r")):
        path = tmp_path / f"all.{side}"
        path.write_bytes(path.read_bytes().replace(old, new))
    train("--data", "all", "--out", "run", "--stage", "split,prepare")
    split = tmp_path / "run/split"
    sides = [(split / f"pairs.train.{side}").read_text().splitlines() for side in ("src", "tgt")]
    assert len(sides[0]) == 54 and set(zip(*sides, strict=True)) <= set(pairs(60, 1))


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n \r\n"])
def test_a_file_may_end_in_any_way(train, in_process, tmp_path, ending):
    write_corpus(tmp_path, {"all": pairs(60, 1)})
    for side, end in (("src", ending), ("tgt", "")):
        path = tmp_path / f"all.{side}"
        path.write_bytes(path.read_bytes().rstrip() + end.encode())
    train("--data", "all", "--out", "run", "--stage", "split,prepare")
    assert list(map(len, held_out(tmp_path / "run").values())) == [3, 3]
