"""The search over a graph against the enumeration of all paths and texts."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from graphs import WIDTH, probability, random_graph, random_lm, texts, total

from fairseq_mmi_nat.decoding import graph as decoding_graph
from fairseq_mmi_nat.decoding.backend import BackwardScores
from fairseq_mmi_nat.decoding.candidate import padded
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.search.graph import lattice as graph
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.search.graph.lengths import length_probs, longest_likely


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    return random_lm(tmp_path_factory.mktemp("lm"))


@pytest.mark.parametrize(("once", "block"), list(product([False, True], repeat=2)))
def test_a_wide_beam_scores_every_text_as_brute_force_does(lm, once, block):
    lattice, search = random_graph(once + 2 * block), GraphSearch(10**6, 0.7, 0.4, 0.3, once, block)
    tree = search.run(search.objective(lattice, lm, (2, 5)))
    found = {y: t for y, t in zip(texts(tree), tree["total"], strict=True) if t > -np.inf}
    every = (y for length in range(2, 6) for y in product(range(WIDTH), repeat=length))
    truth = {y: t for y in every if (t := total(lattice, y, search, lm)) > -np.inf}
    assert found == pytest.approx(truth, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("forward_weight", [0.6, 0.01, 1e-4])
def test_a_narrow_beam_keeps_what_a_plain_beam_search_keeps(lm, seed, forward_weight):
    lattice = random_graph(seed)
    search = GraphSearch(3, forward_weight, 0.8, 0.4, True, seed % 2 == 0)
    beam, kept = [()], [()]
    for _ in range(6):
        longer = [(*y, c) for y in beam for c in range(WIDTH)]
        scores = {y: total(lattice, y, search, lm, ended=False) for y in longer}
        beam = sorted((y for y in longer if scores[y] > -np.inf), key=scores.get, reverse=True)[:3]
        kept += beam
    assert texts(search.run(search.objective(lattice, lm, (1, 6)))) == kept


@pytest.mark.parametrize("seed", range(6))
def test_a_threshold_keeps_what_a_plain_pruned_search_keeps(lm, seed, monkeypatch):
    monkeypatch.setattr(graph, "VERTEX_MARGIN", np.inf)
    lattice, search = random_graph(seed), GraphSearch(4, 0.7, 0.4, 0.3, threshold=1.5)

    def likely(y):
        probs = [probability(lattice, (*y, c), False) for c in range(WIDTH)]
        floor = np.exp(-1.5) * max(*probs, probability(lattice, y))
        return [(*y, c) for c, prob in enumerate(probs) if prob >= floor]

    beam, kept = [()], [()]
    for _ in range(6):
        scores = {z: total(lattice, z, search, lm, ended=False) for y in beam for z in likely(y)}
        near = (z for z in scores if scores[z] >= max(scores.values()) - 0.7 * 1.5)
        kept += (beam := sorted(near, key=scores.get, reverse=True)[:4])
    assert texts(search.run(search.objective(lattice, lm, (1, 6)))) == kept


def test_unlikely_vertices_are_passed_over_and_scores_hardly_change(lm):
    lattice = random_graph(0)
    lattice.links[:, 3] *= 1e-6
    exact, pruned = (
        search.run(search.objective(lattice, lm, (1, 2)))["total"][1:]
        for search in (GraphSearch(1), GraphSearch(1, threshold=7))
    )
    assert 0 < (exact - pruned).max() < 1e-3


def test_single_precision_loses_no_token_however_unlikely():
    log_links = np.where(np.eye(9, k=1), 0, -np.inf).astype(np.float32)
    log_probs = np.full((9, 2), -500, np.float32)
    lattice = graph.from_log_probs(log_links, log_probs, np.arange(2), np.array([4]), np.zeros(1))
    assert (lattice.links == np.eye(9, k=1)).all()
    tree = GraphSearch().run(GraphSearch().objective(lattice, None, (7, 7)))
    assert tree["total"][-1] == pytest.approx(8 * graph.LEAST_LOG_PROB)


def test_ties_go_to_the_earlier_parent_and_then_the_earlier_choice():
    lattice = random_graph(0)
    lattice = lattice._replace(emissions=np.full_like(lattice.emissions, 0.25))
    search = GraphSearch(4)
    tree = search.run(search.objective(lattice, None, (1, 2)))
    assert texts(tree) == [(), (0,), (1,), (2,), (0, 0), (0, 1), (0, 2), (1, 0)]


def test_single_candidates_are_found_given_and_rescored_as_brute_force_scores_them(lm):
    lattice = random_graph(3)
    options = DecodingOptions(mmi_lambda=0.4, ngram_weight=0.5, repeats="once")
    search = GraphSearch(16, 0.6, 0.3, 0.4, once=True)
    hypotheses = decoding_graph.search_lattice(lattice, options, lm, 5, SearchSetup())
    found = decoding_graph.as_candidates(
        decoding_graph.finalists(hypotheses, options, 16, str), options, None, None
    )
    assert len(found) == 16
    for candidate in found:
        choices = tuple(lattice.tokens.searchsorted(candidate.tokens).tolist())
        given = decoding_graph.given_texts([lattice], [candidate.tokens], options, lm)
        (again,) = decoding_graph.as_candidates(
            given, options, BackwardScores(*[lattice.gains[list(choices)]] * 2), None
        )
        expected = total(lattice, choices, search, lm) / (len(choices) + 1)
        assert [candidate.score, again.score] == pytest.approx([expected] * 2, abs=1e-5)


def test_lengths_and_given_texts_have_their_exact_probabilities():
    lattice = random_graph(0, 6)
    truth = [sum(probability(lattice, y) for y in product(range(3), repeat=n)) for n in range(5)]
    np.testing.assert_allclose(length_probs(lattice), truth, 1e-5)
    prefixes = [probability(lattice, y, False) for y in ((2,), (2, 0))]
    short, too_long = graph.text_log_probs(lattice, *padded([(2, 0), (1,) * 9]))
    np.testing.assert_allclose(
        np.exp(short[:3].cumsum()), [*prefixes, probability(lattice, (2, 0))], 1e-6
    )
    assert not short[3:].any() and -np.inf < too_long.sum() < -600


def test_given_texts_may_share_their_lattices(lm):
    first, second = random_graph(0), random_graph(1)
    lattices, replies = [first, second, first, first], [(4, 7), (6,), (), (4, 6) * 5]
    options = DecodingOptions(ngram_weight=0.5)
    together = decoding_graph.given_texts(lattices, replies, options, lm)
    for row, (lattice, reply) in enumerate(zip(lattices[:3], replies, strict=False)):
        choices = lattice.tokens.searchsorted(reply)
        expected = total(lattice, choices, GraphSearch(lm_weight=0.5), lm)
        assert together.totals[row] == pytest.approx(expected)
        prior = np.log(length_probs(lattice)[len(reply)])
        assert together.length_log_probs[row] == pytest.approx(prior)
    assert together.length_log_probs[3] == np.log(graph.TINY)


def test_the_search_stops_where_longer_texts_are_negligible():
    probs = [0, 0.5, 0.49, 0.0095, 0.0004, 0.0001]
    assert [longest_likely(probs, shortest) for shortest in (1, 3, 5)] == [3, 5, 5]


def test_a_mixture_averages_the_probabilities_of_whole_texts():
    parts = [random_graph(1, 5), random_graph(2, 6)]
    for y in ((0,), (2, 1), (1, 1, 0, 2)):
        mean = np.mean([probability(part, y) for part in parts])
        assert probability(graph.mixture(parts), y) == pytest.approx(mean)


def test_lattices_and_searches_need_neither_torch_nor_fairseq():
    modules = ("search", "search.model1.estimation", "decoding.decoder")
    code = "".join(f"import fairseq_mmi_nat.{name};" for name in modules)
    code += "import sys; print({'torch', 'fairseq'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
