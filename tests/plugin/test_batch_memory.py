"""What goes through a model at once is bounded by its cost, and a full memory loses no pair."""

import math

import pytest
import torch
from fairseq.optim import FairseqOptimizer

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.plugin.memory import Budget

import scarcity
from commands import SMALL, train
from scarcity import memory_for
from synthetic import ANIMALS, THINGS, pairs, prepare

# Without random draws, so that the parts of a batch give its gradient.
SHAPE = [*SMALL, "--encoder-layers", 1, "--decoder-layers", 1, "--adam-eps", 1e-3]
GRAPH = ["--arch", "mmi_dag_tiny", *SHAPE, "--glancing", 0, "--backward-models", "none"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("run"), {"train": pairs(64, 1), "valid": pairs(9, 2)})


@pytest.fixture(scope="module")
def roomy(corpus):
    return train(corpus, corpus.parent / "roomy", 2, *GRAPH)


def assert_same_training(*paths):
    found, expected = map(read_checkpoint, paths)
    torch.testing.assert_close(found["model"], expected["model"], rtol=0, atol=1e-5)
    assert found["extra_state"]["train_iterator"] == expected["extra_state"]["train_iterator"]
    assert found["extra_state"]["best"] == pytest.approx(expected["extra_state"]["best"], abs=2e-3)


def batch(tokens, length):
    rows = torch.full((tokens // length, length), 5)
    return {"id": torch.arange(len(rows)), "net_input": {"src_tokens": rows}, "target": rows}


@pytest.mark.parametrize("length", [2, 3, 15, 60, 120])
def test_a_batch_of_translations_stays_whole(length):
    whole = batch(4096, length)
    (part,) = Budget("training", 4096, DagConfig().with_usual_sizes()).parts(whole)
    assert part is whole


@pytest.mark.parametrize(
    ("length", "vertices", "parts"), [(17, 48, 1), (3, 48, 6), (17, 100, 3), (17, 400, 15)]
)
def test_a_batch_of_turns_is_cut_by_its_vertices(length, vertices, parts):
    graph, whole = DagConfig(vertices_per_token=0, extra_vertices=vertices), batch(4096, length)
    cut = Budget("training", 4096, graph).parts(whole)
    assert len(cut) == parts and torch.cat([x["id"] for x in cut]).equal(whole["id"])


def test_short_turns_pass_in_parts_that_make_the_same_update(tmp_path):
    turns = [(animal, thing) for animal in ANIMALS[:8] for thing in THINGS[:4]]
    valid = [(animal, THINGS[-1]) for animal in ANIMALS]
    data = prepare(tmp_path, {"train": turns, "valid": valid})
    flags = [
        *GRAPH,
        "--vertices-per-token",
        0,
        "--max-tokens",
        150,
        "--required-batch-size-multiple",
        1,
    ]
    with memory_for(math.inf) as trained, memory_for(math.inf, training=False) as validated:
        parts = train(data, tmp_path / "parts", 1, *flags)
    assert trained == [8] * 4 and validated == [6, 6]
    with memory_for(math.inf) as trained:
        whole = train(data, tmp_path / "whole", 1, *flags, "--max-batch-cost", 600)
    assert trained == [32]
    assert_same_training(parts, whole)


@pytest.mark.parametrize("fail", [scarcity.cuda, scarcity.cpu, scarcity.numpy])
def test_a_full_memory_changes_no_update(corpus, roomy, tmp_path, caplog, fail):
    with memory_for(10, fail) as fitted:
        tight = train(corpus, tmp_path, 2, *GRAPH)
    assert sum(fitted) >= 64 and "memory ran out in training, with 32 pairs" in caplog.text
    assert_same_training(tight, roomy)


def test_a_full_memory_changes_no_valid_loss(corpus, roomy, tmp_path, caplog):
    with memory_for(2, scarcity.cpu, training=False) as fitted:
        tight = train(corpus, tmp_path, 2, *GRAPH)
    assert sum(fitted) >= 9 and "memory ran out in validation" in caplog.text
    assert_same_training(tight, roomy)


def test_an_update_of_several_batches_begins_again(corpus, tmp_path):
    flags = ["--arch", "mmi_ar_tiny", *SHAPE, "--batch-size", 24, "--update-freq", 3]
    with memory_for(20):
        tight = train(corpus, tmp_path / "tight", 1, *flags)
    assert_same_training(tight, train(corpus, tmp_path / "roomy", 1, *flags))


@pytest.mark.parametrize("purpose", ["training", "validation"])
def test_no_room_for_one_pair_ends_the_training(corpus, tmp_path, purpose):
    refused = pytest.raises(UserError, match=f"in {purpose}, even for one pair")
    with memory_for(0, training=purpose == "training"), refused:
        train(corpus, tmp_path, 1, *GRAPH)
    assert not list(tmp_path.glob("*.pt"))


@pytest.mark.parametrize(
    ("fail", "error", "words"),
    [
        (scarcity.cuda, UserError, "optimiser's step"),
        (scarcity.cpu, UserError, "optimiser's step"),
        (lambda: torch.ones(2) @ torch.ones(3), RuntimeError, "inconsistent"),
    ],
)
def test_a_failure_in_the_optimiser_is_named(corpus, tmp_path, monkeypatch, fail, error, words):
    monkeypatch.setattr(FairseqOptimizer, "step", lambda _: fail())
    with pytest.raises(error, match=words):
        train(corpus, tmp_path, 1, *GRAPH)
