"""`mmi-nat lm` and `mmi-nat counts` as commands."""

import re
import shutil
import subprocess
import sys
from argparse import ArgumentTypeError

import numpy as np
import pytest
from fairseq.data.indexed_dataset import MMapIndexedDataset

from fairseq_mmi_nat.cli.steps import byte_size
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps import language_model
from fairseq_mmi_nat.run.steps.stored_tokens import stored_side, stored_symbols
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.lm.arpa import read_counts
from fairseq_mmi_nat.search.model1.table import Model1Table

from commands import mmi_nat, refusal

FILES = {"lm": "lm.arpa", "counts": "counts.npz"}


@pytest.fixture(scope="module")
def few(frozen_graph, tmp_path_factory):
    """A run of one pair, with the frozen run's dictionary."""
    folder = tmp_path_factory.mktemp("few")
    held_out = (frozen_graph / "data-bin/text/valid").with_suffix
    for lang in ("src", "tgt"):
        (folder / f"train.{lang}").write_text("drum drum drum cup\n" * 40)
        lines = held_out(f".{lang}").read_text() + "drum drum drum drum cup\n" * 20
        (folder / f"valid.{lang}").write_text(lines)
    splits = ["--train", folder / "train", "--valid", folder / "valid"]
    mmi_nat("prepare", *splits, "--init", frozen_graph, "--out", folder / "run")
    return folder / "run"


@pytest.fixture
def new(few, tmp_path):
    return shutil.copytree(few, tmp_path / "new")


def test_tokens_and_symbols_are_read_as_fairseq_reads_them(frozen):
    run = Run.open(frozen)
    assert stored_symbols(run) == run.dictionary.symbols
    side, dataset = stored_side(run, "train", "tgt"), run.binarised("train", "tgt")
    assert side.sizes[3:].tolist() == dataset.sizes[3:].tolist()
    assert side.tokens[5:99_999].tolist() == np.concatenate(list(dataset))[5:].tolist()


def test_init_learns_the_new_text_and_keeps_the_old(new, frozen_graph):
    for command, name in FILES.items():
        mmi_nat(command, new, "--out", new / f"alone.{name}")
        mmi_nat(command, new, "--init", frozen_graph)
    run = Run.open(new)
    symbols, lines = run.dictionary.symbols, run.targets("valid")
    paths = (frozen_graph / "lm.arpa", new / "alone.lm.arpa", new / "lm.arpa")
    old, alone, mixed = (NgramModel.load(path, symbols) for path in paths)
    assert mixed.score(lines[-1]).sum() > old.score(lines[-1]).sum() + 1
    assert (mixed.automaton.words == old.automaton.words).all()
    assert (alone.automaton.words != old.automaton.words).any()
    paths = (frozen_graph / "counts.npz", new / "alone.counts.npz", new / "counts.npz")
    old, alone, mixed = (Model1Table.load(path, symbols) for path in paths)
    drum = lines[-1][0]
    assert old.log_unigram[drum] < mixed.log_unigram[drum] < alone.log_unigram[drum]
    assert len(mixed.words) >= len(old.words) > len(alone.words)


@pytest.mark.parametrize("command", FILES)
def test_init_goes_on_without_the_old_file_and_says_so(new, few, command, caplog):
    mmi_nat(command, new, "--init", few)
    assert f"mmi-nat {command} {few}" in caplog.text and (new / FILES[command]).exists()


@pytest.mark.parametrize("command", FILES)
@pytest.mark.parametrize("name", ["dict.tgt.txt", "sentencepiece.model"])
def test_init_refuses_another_vocabulary(new, frozen_graph, command, name):
    with (new / "data-bin" / name).open("ab") as stream:
        stream.write(b"more 1\n")
    assert "again with --init" in refusal(command, new, "--init", frozen_graph)


def test_the_released_model_is_estimated_again_to_the_byte(run):
    mmi_nat("lm", run, "--order", 3, "--out", run / "again.arpa")
    assert (run / "again.arpa").read_bytes() == (run / "lm.arpa").read_bytes()


