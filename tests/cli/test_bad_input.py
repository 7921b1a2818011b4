import errno
import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from commands import best_texts, generate, mmi_nat, refusal
from synthetic import ANIMALS, THINGS, pairs, write_corpus

NAT = "nat/checkpoint_best.pt"


def decode(run, text, *flags, system="nat-fast"):
    return mmi_nat("decode", run, "--system", system, *flags, stdin=text).split("\n")[:-1]


def edit_weights(path, name, value):
    state = torch.load(path)
    state["model"][name].fill_(value)
    torch.save(state, path)


@pytest.mark.parametrize("system", ["nat", "nat-mmi", "nat-best", "ar-mmi", "ar-token-mmi"])
def test_odd_lines_stay_aligned_and_no_special_token_reaches_a_reply(frozen, system, caplog):
    lines = ["", " \t", "☃☃", "\x01", "<unk>", "cat </s> <s> <pad>", "owl " * 2000, "cat dog"]
    found = decode(frozen, "\n".join(lines), "--top-tokens", 2, "--verbatim", system=system)
    assert found[:2] == ["", ""] and all(found[2:]) and found[7:] == ["cup drum"]
    assert set(" ".join(found).split()) <= {*ANIMALS, *THINGS}
    assert "line 7" in caplog.text


def test_odd_lines_come_through_a_translation_and_none_is_cut(frozen, caplog):
    lines = ["", " \t", "☃☃", "\x01", "<unk>", "cat\tdog ", "owl ant " * 500]
    *short, long = decode(frozen, "\n".join(lines))
    assert short == [*lines[:5], "cup\tdrum "]
    assert len(long.split()) > 900 and "cut" not in caplog.text


def test_odd_lines_pass_through_prepare_and_fairseq_generate(run, tmp_path, caplog):
    test = [("", ""), ("☃", "x"), ("</s> <pad> cat", "cup"), ("owl " * 2000, "oar " * 2000)]
    splits = {"train": pairs(600, 1), "valid": pairs(20, 2), "test": [*test, *pairs(13, 3)]}
    mmi_nat("prepare", *write_corpus(tmp_path, splits), "--out", run, "--init", run, "--overwrite")
    found = best_texts(generate(run, "nat-best"))
    assert found[0] == "" and all(found[1:]) and found[4:] == [y for _, y in pairs(13, 3)]
    assert "line 4" in caplog.text


def test_all_41_lengths_work_for_the_shortest_and_longest_source(frozen):
    short, long = decode(frozen, "cat\n" + "cat dog " * 100, "--length-beam", 41)
    assert short and long


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfcat dog\r\nowl ant\r\n",
        b"cat  dog\nowl   ant",
        "cat\u00a0dog\nowl\u2028ant\n".encode(),
    ],
)
def test_ordinary_variants_give_the_clean_result(frozen, tmp_path, saved):
    assert decode(frozen, saved) == ["cup drum", "oar arch"]
    (tmp_path / "in.gz").write_bytes(gzip.compress(saved))
    assert decode(frozen, "", "--input", tmp_path / "in.gz") == ["cup drum", "oar arch"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--mmi-lambda", 1.5], "from 0 to 1"),
        (["--rerank-lambda", -1], "from 0 to 1"),
        (["--mmi-lambda", "nan"], "from 0 to 1"),
        (["--mmi-lambda", "half"], "invalid"),
        (["--nbest", 10**6], "to 1000"),
        (["--beam", 10**6], "to 1000"),
        (["--length-beam", 10**6], "to 128"),
        (["--ngram-search", "magic"], "give one of"),
        (["--ngram-lm", "absent.arpa"], "absent.arpa"),
        (["--path", "absent.pt"], "no checkpoint absent.pt"),
        (["--system", "magic"], "no system 'magic'"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_bad_flags_get_one_sentence(frozen, flags, cause):
    assert cause in refusal("decode", frozen, *flags, stdin="cat")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (NAT, cut, "cut short"),
        (NAT, lambda path: path.write_text("hello"), "not a fairseq checkpoint"),
        (NAT, lambda path: torch.save(torch.zeros(2), path), "not a fairseq checkpoint"),
        (NAT, lambda path: torch.save({"model": Path()}, path), "not a fairseq checkpoint"),
        (NAT, Path.unlink, "needs a checkpoint"),
        (NAT, lambda path: edit_weights(path, "format_version", 99), "upgrade"),
        (NAT, lambda path: edit_weights(path, "dictionary_fingerprint", 0), "another dictionary"),
        (NAT, lambda p: edit_weights(p, "forward_model.decoder_norm.bias", torch.nan), "NaN"),
        ("lm.arpa", cut, "lm.arpa"),
        ("lm.arpa", Path.unlink, "mmi-nat lm"),
        ("lm.arpa", lambda path: path.write_text("hello"), "lm.arpa"),
        ("tuned.json", cut, "damaged"),
        ("tuned.json", lambda path: path.write_text('{"format": 99}'), "newer release"),
        ("data-bin/sentencepiece.model", cut, "damaged"),
        ("data-bin/dict.tgt.txt", lambda path: path.write_text("x\n"), "damaged"),
        ("data-bin/dict.src.txt", lambda path: path.write_text("x\n"), "damaged"),
        ("data-bin", shutil.rmtree, "not a run"),
    ],
)
def test_a_damaged_run_gets_one_sentence(run, name, damage, cause):
    damage(run / name)
    assert cause in refusal("decode", run, "--system", "nat-best", stdin="cat")


def test_a_bad_byte_names_its_line(frozen):
    assert "line 2" in refusal("decode", frozen, stdin=b"cat\nd\xf6g\n")


def test_a_closed_pipe_ends_quietly(frozen):
    reader, writer = os.pipe()
    os.close(reader)
    command = [Path(sys.executable).with_name("mmi-nat"), "decode", frozen, "--system", "nat"]
    done = subprocess.run(command, input=b"cat\n", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".cache"}


@pytest.mark.parametrize("command", ["prepare", "lm", "distill", "tune"])
def test_a_full_disk_changes_nothing(run, tmp_path, monkeypatch, command):
    arguments = {
        "prepare": [*write_corpus(tmp_path / "text"), "--out", run, "--init", run, "--overwrite"],
        "lm": [run, "--overwrite"],
        "distill": [run, "--system", "nat"],
        "tune": [run, "--system", "nat"],
    }[command]
    before, opened = contents(run), Path.open

    def open_on_a_full_disk(path, mode="r", *args, **kwargs):
        stream = opened(path, mode, *args, **kwargs)
        if "w" in mode:
            stream.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return stream

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_a_full_disk)
        assert "No space left" in refusal(command, *arguments)
    assert contents(run) == before


def test_nothing_is_overwritten_unasked(run, tmp_path):
    before = contents(run)
    assert "--overwrite" in refusal("prepare", *write_corpus(tmp_path / "text"), "--out", run)
    assert "--overwrite" in refusal("lm", run)
    inside = ["--train", run / "data-bin/text/test", "--valid", run / "data-bin/text/valid"]
    assert "would be replaced" in refusal("prepare", *inside, "--out", run, "--overwrite")
    assert contents(run) == before
