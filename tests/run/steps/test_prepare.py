import logging

import pytest

from fairseq_mmi_nat.run.folder import Run

from commands import AS_IT_IS, fairseq, mmi_nat, refusal
from synthetic import pairs, prepare, write_corpus


def test_held_out_pairs_leave_train_and_the_test_set_stays_as_it_is(tmp_path, caplog):
    test = [("a  b ", "c\u2028d"), ("", ""), ("x y", "z")]
    train = [("x y", "z"), ("x y", "other"), ("a b", "c d"), ("ant", "arch"), ("lone", " ")]
    with caplog.at_level(logging.INFO):
        prepare(tmp_path, {"train": train, "valid": [("ant", "arch")], "test": test})
    assert "kept 1 pairs; dropped 3 that also stand in valid or test, and 1 with" in caplog.text
    run = Run.open(tmp_path)
    assert run.lines("test", "src") == [x for x, _ in test] and len(run.sources("test")) == 3


def test_contractions_stay_whole_and_text_comes_back(tmp_path):
    rows = [(f"I'm sure it's {x}.", f"Don't say {y}!") for x, y in pairs(200, 1)]
    prepare(tmp_path, {"train": rows[1:], "valid": rows[:1]})
    codec = Run.open(tmp_path).codec
    assert codec.encode("I'm sure it's cat.") == ["▁I'm", "▁sure", "▁it's", "▁cat", "."]
    assert codec.decode(codec.encode("Don't say cup!")) == "Don't say cup!"


def test_a_word_list_stands_in_for_sentencepiece_and_the_unknown_word_is_not_learned(tmp_path):
    (tmp_path / "words").write_bytes(b"\xef\xbb\xbfUNknown\r\nhello\r\n\r\nthere 12\r\n")
    rows = [("hello \u2047", "there friend"), ("hello", "</s> there")]
    prepare(
        tmp_path, {"train": rows, "valid": [("there", "hello")]}, "--vocabulary", tmp_path / "words"
    )
    run = Run.open(tmp_path)
    learned = [symbol for symbol in run.dictionary.symbols[4:] if "madeup" not in symbol]
    assert sorted(learned) == ["hello", "there"]
    assert run.binarised("train", "src")[0].tolist() == [run.dictionary.index("hello"), 3, 2]


def test_sides_of_unequal_length_are_refused_with_both_counts(tmp_path):
    flags = write_corpus(tmp_path)
    (tmp_path / "train.tgt").write_text("one\n")
    message = refusal("prepare", *flags, "--out", tmp_path / "run")
    assert "600 lines" in message and "1 lines" in message
    assert not list(tmp_path.glob("run/*"))


def test_a_language_model_of_other_text_is_used_in_place_of_the_runs(run, tmp_path):
    (tmp_path / "text").write_text("drum cup\n" * 5)
    mmi_nat("lm", run, "--text", tmp_path / "text", "--order", 2, "--out", tmp_path / "own.arpa.gz")
    flags = ["--ngram-lm", tmp_path / "own.arpa.gz", "--ngram-weight", 50, "--length-beam", 1]
    flags += ["--top-tokens", 0, "--search-beam", 1000]
    assert mmi_nat("decode", run, "--system", "nat-fast", *flags, stdin="cat dog") == "drum cup\n"


def prepare_from(old, new, rows, *flags):
    text = write_corpus(new / "text", {"train": rows[1:], "valid": rows[:1]}, ("q", "a"))
    mmi_nat("prepare", *text, "-s", "q", "-t", "a", "--init", old, "--out", new, *AS_IT_IS, *flags)
    return Run.open(new)


def test_init_keeps_the_vocabulary_so_that_the_old_checkpoints_fit(frozen, tmp_path, caplog):
    old, new = Run.open(frozen), prepare_from(frozen, tmp_path, [("ant", "arch"), ("cat", "cup")])
    names = {"dict.src.txt": "dict.q.txt", "dict.tgt.txt": "dict.a.txt"}
    for theirs in (*names, "sentencepiece.model"):
        ours = new.data_bin / names.get(theirs, theirs)
        assert ours.read_bytes() == (old.data_bin / theirs).read_bytes()
    assert new.sources("train") == [[old.dictionary.index("▁cat")]]
    assert "unknown" not in caplog.text
    (tmp_path / "nat").symlink_to(frozen / "nat")
    assert mmi_nat("decode", tmp_path, "--system", "nat", stdin="cat dog") == "cup drum\n"


def test_init_keeps_a_word_list_and_the_normaliser_and_warns_of_unknown_words(tmp_path, caplog):
    (tmp_path / "words").write_text("cat\ncup\n")
    splits = {"train": [("cat", "cup")], "valid": [("cup", "cat")]}
    prepare(tmp_path, splits, "--vocabulary", tmp_path / "words", "--normalise", "li2016")
    assert "without --vocab-size" in caplog.text
    new = prepare_from(tmp_path, tmp_path / "new", [("a", "b"), ("CAT, dog", "Cup cup")])
    assert new.facts.normaliser == "li2016" and new.lines("train", "q") == ["cat \u2047"]
    assert "25.0% of the training tokens are unknown" in caplog.text


def test_init_takes_an_adopted_data_bin(tmp_path):
    write_corpus(tmp_path, {"train": [("ca@@ t", "cup")]}, ("de", "en"))
    stock = ["--trainpref", tmp_path / "train", "--destdir", tmp_path / "stock"]
    fairseq("preprocess", "-s", "de", "-t", "en", "--joined-dictionary", *stock)
    mmi_nat("prepare", "--data-bin", tmp_path / "stock", "--out", tmp_path / "old")
    new = prepare_from(tmp_path / "old", tmp_path / "new", [("a", "b"), ("cup", "ca@@ t cup")])
    assert new.dictionary.symbols == Run.open(tmp_path / "old").dictionary.symbols
    assert new.lines("train", "a") == ["cat cup"]


@pytest.mark.parametrize(
    "flag",
    ["--vocab-size=8000", "--sample=9", "--vocabulary=w", "--normalise=opus", "--data-bin=d"],
)
def test_init_refuses_another_vocabulary(frozen, tmp_path, flag):
    message = refusal("prepare", *write_corpus(tmp_path), "--init", frozen, "--out", tmp_path, flag)
    assert f"leave out {flag.partition('=')[0]}" in message
