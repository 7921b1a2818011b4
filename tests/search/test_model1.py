"""IBM model 1 against dense EM."""

import tracemalloc

import numpy as np
import pytest
import torch

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.model1 import Model1Backward
from fairseq_mmi_nat.search.model1 import estimation as model_one
from fairseq_mmi_nat.search.model1.estimation import SMOOTHING, estimate_table
from fairseq_mmi_nat.search.model1.table import Model1Table, even_gains, ratio
from fairseq_mmi_nat.search.vocabulary import Side
from fairseq_mmi_nat.tensors import Slots

from toys import sentences

SIZE = 12


def side(lines):
    return Side(np.concatenate([[*x, EOS] for x in lines]), np.array([len(x) + 1 for x in lines]))


def corpus(count=300, size=SIZE, longest=6):
    rng = np.random.default_rng(0)
    sources = [rng.integers(4, size, rng.integers(1, longest)) for _ in range(count)]
    return sources, [np.append(size + 3 - x[1:], rng.integers(4, size)) for x in sources]


def dense(table):
    return np.array([[ratio(table, x, y) for y in range(SIZE)] for x in range(SIZE)])


@pytest.fixture(scope="module")
def table():
    return estimate_table(*map(side, corpus()), SIZE, entries=30)


@pytest.mark.parametrize("links", [16, 2**22])
def test_em_equals_a_dense_loop(links, monkeypatch):
    monkeypatch.setattr(model_one, "BLOCK_LINKS", links)
    sources, targets = corpus(60)
    unigram = np.bincount(np.concatenate(sources), minlength=SIZE) + 1.0
    unigram /= unigram.sum()
    probs = np.tile(unigram[:, None], SIZE)
    for _ in range(3):
        counts = np.zeros((SIZE, SIZE))
        for source, target in zip(sources, targets, strict=True):
            for x in source:
                for y in target:
                    counts[x, y] += probs[x, y] / (unigram[x] + probs[x, target].sum())
        probs = (counts + SMOOTHING * unigram[:, None]) / (counts.sum(0) + SMOOTHING)
    found = estimate_table(side(sources), side(targets), SIZE, rounds=3)
    np.testing.assert_allclose(dense(found), probs / unigram[:, None], rtol=1e-4)


def test_a_pruned_table_is_still_a_distribution_with_the_true_pairs(table):
    assert 20 < len(table.words) <= 30
    np.testing.assert_allclose(np.exp(table.log_unigram) @ dense(table), 1, rtol=1e-5)
    assert dense(table)[4:].argmax(1).tolist() == list(range(SIZE - 1, 3, -1))


def test_memory_does_not_grow_with_the_corpus_at_32000_tokens(table, monkeypatch):
    monkeypatch.setattr(model_one, "BLOCK_LINKS", 2**15)

    def peak(count):
        sides = [side(lines) for lines in corpus(count, 32000, 30)]
        tracemalloc.start()
        found = estimate_table(*sides, 32000, rounds=1, entries=5000)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 0 < len(found.words) <= 5000
        return most

    assert peak(6000) < 1.2 * peak(600) < 2**23


@pytest.mark.parametrize("discount", [0.0, 0.6])
def test_every_way_of_scoring_follows_the_formula(table, discount):
    lines, ratios = [[4, 11, 5, 4] * 5, [7]], dense(table)
    model, source = Model1Backward(table, discount), sentences(*lines)
    slots = Slots(*torch.tensor([[1, 0, 0, 1], [0, 2, 1, 1], [1, 3, 20, 2]]))

    def gains(row, length):
        plain = np.log(ratios[lines[row]] / length + 1 - 1 / length).sum(0)
        return plain - discount * plain.clip(0) * np.isin(range(SIZE), lines[row])

    neutral = np.array([table.log_unigram[x].sum() for x in lines])
    truth = np.array([gains(r, n) + neutral[r] for r, n in ((1, 1), (0, 3), (0, 20), (1, 2))])
    every = torch.arange(SIZE).expand(4, -1)
    for found, expected in (
        (model.score(source, slots, every, 0), truth),
        (model.score_all(source, slots, 0), truth),
        (model.upper_bound(source, slots, 0), [truth[1:3].max(0), truth[::3].max(0)]),
        (model.word_gains(source, 0), [gains(0, 20), gains(1, 2)]),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    plain = np.log(ratios[7] / 4 + 0.75)
    gains = even_gains(table, np.array([7]), np.arange(len(table.floor)), 0.25)
    np.testing.assert_allclose(gains, plain, atol=1e-4)


def test_a_file_is_read_back_or_refused_with_its_cause(table, tmp_path):
    path, words = tmp_path / "counts.npz", list("abcdefghijkl")
    with pytest.raises(UserError, match="there is no IBM model 1 table"):
        Model1Table.load(path, words)
    table.save(path, words)
    np.testing.assert_array_equal(dense(Model1Table.load(path, words)), dense(table))
    with pytest.raises(UserError, match="another dictionary"):
        Model1Table.load(path, words[::-1])
    whole = path.read_bytes()
    for damaged in (b"", b"x y 0.5\n", whole[:-50], whole[:600] + bytes(50) + whole[650:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            Model1Table.load(path, words)
    np.savez(path, format=2)
    with pytest.raises(UserError, match="upgrade"):
        Model1Table.load(path, words)
