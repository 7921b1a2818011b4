"""`prepare` in blocks and workers, against a line at a time through fairseq-preprocess."""

import os
import random
import signal
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from sentencepiece import SentencePieceTrainer

from fairseq_mmi_nat.common.writing import reply_key
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps import blocks
from fairseq_mmi_nat.run.steps.subwords import draw_lines, in_units
from fairseq_mmi_nat.run.steps.workers import parallel_map

from commands import fairseq, mmi_nat, refusal
from synthetic import ANIMALS, pairs, prepare, write_corpus

ODD = [
    *"\u2047\u2581\x01\u00a8\u0301\t\u2028☃ﬁ,'",
    "It's",
    "</s>",
    "<unk>",
    "madeupword0000",
    " ¦ ",
]


def odd_pairs(size, seed):
    draw = random.Random(seed)
    pieces = [*ANIMALS, *ODD, *" " * 20]

    def line():
        return "".join(draw.choices(pieces, k=draw.randrange(12)))

    return [(line(), line()) for _ in range(size)]


SPLITS = {
    "train": [*odd_pairs(900, 1), ("rare日本 x", "\x01"), *[("", "")] * 300],
    "valid": [*odd_pairs(200, 2), ("new語", "")],
    "test": odd_pairs(5, 1),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(blocks, "INDEX_ROWS", 64)


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_as_fairseq_preprocess(run, splits, folder, *flags, known=None):
    codec = Run.open(run).codec
    plain = {s: [tuple(map(codec.normalise, pair)) for pair in rows] for s, rows in splits.items()}
    keys = {split: [tuple(map(reply_key, pair)) for pair in rows] for split, rows in plain.items()}
    held_out = {key for split in splits if split != "train" for key in keys[split]}
    kept = zip(plain["train"], keys["train"], strict=True)
    plain["train"] = [pair for pair, key in kept if all(pair) and key not in held_out]

    def encode(line):
        return " ".join(p if known is None or p in known else "<unk>" for p in codec.encode(line))

    write_corpus(folder, {s: [tuple(map(encode, x)) for x in rows] for s, rows in plain.items()})
    flags += (*(f"--{s}pref={folder / s}" for s in splits), "--destdir", folder / "bin")
    fairseq("preprocess", "-s", "src", "-t", "tgt", "--joined-dictionary", *flags)
    expected, found = files(folder / "bin"), files(run / "data-bin")
    del expected[Path("preprocess.log")]
    assert len(expected) == 2 + 4 * len(splits)
    assert [name for name in expected if found[name] != expected[name]] == []


@pytest.mark.parametrize("flags", [[], ["--normalise", "opus-lower"]])
def test_sub_words_are_binarised_as_fairseq_does(tmp_path, flags):
    prepare(tmp_path, SPLITS, "--workers", 1, *flags)
    own = tmp_path / "data-bin/dict.src.txt"  # fairseq's would lack the characters of count 0
    assert_as_fairseq_preprocess(tmp_path, SPLITS, tmp_path / "stock", f"--srcdict={own}")
    run = Run.open(tmp_path)
    ids = np.concatenate([row for lang in run.langs for row in run.binarised("train", lang)])
    assert np.bincount(ids, minlength=len(run.dictionary))[4:].tolist() == run.dictionary.count[4:]


def test_a_word_list_too_large_for_16_bits_is_binarised_as_fairseq_does(tmp_path):
    words = [f"w{number}" for number in range(66_000)]
    lines = [" ".join(words[start : start + 500]) for start in range(0, len(words), 500)]
    splits = SPLITS | {"train": [*SPLITS["train"], *((line, "cat") for line in lines)]}
    known = {*words, *ANIMALS[:6], "madeupword0000"}
    (tmp_path / "words").write_text("\n".join(sorted(known)))
    prepare(tmp_path, splits, "--workers", 1, "--vocabulary", tmp_path / "words")
    assert_as_fairseq_preprocess(tmp_path, splits, tmp_path / "stock", known=known)


def test_init_respects_a_foreign_model_whose_pieces_span_words(tmp_path):
    old = prepare(tmp_path / "old", None, "--workers", 1)
    SentencePieceTrainer.train(
        sentence_iterator=(source for source, _ in pairs(600, 1)),
        model_prefix=str(old / "sentencepiece"),
        model_type="bpe",
        vocab_size=100,
        split_by_whitespace=False,
        minloglevel=2,
    )
    splits = {"train": pairs(100, 4), "valid": pairs(5, 5)}
    mmi_nat(
        "prepare",
        *write_corpus(tmp_path, splits),
        "--init",
        old.parent,
        "--out",
        tmp_path,
        "--workers",
        1,
    )
    assert_as_fairseq_preprocess(
        tmp_path, splits, tmp_path / "stock", f"--srcdict={old}/dict.src.txt"
    )


def test_neither_workers_nor_blocks_change_a_byte(tmp_path, monkeypatch):
    many = prepare(tmp_path / "many", SPLITS, "--sample", 500, "--workers", 3)
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 10**9)
    assert files(many) == files(prepare(tmp_path / "one", SPLITS, "--sample", 500, "--workers", 1))
    assert Run.open(many.parent).facts.context_turns > 0


