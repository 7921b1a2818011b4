"""IBM model 1's gain of whole texts, in the graph's searches, against its formula."""

from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from graphs import WIDTH, probability, random_graph, texts, total
from scipy.sparse import csr_array

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.search.graph.sampling import Sampler
from fairseq_mmi_nat.search.model1.sentence import SentenceGain, sentence_gains, token_gain
from fairseq_mmi_nat.search.model1.table import Model1Gains, Model1Table, ratio

from toys import dag_pair, decode, decoder, dictionary, rescore

PACK = Path(__file__).parents[1] / "frozen" / "packs" / "graph.mmi"
SIZE = 8
SOURCE = np.array([4, 5, 5, 7] * 5)  # longer than one product of factors


def random_table(seed=0):
    rng = np.random.default_rng(seed)
    excess = csr_array(rng.exponential(3, (SIZE, SIZE)) * (rng.random((SIZE, SIZE)) < 0.4))
    return Model1Table.of(excess, rng.uniform(0.01, 0.9, SIZE), np.full(SIZE, 1 / SIZE))


def gain(model, reply, once=False, slots=0):
    """The formula, a ratio at a time."""
    slots, nats = max(slots, len(reply), 1), 0.0
    for x in model.source:
        explained = slots - len(reply)
        for place, y in enumerate(reply):
            value = ratio(model.table, x, y)
            if value > 1 and y in model.source:
                value **= 1 - model.echo_discount
            explained += min(value, 1) if once and y in reply[:place] else value
        nats += np.log(0.1 + 0.9 * explained / slots)
    return nats


def score(lattice, choices, search, model, slots=0, ended=True):
    others = total(lattice, choices, replace(search, gain_weight=0), None, ended)
    reply = lattice.tokens[list(choices)].tolist()
    return others + search.gain_weight * gain(model, reply, search.once, slots)


def finished(tree):
    return {y: t for y, t in zip(texts(tree), tree["total"], strict=True) if t > -np.inf}


@pytest.mark.parametrize(("once", "discount"), [(False, 0.0), (True, 0.6), (False, 1.0)])
def test_a_tokens_gain_is_the_rise_that_it_brings(once, discount):
    model = Model1Gains(random_table(), SOURCE, discount)
    replies = [[6, 4, 6, 7, 4], [], [5], [7, 6]]
    lengths = np.array([len(reply) for reply in replies])
    found = sentence_gains(model, np.array([y for x in replies for y in x]), lengths, once)
    for reply, gains in zip(replies, np.split(found, lengths.cumsum()), strict=False):
        prefixes = [gain(model, reply[: n + 1], once, len(reply)) for n in range(len(reply))]
        np.testing.assert_allclose(gains.cumsum(), prefixes, atol=1e-6)


def test_a_source_token_is_explained_once():
    excess = np.zeros((SIZE, SIZE))
    excess[4, 5:] = 1000
    table = Model1Table.of(csr_array(excess), np.ones(SIZE), np.full(SIZE, 1 / SIZE))
    model, names = Model1Gains(table, np.array([4])), np.array([5, 6, 7])
    first, *later = sentence_gains(model, names, np.array([3]), False)
    assert first > 5 and max(later) < np.log(2)
    assert model.placed(names, np.arange(3), np.full(3, 3)).min() > 5


@pytest.mark.parametrize("length", range(5))
def test_the_bound_holds_for_all_sums_between_its_ends(length):
    rng = np.random.default_rng(length)
    sentence = SentenceGain(rng.lognormal(0, 1, (50, 1)), 3, 0.1)
    sums = rng.lognormal(0, 2, (6, 1))
    for choice in range(50):
        bound = token_gain(sentence, sums.min(0), sums.max(0), length, choice, False)
        gains = [token_gain(sentence, own, own, length, choice, False) for own in sums]
        assert max(gains) == pytest.approx(bound)


