"""Decoding a graph model against enumeration."""

from functools import cache
from itertools import combinations, pairwise, product

import numpy as np
import pytest
import torch

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search import NgramModel, estimate_arpa
from fairseq_mmi_nat.tensors import PLACEHOLDER, Slots

from toys import (
    ar_pair,
    assert_a_memo_changes_nothing,
    dag_pair,
    decode,
    decoder,
    dictionary,
    nat_pair,
    rescore,
    sentences,
)

WORDS = range(4, 8)
SOURCES = ([4, 5], [7])
LONGEST = 3
WIDE = {"search_beam": 100, "top_tokens": 0, "max_len_b": LONGEST}


@cache
def toy(seed=0):
    return dag_pair(seed=seed, backward_models="transformer,lexical")


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa"
    corpus = np.append(np.random.default_rng(0).choice([2, 4, 4, 5, 6, 7], 100), 2)
    estimate_arpa(corpus, dictionary(4).symbols, 2, path)
    return path


def over_paths(pair, x):
    """The probability of any sequence of sets of tokens."""
    model = pair.forward_model
    states, links, sizes = model.vertices(model.encode(sentences(x)))
    probs, links = (states[0] @ model.embedding.weight.T).softmax(1).numpy(), links[0].exp().numpy()

    def probability(sets):
        emitted = [probs[:, tokens].sum(1) for tokens in sets]
        return sum(
            np.prod([links[u, v] * emitted[t][v] for t, (u, v) in enumerate(pairwise((0, *path)))])
            for path in combinations(range(1, sizes[0]), len(sets))
        )

    return probability


@torch.no_grad()
def enumerate_scores(pairs, x, o):
    graphs, source, scores = [over_paths(pair, x) for pair in pairs], sentences(x), {}
    lm = NgramModel.load(o.ngram_lm, dictionary(4).symbols)
    for size in range(o.min_len, LONGEST + 1):
        slots = Slots(torch.zeros(size).long(), torch.arange(size), torch.full([size], size))
        gains = 0
        for model in (pair.backward_models[o.backward_model] for pair in pairs):
            every = model.score(source, slots, torch.arange(8).expand(size, -1), 2**20)
            neutral = model.neutral_score(source)
            gains += (every - (every[:, [PLACEHOLDER]] if neutral is None else neutral)) / len(
                pairs
            )
        going_on = [token for token in range(8) if token != EOS]
        length = np.log(np.mean([p([going_on] * size + [[EOS]]) for p in graphs]))
        for y in product(WORDS, repeat=size):
            forward = np.log(np.mean([p([[token] for token in (*y, EOS)]) for p in graphs]))
            own = gains[range(size), y].tolist()
            gain = sum(min(g, 0) if y[t] in y[:t] else g for t, g in enumerate(own))
            share = 1 - o.mmi_lambda
            total = share * (forward + o.ngram_weight * lm.score(y).sum()) + o.mmi_lambda * gain
            prior = o.length_reward * size + o.length_weight * length
            scores[y] = total / (size + 1) ** o.lenpen + share * prior
    return scores


@pytest.mark.parametrize(
    ("seeds", "flags"),
    [
        ((0,), {"mmi_lambda": 0.0, "lenpen": 0.0}),
        ((0,), {"length_reward": 0.2, "length_weight": 0.3}),
        ((1,), {"backward_model": "transformer", "min_len": 2}),
        ((1,), {"mmi_lambda": 1.0}),
        ((0, 1), {"length_weight": 0.5, "lenpen": 0.7}),
    ],
)
def test_a_wide_beam_and_given_texts_equal_brute_force(arpa, seeds, flags):
    pairs = [toy(seed) for seed in seeds]
    common = {"mmi_lambda": 0.6, "backward_model": "lexical", "repeats": "once", "nbest": 20}
    flags = WIDE | common | flags | {"ngram_lm": arpa}
    found = decode(decoder(*pairs), SOURCES, **flags)
    for x, group in zip(SOURCES, found, strict=True):
        truth = enumerate_scores(pairs, x, DecodingOptions(**flags))
        best = sorted(truth.values(), reverse=True)[:20]
        assert len({c.tokens for c in group}) == 20
        assert [c.score for c in group] == pytest.approx(best, abs=1e-4)
        assert [truth[c.tokens] for c in group] == pytest.approx(best, abs=1e-4)
        given = rescore(decoder(*pairs), x, list(truth), **flags)
        assert {c.tokens: c.score for c in given} == pytest.approx(truth, abs=1e-4)