def test_another_process_learns_the_same_sub_words_from_a_sample(tmp_path):
    flags = [*write_corpus(tmp_path, SPLITS), "--sample", "200", "--vocab-size", "200", "--out"]
    mmi_nat("prepare", *flags, tmp_path / "here", "--workers", 1)
    command = Path(sys.executable).with_name("mmi-nat")
    subprocess.run([command, "prepare", *flags, tmp_path / "there"], check=True)
    assert files(tmp_path / "here") == files(tmp_path / "there")


def test_the_sample_is_spread_over_the_blocks():
    sizes = [1000, 0, 3000, 4]
    parts = list(draw_lines(sizes, 1000))
    assert sum(len(set(part)) for part in parts) == 1000 and 200 < len(parts[0]) < 300
    assert all(set(part) <= set(range(size)) for part, size in zip(parts, sizes, strict=True))
    for everything in (0, 4004, 10**6):
        assert [len(part) for part in draw_lines(sizes, everything)] == sizes


def test_units_keep_contractions_and_part_marks():
    lines = ["It's 'em, (a_b)...!", "a\u2047b \u2047", "\u2047"]
    expected = ["It's 'em||||, (||||a||||_||||b||||)||||...||||!", "a||||\u2047||||b", ""]
    assert list(in_units(lines)) == expected


def test_a_bad_line_after_many_blocks_leaves_nothing(tmp_path):
    flags = write_corpus(tmp_path)
    with (tmp_path / "train.tgt").open("ab") as stream:
        stream.write(b"d\xf6g\n")
    assert "line 601" in refusal("prepare", *flags, "--out", tmp_path / "run", "--workers", 2)
    assert not list(tmp_path.glob("run/*"))


def test_workers_keep_the_order_and_read_little_ahead():
    endless = count()
    results = parallel_map(str, endless, 2)
    assert list(islice(results, 20)) == [str(number) for number in range(20)]
    results.close()
    assert next(endless) < 30


def test_workers_leave_ctrl_c_to_their_parent():
    assert list(parallel_map(signal.raise_signal, [signal.SIGINT] * 2, 2)) == [None, None]


def test_a_dead_worker_gets_one_sentence():
    with pytest.raises(UserError, match="a worker died"):
        list(parallel_map(os._exit, [1, 1, 1], 2))


STALLING = """
import sys, time
from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.run.steps import blocks, prepare

def stalling(*arguments):
    for number, job in enumerate(blocks.in_blocks(*arguments)):
        yield job
        if number == 8:
            print("stalled", flush=True)
            time.sleep(60)

blocks.BLOCK_CHARACTERS, prepare.in_blocks = 2000, stalling
main(sys.argv[1:])
"""


def test_a_kill_leaves_no_worker_and_the_old_data(run, tmp_path):
    before = files(run / "data-bin")
    flags = [*write_corpus(tmp_path), "--out", run, "--init", run, "--overwrite", "--workers", "2"]
    command = [sys.executable, "-c", STALLING, "prepare", *flags]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    assert child.stdout.readline() == b"stalled\n"
    child.kill()
    try:
        child.communicate(timeout=30)  # the workers hold the pipe open as long as they live
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        raise
    assert files(run / "data-bin") == before
