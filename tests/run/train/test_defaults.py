"""A release that changes its defaults retrains no run, and leaves tuned systems as they are."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from fairseq_mmi_nat.models.config import ARCHITECTURES, DagConfig
from fairseq_mmi_nat.run import systems
from fairseq_mmi_nat.run.defaults import DEFAULTS, Defaults
from fairseq_mmi_nat.run.train import data
from fairseq_mmi_nat.run.train import train as training

from commands import mmi_nat
from synthetic import write_corpus

FROZEN = Path(__file__).parents[2] / "frozen"
FROZEN_FLAGS = ["--systems", "dag-best,nat-mmi,nat-fast,ar-mmi-rl", "--teacher", "ar"]


@dataclass(frozen=True)
class LaterDefaults(Defaults):
    redacts: bool = False


@pytest.fixture
def upgrade(monkeypatch):
    """Change a default of every kind, as a later release might."""

    def change():
        size = replace(DEFAULTS.sizes["tiny"], vocabulary=50, rate=0.5, updates=[7] * 4)
        later = replace(
            LaterDefaults(**vars(DEFAULTS), redacts=True),
            size="small",
            sizes={"tiny": size, "small": size},
            systems=["dag-best"],
            untaught_sizes=[],
            translation_graphs={},
            metrics=dict.fromkeys(DEFAULTS.metrics, "chrf"),
            dropout_after_them=0.4,
            training_flags=DEFAULTS.training_flags | {"optimizer": "adam", "patience": 3},
            model_flags={"dag": {"glancing": 0.2}},
            step_flags=DEFAULTS.step_flags | {"lm": {"order": 2}, "counts": {"rounds": 9}},
        )
        monkeypatch.setattr(training, "Defaults", LaterDefaults)
        monkeypatch.setattr(training, "DEFAULTS", later)
        monkeypatch.setattr(data, "BYTES_A_TOKEN", 0.01)
        monkeypatch.setattr(DagConfig.__dataclass_fields__["extra_vertices"], "default", 9)
        row = ARCHITECTURES["mmi_dag_tiny"]
        for name, value in {"encoder_layers": 4, "decoder_layers": 3, "max_positions": 99}.items():
            monkeypatch.setitem(row, name, value)
        monkeypatch.setitem(row, "scheduled_sampling_updates", 5)
        monkeypatch.delitem(row, "backward_layers")
        for name, system in systems.SYSTEMS.items():
            flags = system.flags | {"top_tokens": 1, "beam": 1, "min_len": 9}
            changed = replace(system, flags=flags, refining={"refine_passes": 9})
            monkeypatch.setitem(systems.SYSTEMS, name, changed)

    return change


@pytest.fixture
def redone(train, calls, tmp_path):
    """The stages that a call of `train` does not skip."""
    write_corpus(tmp_path / "text")

    def call(*flags):
        calls.clear()
        notes = train("--data", "text", "--out", "run", *flags)
        return [name for name, note in notes.items() if note != "done already"]

    return call


def flags_of(calls, *names):
    return [re.findall(f"--{name} (\\S+)", " ".join(calls))[-1:] for name in names]


def test_a_finished_run_is_kept_and_a_new_one_gets_the_new_defaults(redone, upgrade, calls):
    redone()
    upgrade()
    assert redone() == []
    assert "distill" in redone("--out", "new")
    assert flags_of(calls, "lr", "order", "rounds") == [["0.5"], ["2"], ["9"]]
    stored = [json.loads(Path(run, "defaults.json").read_text()) for run in ("run", "new")]
    assert [record["redacts"] for record in stored] == [False, True]


def test_an_unfinished_run_goes_on_with_its_own_defaults(redone, upgrade, calls):
    redone("--stage", "prepare")
    upgrade()
    assert redone() == ["counts", "lm", "dag", "average", "tune", "decode", "report"]
    expected = {"order": "4", "rounds": "4", "lr": "0.004", "optimizer": "muon", "metric": "bleu"}
    expected |= {"encoder-layers": "3", "decoder-layers": "1", "backward-layers": "1"}
    expected |= {"extra-vertices": "-1", "scheduled-sampling-updates": "10000", "max-update": "100"}
    assert flags_of(calls, *expected, "patience") == [*([x] for x in expected.values()), []]
    assert "dag" in redone("--decoder-layers", 1)


@pytest.mark.parametrize("records", ["stages", "format-2/stages"])
@pytest.mark.parametrize("upgraded", [False, True])
def test_the_frozen_records_still_count_as_done(redone, upgrade, records, upgraded):
    redone(*FROZEN_FLAGS)
    shutil.rmtree("run/stages")
    Path("run/defaults.json").unlink()
    shutil.copytree(FROZEN / records, "run/stages")
    if records != "stages":
        shutil.copy(FROZEN / "format-2/defaults.json", "run")
    if upgraded:
        upgrade()
    assert redone(*FROZEN_FLAGS) == [] and redone(*FROZEN_FLAGS) == []


@pytest.mark.parametrize(("kind", "sizes"), [("dialogue", "0 48"), ("translation", "2 4")])
def test_a_run_from_before_graphs_were_sized_by_the_data_keeps_their_size(
    redone, calls, kind, sizes
):
    Path("run").mkdir()
    shutil.copy(FROZEN / "format-2/defaults.json", "run")
    flags = ["--kind", kind, "--no-redact", "--min-conversations", 1]
    redone(*flags)
    assert flags_of(calls, "vertices-per-token", "extra-vertices") == [[x] for x in sizes.split()]
    redone(*flags, "--out", "new")
    assert flags_of(calls, "extra-vertices") == [[]]


@pytest.mark.parametrize("tuning", ["run/tuned.json", "format-2/tuned.json"])
def test_tuned_systems_decode_as_they_did(graph_run, upgrade, tuning):
    def flags():
        names = ("ar-token-mmi", "nat-best", "dag-mmi", "dag-best")
        return [mmi_nat("decode", graph_run, "--system", name, "--print-flags") for name in names]

    shutil.copy(FROZEN / tuning, graph_run)
    mmi_nat("tune", graph_run, "--system", "dag-mmi", "--lines", 1)
    *tuned, untuned = flags()
    upgrade()
    assert flags()[:-1] == tuned and flags()[-1] != untuned


def test_the_frozen_tuning_of_format_2_gives_its_stored_outputs(graph_run):
    shutil.copy(FROZEN / "format-2/tuned.json", graph_run)
    stored = json.loads((FROZEN / "format-2/outputs.json").read_text())
    lines = "".join(f"{line}\n" for line in stored["sources"])
    for system, expected in stored["systems"].items():
        output = mmi_nat("decode", graph_run, "--system", system, "--json", stdin=lines)
        best = [json.loads(line)[0] for line in output.splitlines()]
        assert [[x["text"], pytest.approx(x["score"], abs=1e-3)] for x in best] == expected
