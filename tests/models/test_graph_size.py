"""A graph is as large as its training targets need, and no loss is taken over no pairs."""

import json
import logging

import numpy as np
import pytest

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.models.datasets import PairLengths
from fairseq_mmi_nat.models.graph_size import fitted

from commands import PLUGIN, SMALL, fairseq, train
from synthetic import ANIMALS, THINGS, pairs, prepare

GRAPH = ["--arch", "mmi_dag_tiny", *SMALL, "--backward-models", "none"]
SOURCES = np.arange(1000) % 20 + 5
LONG = [(animal, " ".join(THINGS * 2)) for animal in ANIMALS]
SHORT = pairs(30, 1)


def sizes(cfg):
    return cfg.vertices_per_token, cfg.extra_vertices


def stored_sizes(path):
    return sizes(read_checkpoint(path)["cfg"].model)


def replies(long_ones):
    return np.where(np.arange(1000) < long_ones, 90, 12)


@pytest.mark.parametrize(
    ("given", "targets", "expected"),
    [
        ({}, SOURCES + 3, (2, 4)),
        ({"vertices_per_token": 0}, replies(40), (0, 48)),
        ({"vertices_per_token": 0}, replies(60), (0, 92)),
        ({"vertices_per_token": 0}, replies(900), (0, 138)),  # with room for more than one path
        ({}, 4 * SOURCES, (6, 4)),
        ({}, replies(900), (2, 106)),  # more for each token would waste them on long sources
        ({"vertices_per_token": 1}, 4 * SOURCES, (1, 76)),
        ({"extra_vertices": 9}, 4 * SOURCES, (2, 9)),
    ],
)
def test_a_graph_grows_only_if_many_targets_need_it_and_no_flag_forbids_it(
    given, targets, expected
):
    assert sizes(fitted(DagConfig(**given), PairLengths(SOURCES, targets))) == expected


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Its valid set has one pair that fits the usual graph, and its test set none."""
    run = tmp_path_factory.mktemp("run")
    valid = [(f"{x} {x}", y) for x, y in LONG]
    return prepare(run, {"train": SHORT + LONG, "valid": [*valid, ("ant", "bell")], "test": valid})


def test_training_stores_the_size_that_it_chose_and_resumes_with_it(mixed, tmp_path, caplog):
    per_token, extra = stored_sizes(train(mixed, tmp_path, 1, *GRAPH))
    assert per_token + extra >= 26 and "too long" not in caplog.text
    with pytest.raises(UserError, match=f"--extra-vertices {extra}: drop"):
        train(mixed, tmp_path, 2, *GRAPH, "--extra-vertices", 90)


def test_a_resumed_graph_keeps_its_size_and_a_fine_tuned_one_grows(mixed, tmp_path):
    train(mixed, tmp_path / "old", 1, *GRAPH, "--extra-vertices", 5)
    old = train(mixed, tmp_path / "old", 2, *GRAPH)
    new = train(mixed, tmp_path / "new", 1, *GRAPH, "--finetune-from-model", old, "--lr", 1e-9)
    assert stored_sizes(old) == (2, 5) and sum(stored_sizes(new)) >= 26
    before, after = (
        read_checkpoint(x)["model"]["forward_model.decoder_positions"] for x in (old, new)
    )
    assert len(after) > len(before) and after[: len(before)].allclose(before, atol=1e-6)


def test_only_pairs_that_fit_are_sampled_or_logged_as_a_loss(mixed, tmp_path, caplog):
    flags = ["--extra-vertices", 4, "--valid-tokens", 1, "--batch-size", 8]
    with caplog.at_level(logging.INFO):
        path = train(mixed, tmp_path, 6, *GRAPH, *flags, "--log-format=json", "--log-interval=1")
    assert read_checkpoint(path)["extra_state"]["best"] > 1
    updates = [json.loads(line) for line in caplog.messages if '"update"' in line]
    unscored = [update["loss"] == "nan" for update in updates]
    assert any(unscored) and unscored == [update["too_long"] == "1" for update in updates]
    assert all(update["loss"] == (update["forward_loss"] or "nan") for update in updates)


def test_a_set_of_which_no_pair_fits_has_no_loss_but_can_be_decoded(mixed, tmp_path):
    flags = [*GRAPH, "--extra-vertices", 4]
    with pytest.raises(UserError, match="every test target is too long"):
        train(mixed, tmp_path, 1, *flags, "--valid-subset", "test", "--ignore-unused-valid-subsets")
    path = train(mixed, tmp_path, 1, *flags)
    common = [mixed, "--user-dir", PLUGIN, "--task", "mmi", "--path", path, "--cpu"]
    common += ["--batch-size", 20, "--num-workers", 0]
    with pytest.raises(UserError, match="every test target is too long"):
        fairseq("validate", *common, "--valid-subset", "test")
    assert fairseq("generate", *common, "--mmi-lambda", 0).count("\nD-") == len(LONG)
