"""`mmi-nat lm` and `mmi-nat counts` as commands."""

import shutil

import numpy as np
import pytest

from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.pipeline.stored_tokens import stored_side, stored_symbols
from fairseq_mmi_nat.search import CountTable, NgramModel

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
    old, alone, mixed = (CountTable.load(path, symbols) for path in paths)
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
