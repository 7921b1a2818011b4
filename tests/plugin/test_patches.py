"""Each patch, beside the fault that it corrects."""

import argparse
import io
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from fairseq.data import data_utils
from fairseq.dataclass.configs import DistributedTrainingConfig
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from omegaconf import OmegaConf

import fairseq_mmi_nat
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.plugin import patches

from commands import SMALL, train

fairseq_mmi_nat.register()


@pytest.mark.parametrize("count", [0, 1, 8, 10, 13, 67])
def test_batches_hold_every_sentence_once(count):
    batches = data_utils.batch_by_size(
        np.arange(count), lambda _: 3, max_sentences=32, required_batch_size_multiple=8
    )
    assert [index for batch in batches for index in batch] == list(range(count))


def test_checkpoints_load_with_weights_only_on():
    stored = io.BytesIO()
    torch.save({"args": argparse.Namespace(a=np.float64(1), b=np.arange(2))}, stored)
    stored.seek(0)
    assert torch.load(stored, weights_only=True)["args"].b.tolist() == [0, 1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the fault needs a machine without a GPU")
def test_torchrun_needs_no_gpu(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    cfg = DistributedTrainingConfig()
    distributed_utils._infer_torch_distributed_launch_init(cfg)
    assert (cfg.distributed_world_size, cfg.distributed_rank) == (2, 1)


def test_a_broadcast_checkpoint_leaves_its_config_behind():
    send = partial(patches.broadcast_without_config, lambda obj: obj)
    assert send({"cfg": OmegaConf.create({}), "model": 1}) == {"model": 1}
    assert send({"cfg": 2}) == {"cfg": 2}


def test_commands_without_a_model_do_not_wait_for_fairseq():
    code = (
        "import sys; from fairseq_mmi_nat.cli.main import build_parser, COMMANDS\n"
        "for name in COMMANDS: build_parser(name)\n"
        "assert not {'fairseq', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], env=os.environ).returncode == 0


def test_compiling_logs_nothing_under_fairseqs_debug_logging(caplog):
    with caplog.at_level("DEBUG"):
        assert numba.njit(lambda x: x + 1)(1) == 2
    assert [record for record in caplog.records if record.name.startswith("numba")] == []


def test_a_copy_that_is_cut_off_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    def cut_off(_, target):
        Path(target).write_bytes(b"")
        raise KeyboardInterrupt

    (tmp_path / "last.pt").write_text("old")
    monkeypatch.setattr(shutil, "copyfile", cut_off)
    with pytest.raises(KeyboardInterrupt):
        PathManager.copy("new.pt", str(tmp_path / "last.pt"), overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("kept_bytes", [0, 5000])
def test_training_resumes_from_the_newest_whole_checkpoint(data, tmp_path, caplog, kept_bytes):
    flags = ["--arch", "mmi_ar_tiny", *SMALL, "--save-interval-updates", 2]
    last = train(data, tmp_path, 6, *flags)
    whole = read_checkpoint(last)["model"]
    for path in (last, tmp_path / "checkpoint_1_6.pt", tmp_path / "checkpoint_best.pt"):
        os.truncate(path, kept_bytes)
    resumed = read_checkpoint(train(data, tmp_path, 6, *flags))["model"]
    assert "resuming from checkpoint_1_4.pt" in caplog.text
    assert all(resumed[name].equal(value) for name, value in whole.items())
    for path in tmp_path.glob("*.pt"):
        os.truncate(path, kept_bytes)
    with pytest.raises(UserError, match="no whole one"):
        train(data, tmp_path, 6, *flags)
