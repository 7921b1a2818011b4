"""What `train` makes of a pretrained encoder: in a model's settings, and in its time."""

import shutil
from types import SimpleNamespace

import pytest

from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.train import training
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.training import Training, as_settings


def test_an_encoder_counts_by_its_content_and_its_cache_does_not_count(tmp_path):
    (first := tmp_path / "first").mkdir()
    for name in ("model.safetensors", "config.json"):
        (first / name).write_text(name)
    moved = shutil.copytree(first, tmp_path / "moved")
    (moved / "README.md").write_text("notes")
    settings = as_settings({"pretrained_encoder": str(first), "encoder_cache": "here"})
    assert as_settings({"pretrained_encoder": str(moved)}) == settings
    for name in ("model.safetensors", "config.json"):
        (moved / name).write_text("changed")
        before, settings = settings, as_settings({"pretrained_encoder": str(moved)})
        assert settings != before
    assert as_settings({"pretrained_encoder": "a/name"}) == {"--pretrained-encoder": "a/name"}


@pytest.mark.parametrize(("encoder", "updates"), [(None, 900 - 500 - 55), ("a/name", 900 - 54)])
def test_encoding_the_corpus_takes_no_time_from_the_updates(
    encoder, updates, tmp_path, monkeypatch
):
    clock = SimpleNamespace(now=0)

    def trial(command, log, watch):
        clock.now = 501  # and then an update a second
        while not watch(f"| train_inner | num_updates={clock.now - 500}", None):
            clock.now += 1

    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Training, "command", lambda *_: None)
    monkeypatch.setattr(Training, "_flags", SimpleNamespace(values={"pretrained_encoder": encoder}))
    planned = Training(
        folder=tmp_path,
        data=tmp_path,
        size=DEFAULTS.sizes["tiny"],
        architectures={},
        updates=5000,
        ours={},
        given=[],
        chosen=frozenset(),
        machine=Machine(0, 1, 4096, False),
        plugin="",
        seconds=1000,
    )
    assert planned._timed(SimpleNamespace(dry=False, run=trial)).updates == updates