@pytest.mark.parametrize(("once", "slots"), [(False, 1), (True, 3), (False, 6)])
def test_a_wide_beam_scores_every_text_by_the_formula_whatever_length_it_expects(once, slots):
    lattice, model = random_graph(slots, 6), Model1Gains(random_table(), SOURCE, 0.3)
    search, penalties = GraphSearch(10**6, 0.7, 0, 0.3, once), np.arange(SIZE) / 10
    gains = SentenceGain.of(model, lattice.tokens, slots)
    tree = SearchSetup(penalties=penalties).run(search, lattice, None, (1, 4), 1, gains)
    truth = {
        y: score(lattice, y, search, model) - 0.7 * penalties[lattice.tokens[list(y)]].sum()
        for length in range(1, 5)
        for y in product(range(WIDTH), repeat=length)
    }
    assert finished(tree) == pytest.approx(truth, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("forward_weight", [0.9, 0.01, 1e-4, 0])
def test_pruning_keeps_what_a_plain_beam_search_keeps(seed, forward_weight):
    lattice = random_graph(seed, 7, range(3, SIZE))
    model = Model1Gains(random_table(seed), SOURCE[: 3 + 5 * seed])
    search = GraphSearch(3, forward_weight, 0, 0.4, seed % 2 == 0)
    tree = search.run(
        search.objective(lattice, None, (1, 5), gains=SentenceGain.of(model, lattice.tokens, 3))
    )
    found = texts(tree)
    for length in range(5):
        longer = [(*y, c) for y in found if len(y) == length for c in range(5)]
        scores = {y: score(lattice, y, search, model, 3, ended=False) for y in longer}
        kept = [scores[y] for y in found if len(y) == length + 1]
        assert kept == pytest.approx(sorted(scores.values(), reverse=True)[:3])


def test_samples_are_drawn_by_the_rise_in_their_score():
    lattice, model = random_graph(2, 5, (4, 6)), Model1Gains(random_table(), SOURCE[:4])
    search, sampler = GraphSearch(1, 0.5, 0, 0.5, once=True), Sampler(np.random.default_rng(0))
    objective = search.objective(
        lattice, None, (1, 2), gains=SentenceGain.of(model, lattice.tokens, 2)
    )
    drawn = [finished(sampler.run(objective, 1)).popitem() for _ in range(500)]
    truth = {y: score(lattice, y, search, model) for y, _ in set(drawn)}
    assert dict(drawn) == pytest.approx(truth, abs=1e-5)

    def weight(y, ended=False):
        reply = lattice.tokens[list(y)].tolist()
        nats = gain(model, reply, True, 0 if ended else 2)
        return probability(lattice, y, ended) * np.exp(nats)

    counts = Counter(y for y, _ in drawn)
    for first in (0, 1):
        chance = weight((first,)) / (weight((0,)) + weight((1,)))
        weights = {y: weight(y, len(y) == 1) for y in ((first,), (first, 0), (first, 1))}
        for y, own in weights.items():
            assert counts[y] / 500 == pytest.approx(chance * own / sum(weights.values()), abs=0.06)


def test_a_decoder_finds_and_rescores_the_best_texts_by_the_formula(tmp_path):
    table, made = random_table(), decoder(dag_pair())
    table.save(tmp_path / "counts.npz", dictionary(4).symbols)
    flags = {"counts_path": tmp_path / "counts.npz", "counts_score": "sentence", "lenpen": 0.0}
    flags |= {"mmi_lambda": 0.6, "echo_discount": 0.5, "repeats": "once", "max_len_b": 3}
    every = [y for length in (1, 2, 3) for y in product(range(4, SIZE), repeat=length)]
    sources = [[4, 5, 7], [6]]
    found = decode(made, sources, nbest=10, search_beam=100, top_tokens=0, **flags)
    for source, group in zip(sources, found, strict=True):
        model = Model1Gains(table, np.array(source), 0.5)
        plain = rescore(made, source, every, mmi_lambda=0.0, lenpen=0.0)
        truth = {c.tokens: 0.4 * c.score + 0.6 * gain(model, c.tokens, True) for c in plain}
        assert [c.tokens for c in group] == sorted(truth, key=truth.get, reverse=True)[:10]
        for candidate in (*group, *rescore(made, source, every, **flags)):
            assert candidate.score == pytest.approx(truth[candidate.tokens], abs=1e-4)
            assert candidate.parts()["gain"] == pytest.approx(
                gain(model, candidate.tokens, True), abs=1e-5
            )


@pytest.mark.parametrize(
    "asked",
    [{}, {"sampling": True}, {"varied": True}, {"require_words": ["drum"], "ban_words": ["cup"]}],
    ids=str,
)
def test_a_packed_model_scores_its_replies_by_the_formula(asked):
    model = fairseq_mmi_nat.load(PACK, counts_score="sentence", mmi_lambda=0.4, repeats="allow")
    backend, source = model.decoder.backend, model.vocabulary.source_ids("cat dog")
    backward = Model1Gains(backend.table(model.decoder.options), np.array(source))
    (found,) = decode(model.decoder, [source], nbest=3, echo_discount=0.0, **asked)
    for candidate in found:
        assert candidate.tokens
        assert candidate.parts()["gain"] == pytest.approx(
            gain(backward, candidate.tokens), abs=1e-5
        )