def test_sizes_are_read_as_people_type_them():
    assert {byte_size(text) for text in ("4G", "4GB", "4g", "4 GiB", "4096m", "4.0gb")} == {2**32}
    for text in ("4", "0G", "-1G", "4 gigs", ""):
        with pytest.raises(ArgumentTypeError):
            byte_size(text)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--prune", 1, 1], "start --prune with 0"),
        (["--prune", 0, 2, 1], "never fall"),
        (["--prune", 0, 0, 1, "--order", 2], "3 numbers for 2 orders"),
        (["--memory", "100m"], "give --memory"),
        (["--print-pieces", "--order", 4], "leave out --order and --overwrite"),
        (["--distilled"], "mmi-nat distill"),
    ],
)
def test_bad_flags_get_one_sentence(frozen, flags, cause):
    assert cause in refusal("lm", frozen, "--overwrite", *flags)


@pytest.mark.parametrize("command", FILES)
@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("train.src-tgt.tgt.bin", lambda data: data[:-20], "do not match"),
        ("train.src-tgt.tgt.bin", lambda data: b"\xff\xff" + data[2:], "its dictionary"),
        ("train.src-tgt.tgt.idx", lambda data: data[:-20], "do not match"),
        ("train.src-tgt.tgt.idx", lambda data: b"", "format"),
        ("dict.tgt.txt", lambda data: b"x\n", "damaged"),
    ],
)
def test_damaged_data_get_one_sentence(run, command, name, damage, cause):
    path = run / "data-bin" / name
    path.write_bytes(damage(path.read_bytes()))
    assert cause in refusal(command, run, "--overwrite")


def test_the_lowest_thresholds_that_fit_are_chosen_and_named(run, monkeypatch, caplog):
    monkeypatch.setattr(language_model, "_resident", lambda: 0)
    for name in ("STARTED", "WORKING", "LEAST_ROOM", "SYMBOL_BYTES"):
        monkeypatch.setattr(language_model, name, 0)
    sizes = {}
    for given in ("0 0 1 1", "0 1 1 1", "0 1 1 2", "0 1 2 2"):
        mmi_nat("lm", run, "--out", run / given, "--prune", *given.split())
        sizes[given] = language_model.model_bytes(read_counts(run / given))
    assert "is used" not in caplog.text
    memory = ["--memory", f"{sizes['0 1 1 2'] / language_model.CHOSEN_SHARE / 1024 + 0.1}K"]
    mmi_nat("lm", run, "--overwrite", *memory)
    assert "--prune 0 1 1 2 is used" in caplog.text
    assert (run / "lm.arpa").read_bytes() == (run / "0 1 1 2").read_bytes()
    assert "--prune 0 0 0 0 does not" in refusal("lm", run, "--overwrite", "--prune", 0, *memory)
    assert "mixing with" in refusal("lm", run, "--overwrite", "--init", run, "--memory", "20K")


def test_what_a_killed_call_was_writing_is_removed(run):
    left = [run / f".{name}.77.partial" for name in ("lm.arpa", "lm.arpa.cache", "counts.npz")]
    for path in left:
        path.touch()
    mmi_nat("lm", run, "--overwrite")
    assert [path.exists() for path in left] == [False, False, True]


def test_printed_pieces_are_the_training_targets(frozen):
    run = Run.open(frozen)
    lines = mmi_nat("lm", frozen, "--print-pieces").splitlines()
    expected = [[run.dictionary[token] for token in row] for row in run.targets("train")]
    assert [line.split() for line in lines] == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_whole_process_keeps_its_limit(run):
    lines = np.random.default_rng(0).zipf(1.1, (120_000, 20)) % 900 + 4
    lines[:, -1] = EOS
    (run / "data-bin/dict.tgt.txt").write_text("".join(f"w{n} 1\n" for n in range(900)))
    lines.astype(np.uint16).tofile(run / "data-bin/train.src-tgt.tgt.bin")
    with MMapIndexedDataset.Index.writer(run / "data-bin/train.src-tgt.tgt.idx", np.uint16) as idx:
        idx.write([20] * len(lines))
    code = "from fairseq_mmi_nat.cli.main import main; main(); print(*open('/proc/self/status'))"
    command = [sys.executable, "-c", code, "lm", run, "--overwrite", "--memory", "360M"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--prune" in done.stderr and "wrote" in done.stderr
    assert int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) < 360 * 1024
