"""Pruning a language model, against dictionaries of n-grams."""

import math

import numpy as np
import pytest

from fairseq_mmi_nat.common.symbols import BOS, EOS
from fairseq_mmi_nat.search import NgramModel, estimate_arpa
from fairseq_mmi_nat.search.lm.arpa import FOREIGN, Section, read_arpa
from fairseq_mmi_nat.search.lm.backoff import Pruner

VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *"abcde"]
WORDS = range(2, len(VOCABULARY))


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "lm.arpa"
    corpus = np.append(np.random.default_rng(0).choice([2, 4, 4, 4, 5, 5, 6, 7, 8], 300), EOS)
    estimate_arpa(corpus, VOCABULARY, 4, path)
    return read_arpa(path, VOCABULARY)


def as_dictionary(sections):
    rows = (zip(s.words.tolist(), s.logprobs, s.backoffs, strict=True) for s in sections)
    return {tuple(w): (10.0 ** float(p), 10.0 ** float(b)) for own in rows for w, p, b in own}


def probability(lm, ngram):
    if ngram in lm:
        return lm[ngram][0]
    return lm.get(ngram[:-1], (0, 1))[1] * probability(lm, ngram[1:])


def entropy_cost(lm, ngram):
    history = ngram[:-1]
    old = {w: probability(lm, (*history, w)) for w in WORDS}
    listed = [w for w in WORDS if (*history, w) in lm and w != ngram[-1]]
    lower = {w: probability(lm, (*history[1:], w)) for w in WORDS if w not in listed}
    scale = sum(old[w] for w in lower) / sum(lower.values())
    reached = [(EOS,) if history[:n] == (BOS,) else history[:n] for n in range(1, len(ngram))]
    weight = math.prod(probability(lm, prefix) for prefix in reached)
    return weight * sum(old[w] * math.log(old[w] / (scale * lower[w])) for w in lower)


@pytest.mark.parametrize("count", [0, 10, 80])
def test_the_costliest_ngrams_stay_and_every_history_sums_to_one(sections, count):
    whole = as_dictionary(sections)
    pruned = as_dictionary(Pruner(sections, len(VOCABULARY)).best(count))
    costs = {g: entropy_cost(whole, g) for g in whole if len(g) > 1}
    worth = {g: max(c for h, c in costs.items() if h[: len(g)] == g) for g in costs}
    kept = {g for g in pruned if len(g) > 1}
    assert count - 3 <= len(kept) <= count  # ties go together
    assert all(worth[g] > max(worth[h] for h in costs.keys() - kept) - 1e-6 for g in kept)
    assert all(pruned[g][0] == whole[g][0] for g in pruned)
    for history in (g for g in whole if len(g) < 4):
        assert sum(probability(pruned, (*history, w)) for w in WORDS) == pytest.approx(1, abs=1e-4)


def test_without_a_tight_limit_scores_stay_and_orphans_go(sections):
    last = sections[-1]
    words = np.vstack([last.words, [[FOREIGN, 4, 4, 4], [3, 3, 3, 3]]]).astype(np.int32)
    longer = Section(
        words, *(np.append(x, np.float32([-1, -1])) for x in (last.logprobs, last.backoffs))
    )
    kept = Pruner([*sections[:-1], longer], len(VOCABULARY)).best(10**6)
    assert as_dictionary(kept).keys() == as_dictionary(sections).keys()
    scores = (NgramModel.of(s, len(VOCABULARY)).score([4, 8, 8, 5, 3, 7]) for s in (kept, sections))
    np.testing.assert_allclose(*scores, atol=1e-4)