def test_npd_reranks_the_best_by_eq3_and_their_own_score():
    source, ar = SOURCES[0], ar_pair()
    flags = WIDE | {"global_candidates": 6, "nbest": 6}
    (proposed,) = decode(decoder(toy()), [source], **flags)
    eq3 = rescore(decoder(ar), source, [c.tokens for c in proposed])
    truth = {c.tokens: e.score + 0.4 * c.score for c, e in zip(proposed, eq3, strict=True)}
    (found,) = decode(decoder(toy(), ar), [source], proposal_weight=0.4, **flags)
    assert [c.tokens for c in found] == sorted(truth, key=truth.get, reverse=True)
    assert {c.tokens: c.score for c in found} == pytest.approx(truth, abs=1e-4)


def test_length_limits_hold_for_each_line(caplog):
    def lengths(**flags):
        flags = {"nbest": 8, "top_tokens": 1, "repeats": "block"} | flags
        found = decode(decoder(toy()), [[4], [4, 5, 6, 7]], **flags)
        return [{len(c.tokens) for c in group} for group in found]

    assert lengths(min_len=3, max_len_b=3) == [{3}, {3}] and not caplog.text
    pushed = lengths(max_len_a=1, max_len_b=1, length_reward=9, top_tokens=2)
    assert [max(own) for own in pushed] == [2, 5]
    assert lengths(min_len=10) == [{4}, {10}] and "--min-len 10 is cut to 4" in caplog.text


def test_two_spellings_of_one_text_are_one_candidate():
    symbols = [*dictionary(0).symbols, "a@@", "b@@", "ab@@", "ba@@"]
    made = decoder(toy(), symbols=symbols)
    (found,) = decode(made, [[4, 5]], nbest=84, **WIDE)
    spelt = {"".join(y) for size in (1, 2, 3) for y in product(["a", "b", "ab", "ba"], repeat=size)}
    assert sorted(made.vocabulary.text(c.tokens) for c in found) == sorted(spelt)


@pytest.mark.parametrize(
    "flags", [{"nbest": 5}, {"min_len": 3}, {"prefix": dictionary(4).symbols[5]}], ids=str
)
def test_a_threshold_prunes_only_a_search_for_the_one_best_reply(flags):
    def scores(**more):
        return [[c.score for c in group] for group in decode(decoder(toy()), SOURCES, **more)]

    assert scores(search_threshold=0.01) != scores()
    assert scores(search_threshold=0.01, **flags) == scores(**flags)


@pytest.mark.parametrize("flags", [{"mmi_lambda": 0.0}, {"mmi_lambda": 0.0, "nbest": 3}, {}])
def test_texts_without_their_scores_are_the_same_texts(flags):
    made = decoder(toy())
    bare, whole = (
        [c for group in made.decode(SOURCES, made.options_with(flags), texts_only=x) for c in group]
        for x in (True, False)
    )
    assert [c.tokens for c in bare] == [c.tokens for c in whole]
    assert [c.score for c in bare] == pytest.approx([c.score for c in whole])
    assert (bare[0].nat is None) == bool(flags)  # Eq. 7's exact terms need the parts


def test_a_memo_changes_no_result(arpa):
    names = ("mmi_lambda", "ngram_weight", "length_weight", "proposal_weight")
    fixed = {"backward_model": "lexical", "ngram_lm": arpa, "top_tokens": 1}
    trials = (fixed | dict(zip(names, x, strict=True)) for x in product((0.0, 0.7), repeat=4))
    assert_a_memo_changes_nothing(decoder(toy(), ar_pair()), SOURCES, trials)


def test_nan_and_a_mixed_ensemble_are_named():
    broken = dag_pair()
    broken.forward_model.jump_bias.data[1] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        decode(decoder(broken), [[4]])
    with pytest.raises(UserError, match="no ensemble"):
        decoder(toy(), nat_pair())
