import logging

from fairseq_mmi_nat.pipeline.run import Run

from commands import mmi_nat, refusal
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
    assert not list((tmp_path / "run").iterdir())


def test_a_language_model_of_other_text_is_used_in_place_of_the_runs(run, tmp_path):
    (tmp_path / "text").write_text("drum cup\n" * 5)
    mmi_nat("lm", run, "--text", tmp_path / "text", "--order", 2, "--out", tmp_path / "own.arpa.gz")
    flags = ["--ngram-lm", tmp_path / "own.arpa.gz", "--ngram-weight", 50, "--length-beam", 1]
    flags += ["--top-tokens", 0, "--search-beam", 1000]
    assert mmi_nat("decode", run, "--system", "nat-fast", *flags, stdin="cat dog") == "drum cup\n"
