"""Every search against the enumeration of all paths."""

import itertools

import numpy as np
import pytest

from fairseq_mmi_nat.common.search_modes import METHODS, REPEATS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search import NgramModel, SearchOptions, estimate_arpa, search
from fairseq_mmi_nat.search.chain.lattice import BLOCK_PENALTY
from fairseq_mmi_nat.search.kbest import best_combinations

VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *"abcdef"]
UNBOUNDED = 10**30


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Orders 2 to 5, none of which has seen the last symbol, then one with back-offs above 1."""
    rng = np.random.default_rng(0)
    folder = tmp_path_factory.mktemp("lm")
    corpus = np.append(rng.choice([2, 4, 4, 4, 5, 5, 6, 7, 8], 150), 2)
    paths = [folder / f"{order}.arpa" for order in range(2, 6)]
    for order, path in enumerate(paths, 2):
        estimate_arpa(corpus, VOCABULARY, order, path)
    paths.append(folder / "raised.arpa")
    paths[-1].write_text(paths[1].read_text().replace("\t-0.", "\t1."))
    return [NgramModel.load(path, VOCABULARY) for path in paths]


def random_batch(seed, count=5, width=5, columns=3, fixed=0.2):
    rng = np.random.default_rng(seed)
    tokens = 4 + rng.random((count, width, 6)).argsort()[:, :, :columns]
    scores = -np.sort(rng.exponential(1.0, tokens.shape))
    scores[rng.random((count, width)) < fixed, 1:] = -np.inf
    scores[rng.random((count, width)) < fixed, 2:] = -np.inf
    lengths = np.append(width, rng.integers(1, width + 1, count - 1))
    return tokens, scores, rng.exponential(1.0, tokens.shape), lengths


def total_of(batch, index, path, options, lm):
    tokens, scores, gains = (array[index, range(len(path)), path] for array in batch[:3])
    total = scores.sum() + (options.lm_weight * lm.score(tokens).sum() if lm else 0)
    if options.repeats in ("once", "both"):
        total -= sum(gains[t] for t in range(len(path)) if tokens[t] in tokens[:t])
    if options.repeats in ("block", "both"):
        total -= BLOCK_PENALTY * (tokens[1:] == tokens[:-1]).sum()
    return total


def brute_force(batch, index, options, lm):
    allowed = [np.flatnonzero(row > -np.inf) for row in batch[1][index, : batch[3][index]]]
    totals = [total_of(batch, index, path, options, lm) for path in itertools.product(*allowed)]
    totals.sort(reverse=True)
    return [total for total in totals[: options.nbest] if total > totals[0] - BLOCK_PENALTY / 2]


def checked_totals(batch, options, lm):
    """Search, check that the results are distinct and honestly scored, and yield their totals."""
    found = search(*batch, options, lm)
    for index, length in enumerate(batch[3]):
        used = np.isfinite(found.scores[index]).sum()
        totals, paths = found.scores[index, :used], found.choices[index, :used, :length]
        assert len({tuple(path) for path in paths}) == used > 0
        assert (np.diff(totals) <= 0).all()
        for row, path in enumerate(paths):
            assert totals[row] == pytest.approx(total_of(batch, index, path, options, lm))
            expected = lm.score(batch[0][index, range(length), path]) if lm else 0
            assert np.allclose(found.lm[index, row, : length + 1], expected)
        assert not found.choices[index, used:].any() and not found.choices[index, :, length:].any()
        assert not found.lm[index, used:].any() and not found.lm[index, :, length + 1 :].any()
        yield index, totals


@pytest.mark.parametrize("repeats", ["allow", "block"])
@pytest.mark.parametrize("method", METHODS)
def test_an_unbounded_beam_equals_brute_force(models, method, repeats):
    for seed, (lm, nbest) in enumerate(itertools.product([*models, None], [1, 2, 9])):
        batch = random_batch(seed)
        options = SearchOptions(method, UNBOUNDED, nbest, 0.3 + seed % 2, repeats)
        for index, totals in checked_totals(batch, options, lm):
            assert totals == pytest.approx(brute_force(batch, index, options, lm), abs=1e-6)


@pytest.mark.parametrize("repeats", ["once", "both"])
@pytest.mark.parametrize("method", ["rescore", "cube-pruning", "cube-growing"])
def test_paying_once_is_exact_without_a_language_model(method, repeats):
    for seed in range(4):
        batch = random_batch(seed)
        options = SearchOptions(method, UNBOUNDED, 1 + seed, repeats=repeats)
        for index, totals in checked_totals(batch, options, None):
            assert totals == pytest.approx(brute_force(batch, index, options, None), abs=1e-6)


@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("method", METHODS)
def test_a_narrow_beam_gives_a_full_list_of_true_totals(models, method, repeats):
    for seed, (lm, beam) in enumerate(itertools.product([models[2], None], [1, 3])):
        batch = random_batch(seed, width=7, columns=4)
        for index, totals in checked_totals(batch, SearchOptions(method, beam, 8, 1, repeats), lm):
            if repeats in ("allow", "once"):
                paths = np.isfinite(batch[1][index, : batch[3][index]]).sum(axis=1).prod()
                assert len(totals) == min(8, paths)


@pytest.mark.parametrize("method", METHODS[1:])
def test_recombination_keeps_an_unbounded_search_of_a_long_lattice_small(models, method):
    batch = random_batch(0, count=2, width=40, columns=4, fixed=0)
    exact = search(*batch, SearchOptions("cube-pruning", UNBOUNDED, 3, 1.0), models[1])
    found = search(*batch, SearchOptions(method, UNBOUNDED, 3, 1.0), models[1])
    greedy = search(*batch, SearchOptions(method, 1, 1, 1.0), models[1])
    assert found.scores == pytest.approx(exact.scores)
    assert greedy.scores[0, 0] < exact.scores[0, 0]


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_beam_of_one_avoids_repeating_a_fixed_token(method):
    tokens = np.array([[[4, 5], [4, 5], [4, 5]]])
    scores = np.array([[[0, -9], [0, -np.inf], [0, -9]]])
    options = SearchOptions(method, beam=1, repeats="block")
    found = search(tokens, scores, np.zeros((1, 3, 2)), np.array([3]), options)
    assert found.choices.tolist() == [[[1, 0, 1]]]


@pytest.mark.parametrize("method", METHODS)
def test_scores_alone_give_the_exact_k_best_of_a_whole_vocabulary(method):
    scores = -np.sort(np.random.default_rng(0).exponential(size=(1, 6, 5000)).astype(np.float32))
    tokens = np.broadcast_to(np.arange(5000, dtype=np.int32), scores.shape)
    found = search(tokens, scores, 0 * scores, np.array([6]), SearchOptions(method, 1, 1000))
    expected = itertools.islice(best_combinations(scores[0].tolist()), 1000)
    assert found.scores[0] == pytest.approx([total for total, _ in expected])


def test_ties_go_to_the_first_tokens():
    tokens, scores, gains, lengths = random_batch(0)
    found = search(tokens, np.zeros_like(scores), gains, lengths, SearchOptions(nbest=3))
    assert not found.choices[:, 0].any()


@pytest.mark.parametrize("method", METHODS)
def test_threads_and_padding_change_nothing(models, method):
    tokens, scores, gains, lengths = random_batch(1, count=11)
    options = SearchOptions(method, 2, 3, 0.5, "both")
    expected = search(tokens, scores, gains, lengths, options, models[2])
    padding = np.arange(5) >= lengths[:, None]
    tokens[padding], scores[padding], gains[padding] = -7, np.nan, np.nan
    found = search(tokens, scores, gains, lengths, options, models[2], threads=3)
    assert (found.choices == expected.choices).all() and (found.scores == expected.scores).all()


def test_bad_lattices_are_refused(models):
    tokens, scores, gains, lengths = random_batch(0)
    options = SearchOptions(lm_weight=1.0)
    for batch, message in [
        ((tokens + 99, scores, gains, lengths), "vocabulary"),
        ((tokens, scores * np.nan, gains, lengths), "NaN"),
        ((tokens, scores - np.inf, gains, lengths), "no token"),
        ((tokens, scores, gains, lengths + 1), "lengths"),
        ((tokens, scores, gains[:, :2], lengths), "must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            search(*batch, options, models[0])


@pytest.mark.parametrize(
    "bad", [{"method": "x"}, {"repeats": "x"}, {"beam": 0}, {"nbest": 0}, {"lm_weight": -1}]
)
def test_bad_options_are_refused(bad):
    with pytest.raises(UserError):
        SearchOptions(**bad)


def test_best_combinations_are_all_combinations_in_order():
    rows = [[3, 1, 1], [0.5], [2, 0, -4, -5]]
    indexes = itertools.product(*(range(len(row)) for row in rows))
    expected = [(sum(row[i] for row, i in zip(rows, ids, strict=True)), ids) for ids in indexes]
    assert list(best_combinations(rows)) == sorted(expected, key=lambda pair: -pair[0])
    assert list(best_combinations([])) == [(0, ())]
    assert list(best_combinations([[1], []])) == []


@pytest.mark.parametrize("method", METHODS[1:])
def test_different_states_and_last_tokens_never_recombine(models, method):
    batch = random_batch(2, count=60, width=4, columns=6, fixed=0)
    options = SearchOptions(method, UNBOUNDED, 1, 2.0, "block")
    every_path = SearchOptions("rescore", UNBOUNDED, 1, 2.0, "block")
    for lm in models[:3]:
        expected = search(*batch, every_path, lm).scores
        assert search(*batch, options, lm).scores == pytest.approx(expected)
