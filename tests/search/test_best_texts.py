"""The search in one compiled call, against brute force and against the same steps from Python."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from graphs import WIDTH, probability, random_graph, random_lm, total

import fairseq_mmi_nat
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.backend import Backend
from fairseq_mmi_nat.search.graph import best_texts, lattice
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.search.graph.best_texts import BestTexts, GraphScores, Shape
from fairseq_mmi_nat.search.graph.lengths import LengthWeights

PACK = Path(__file__).parent.parent / "frozen/packs/seventh-format.mmi"
BANS = np.array([-np.inf] * 4 + [0] * 4, np.float32)
SIZE, LONGEST = 7, 4


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    return random_lm(tmp_path_factory.mktemp("lm"))


def scores_of(graphs):
    with np.errstate(divide="ignore"):
        links = np.log([graph.links for graph in graphs])
        probs = np.log([np.column_stack([x.ends, x.emissions, x.ends]) for x in graphs])
    return GraphScores(links, probs, np.array([[EOS, *graph.tokens, -1] for graph in graphs]))


def searched(search, lm, scores, weights=(1.0, 0.1, 0.3)):
    shape = Shape(1, SIZE, WIDTH, LONGEST)
    searcher = BestTexts(search, LengthWeights(*weights), shape, lm, None, BANS)
    return searcher(scores, np.full((len(scores.log_links), 1), 4))


@pytest.mark.parametrize("block", [False, True])
def test_without_pruning_each_line_gets_the_best_of_all_texts(lm, block):
    graphs = [random_graph(seed, SIZE) for seed in range(4)]
    search = GraphSearch(WIDTH**LONGEST, 1.0, 0.4, block=block)
    for graph, (tokens, score) in zip(graphs, searched(search, lm, scores_of(graphs)), strict=True):
        truth = {}
        for length in range(1, LONGEST + 1):
            texts = list(product(range(WIDTH), repeat=length))
            added = 0.1 * length + 0.3 * np.log(sum(probability(graph, y) for y in texts))
            truth |= {y: total(graph, y, search, lm) / (length + 1) + added for y in texts}
        best = max(truth, key=truth.get)
        assert (tokens, score) == (tuple(graph.tokens[[*best]]), pytest.approx(truth[best], 1e-5))


def test_a_line_with_nan_or_without_a_text_gets_none_and_spares_the_others(lm):
    graphs = [random_graph(seed, SIZE) for seed in range(3)]
    graphs[0].links[0, 1], graphs[1].emissions[:] = np.nan, 1e-6
    search = GraphSearch(threshold=3)
    (alone,) = searched(search, lm, scores_of(graphs[2:]))
    assert alone and searched(search, lm, scores_of(graphs)) == [None, None, alone]


def test_a_vertex_has_as_much_of_the_threshold_as_paths_visit_it():
    graph = random_graph(0, SIZE)
    onward = graph.links * np.append(1, 1 - graph.ends[1:])[:, None]
    visits = sum(np.linalg.matrix_power(onward, steps)[0] for steps in range(1, SIZE))
    log_links, log_probs, _ = (x[0] for x in scores_of([graph]))
    margins = lattice.token_margins(log_links, log_probs[:, 0], 9.0)
    np.testing.assert_allclose(np.exp(margins - 9), visits, atol=1e-5)


@pytest.mark.parametrize(
    "flags",
    [{}, {"mmi_lambda": 0.0}, {"mmi_lambda": 0.6, "search_threshold": 9, "top_tokens": 2}]
    + [{"search_threshold": 0.01, "top_tokens": 64}, {"max_len_b": 3, "lenpen": 0.5}],
    ids=str,
)
def test_it_finds_what_the_same_steps_find_from_python(flags, monkeypatch):
    decoder, rng = fairseq_mmi_nat.load(PACK).decoder, np.random.default_rng(0)
    words = len(decoder.vocabulary)
    sources = [rng.integers(4, words, rng.integers(1, 8)).tolist() for _ in range(80)]
    calls, compiled = [], best_texts._search_lines
    monkeypatch.setattr(best_texts, "_search_lines", lambda *x: calls.append(compiled(*x)))

    def decode():
        nbest = decoder.decode(sources, decoder.options_with(flags), texts_only=True)
        return zip(*((best.tokens, best.score) for (best,) in nbest), strict=True)

    texts, scores = decode()
    assert all(texts) and 0 < len(calls) < len(sources) / 4
    monkeypatch.setattr(Backend, "hands_over_scores", False)
    expected_texts, expected_scores = decode()
    assert texts == expected_texts and scores == pytest.approx(expected_scores, abs=1e-5)
