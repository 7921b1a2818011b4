"""Mixed language models and tables, against dictionaries and dense arrays."""

import itertools
import math

import numpy as np
import pytest
from test_model1 import SIZE, corpus, dense, side
from test_pruning import VOCABULARY, as_dictionary, probability

from fairseq_mmi_nat.common.symbols import BOS, EOS, UNK
from fairseq_mmi_nat.search import estimate_arpa
from fairseq_mmi_nat.search.lm import rows
from fairseq_mmi_nat.search.lm.arpa import read_arpa
from fairseq_mmi_nat.search.lm.backoff import mix_models
from fairseq_mmi_nat.search.model1.estimation import estimate_table, mix_tables

WORDS = range(2, len(VOCABULARY))


def text(words, seed):
    return np.append(np.random.default_rng(seed).choice([EOS, *words], 150), EOS)


def test_rows_are_found_in_any_order():
    rng = np.random.default_rng(0)
    table = np.unique(rng.integers(6, size=(90, 3)), axis=0)
    places = {tuple(row): place for place, row in enumerate(table)}
    wanted = rng.integers(7, size=(500, 3))
    for asked in (wanted, np.unique(wanted, axis=0)):
        assert rows.find_rows(table, asked).tolist() == [places.get(tuple(r), -1) for r in asked]
    assert rows.find_rows(table[:0], wanted[:1]).tolist() == [-1]


@pytest.mark.parametrize("orders", [(3, 3), (2, 4), (4, 2)])
def test_a_mixed_model_lists_the_weighted_means_and_sums_to_one(tmp_path, monkeypatch, orders):
    monkeypatch.setattr(rows, "BLOCK_ROWS", 7)
    models = []
    for order, words in zip(orders, ([4, 4, 5, 6], [5, 6, 6, 7, 8]), strict=True):
        estimate_arpa(text(words, order), VOCABULARY, order, tmp_path / "lm.arpa")
        models.append(read_arpa(tmp_path / "lm.arpa", VOCABULARY))
    old, new = map(as_dictionary, models)
    valid = np.append(text([4, 4, 5, 6], 0)[-60:], text([5, 6, 6, 7, 8], 1))
    sections, mixing = mix_models(*models, valid, len(VOCABULARY))
    mixed = as_dictionary(sections)

    def alone(lm, ngram):
        unknown = [w for w in WORDS if w == UNK or (w,) not in lm]
        found = probability(lm, tuple(UNK if w in unknown else w for w in ngram))
        return found / len(unknown) if ngram[-1] in unknown else found

    def mean(ngram, weight):
        return (1 - weight) * alone(old, ngram) + weight * alone(new, ngram)

    assert mixed.keys() == old.keys() | new.keys()
    for ngram in mixed.keys() - {(BOS,)}:
        assert mixed[ngram][0] == pytest.approx(mean(ngram, mixing.weight), rel=1e-4)
    for history in itertools.product([BOS, *WORDS], repeat=3):
        assert sum(probability(mixed, (*history, w)) for w in WORDS) == pytest.approx(1, abs=1e-4)

    lines = [(BOS, *line) for line in np.split(valid, np.flatnonzero(valid == EOS)[:-1] + 1)]
    asked = [line[max(0, t - 3) : t + 1] for line in lines for t in range(1, len(line))]
    steps = (-0.01, 0, 0.01)
    near = [sum(math.log(mean(g, mixing.weight + step)) for g in asked) for step in steps]
    assert near[1] == max(near)
    loss = -np.mean([math.log(probability(mixed, ngram)) for ngram in asked])
    assert mixing.mixed == pytest.approx(math.exp(loss), rel=1e-4)
    assert mixing.mixed < min(mixing.old, mixing.new)


@pytest.mark.parametrize("entries", [25, 1000])
def test_a_mixed_table_sums_to_one_and_knows_both_corpora(entries):
    sources, targets = corpus()
    others = [x.clip(max=9) for x in sources]  # with another unigram, and replies that echo
    old = estimate_table(side(sources), side(targets), SIZE)
    new = estimate_table(side(others), side(others), SIZE)
    valid = sources[:30] + others[:30], targets[:30] + others[:30]
    mixed, mixing = mix_tables(old, new, *map(side, valid), entries)
    unigram = np.exp(mixed.log_unigram)
    assert len(mixed.words) <= entries
    np.testing.assert_allclose(unigram @ dense(mixed), 1, rtol=1e-5)
    assert set(dense(mixed)[:, 5].argsort()[-2:]) == {5, 10}
    if entries > SIZE**2:
        first, second = (dense(table) / (unigram @ dense(table)) for table in (old, new))
        expected = (1 - mixing.weight) * first + mixing.weight * second
        np.testing.assert_allclose(dense(mixed), expected, rtol=1e-4)
    ratios = dense(mixed)
    pairs = zip(*valid, strict=True)
    probs = [unigram[x] * (1 + ratios[x, y].sum()) / (len(y) + 1) for xs, y in pairs for x in xs]
    assert mixing.mixed == pytest.approx(np.exp(-np.log(probs).mean()), rel=1e-4)
    assert mixing.mixed < min(mixing.old, mixing.new)
