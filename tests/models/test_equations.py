"""Each equation against a loop written from the paper."""

import math
import random
from fractions import Fraction
from itertools import product

import pytest
import torch
from torch.nn.functional import cross_entropy

from fairseq_mmi_nat.common.symbols import EOS, PAD
from fairseq_mmi_nat.models import layers
from fairseq_mmi_nat.models.ar_pair import token_log_probs
from fairseq_mmi_nat.models.loss import padded_loss
from fairseq_mmi_nat.models.nat import copy_index
from fairseq_mmi_nat.tensors import PLACEHOLDER, Sentences, Slots, length_mask, top_k

from toys import ar_pair, nat_pair, sentences

SOURCES, TARGETS = ([4, 5, 6, 7, 4], [6, 5]), ([7, 4], [5, 5, 6, 4])


def close(found, expected):
    torch.testing.assert_close(found, torch.as_tensor(expected), atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("clip", [4, 0])
def test_relative_attention(clip):
    torch.manual_seed(0)
    attention, states, real = layers.RelativeSelfAttention(8, 2, clip), torch.randn(1, 12, 8), 11
    found = attention(states, layers.padding_bias(length_mask(torch.tensor([real]), 12)))
    queries, keys, values = attention.inputs(states[0]).view(12, 3, 2, 4).unbind(1)
    for i in range(real):
        heads, offsets = [], [max(-clip, min(clip, j - i)) + clip for j in range(real)]
        for h in range(2):
            logits = [
                queries[i, h] @ (keys[j, h] + attention.offset_keys[offsets[j]]) / math.sqrt(4)
                for j in range(real)
            ]
            weights = torch.stack(logits).softmax(0)
            heads.append(
                sum(
                    weights[j] * (values[j, h] + attention.offset_values[offsets[j]])
                    for j in range(real)
                )
            )
        close(found[0, i], attention.output(torch.cat(heads)))


def test_copy_index():
    shapes = list(product(range(1, 14), repeat=2))
    found = copy_index(*torch.tensor(shapes).T, 13)
    for row, (n, m) in zip(found.tolist(), shapes, strict=True):
        rounded = [math.floor(Fraction(n * i, m) + Fraction(1, 2)) for i in range(1, m + 1)]
        assert row[:m] == [min(n, max(1, t)) - 1 for t in rounded]


@pytest.mark.parametrize("recompute_above", [0, 10**9])
def test_eq9_and_its_gradient(recompute_above, monkeypatch):
    monkeypatch.setattr(layers, "RECOMPUTE_ABOVE_LOGITS", recompute_above)
    torch.manual_seed(0)
    layer, states = layers.VocabularyAttention(6), torch.randn(1, 3, 6)
    table = torch.randn(9, 6, requires_grad=True)
    found = layer(states, torch.ones(1, 3, dtype=torch.bool), table)[0]
    expected = []
    for z in states[0]:
        weights = torch.stack([layer.norm(z) @ row for row in table]).softmax(0)
        attended = sum(weight * row for weight, row in zip(weights, table, strict=True))
        expected.append(layer.merge(torch.cat([z, attended * math.sqrt(6)])))
    close(found, torch.stack(expected))
    close(
        *(torch.autograd.grad(y.square().sum(), table)[0] for y in (found, torch.stack(expected)))
    )


def naive_transformer(model, x, token, t, length):
    alone = [token if place == t else PLACEHOLDER for place in range(length)]
    states = model.network.decode(model.network.encode(sentences(alone)), torch.tensor([len(x)]))
    log_probs = (states[0] @ model.embedding.weight.T).log_softmax(-1)
    return sum(log_probs[j, word] for j, word in enumerate(x))


def naive_lexical(model, x, token, t, length):
    log_unigram, table = model.unigram.log_softmax(0), model.embedding.weight
    translation = (log_unigram + model.key(table) @ model.query(table[token])).softmax(0)
    total = 0
    for j, word in enumerate(x, 1):
        near = [math.exp(-4 * abs(i / length - j / len(x))) for i in range(1, length + 1)]
        a = near[t] / sum(near)
        total += (a * translation[word] + (1 - a) * log_unigram[word].exp()).log()
    return total


NAIVE = {"transformer": naive_transformer, "lexical": naive_lexical}


@pytest.mark.parametrize("name", NAIVE)
@torch.no_grad()
def test_eq6(name):
    model = nat_pair(backward_positions=0).backward_models[name]
    expected = sum(
        NAIVE[name](model, x, token, t, len(y)) / len(y)
        for x, y in zip(SOURCES, TARGETS, strict=True)
        for t, token in enumerate(y)
    )
    close(model.loss(sentences(*SOURCES), sentences(*TARGETS), 0.0).loss, -expected)


@pytest.mark.parametrize("budget", [1, 2**28])
@pytest.mark.parametrize("name", NAIVE)
@torch.no_grad()
def test_backward_scores_cold_and_warm(name, budget):
    model = nat_pair().backward_models[name]
    places = [(0, 0, 1), (0, 2, 3), (1, 2, 3), (1, 0, 6), (0, 2, 3)]
    slots, tokens = Slots(*torch.tensor(places).T), torch.tensor([[4, 7, 5]] * len(places))
    expected = [
        [float(NAIVE[name](model, SOURCES[row], token, t, length)) for token in (4, 7, 5)]
        for row, t, length in places
    ]
    for _ in range(2):
        close(model.score(sentences(*SOURCES), slots, tokens, budget), expected)
        close(model.score_all(sentences(*SOURCES), slots, budget)[:, [4, 7, 5]], expected)


@pytest.mark.parametrize("budget", [3_000, 30_000, 2**28])
@pytest.mark.parametrize("name", NAIVE)
@torch.no_grad()
def test_backward_scores_of_unlike_sentences_in_any_order(name, budget):
    """Small budgets make groups of some sentences, and a cache that evicts."""
    model, rng = nat_pair().backward_models[name], random.Random(0)
    sources = [rng.choices(range(4, 8), k=size) for size in (3, 1, 6, 3, 4, 2, 5)]
    for _ in range(3):
        lengths = rng.choices(range(1, 5), k=12)
        places = [(rng.randrange(6), rng.randrange(length), length) for length in lengths]
        expected = [
            [float(NAIVE[name](model, sources[row], token, t, length)) for token in (4, 6)]
            for row, t, length in places
        ]
        found = model.score_all(sentences(*sources), Slots(*torch.tensor(places).T), budget)
        close(found[:, [4, 6]], expected)


@torch.no_grad()
def test_one_sampled_position_estimates_eq6_without_bias():
    model = nat_pair().backward_models["transformer"].train()
    x, y = SOURCES[1], TARGETS[1]
    terms = torch.stack([naive_transformer(model, x, w, t, len(y)) for t, w in enumerate(y)])
    estimate = -model.loss(sentences(*[x] * 2000), sentences(*[y] * 2000), 0.0).loss / 2000
    assert abs(estimate - terms.mean()) < 4 * terms.std() / math.sqrt(2000)


@torch.no_grad()
def test_the_length_classifier_ignores_padding_and_clamps():
    model = nat_pair().forward_model
    alone, padded = (model.encode(sentences(*rows)) for rows in (SOURCES[1:], SOURCES))
    assert model.length_logits(padded).size(1) == 41
    close(model.length_logits(padded)[1], model.length_logits(alone)[0])
    terms = model.losses(sentences([4] * 30, [4] * 25), sentences([5] * 5, [5] * 5), 0.0, 0)
    assert terms["length_clamped"].total == 1


def test_token_loss_and_its_gradients_equal_torchs():
    torch.manual_seed(0)
    states, table = torch.randn(7, 5, requires_grad=True), torch.randn(11, 5, requires_grad=True)
    gold = torch.randint(11, (7,))
    ours = padded_loss(states, table, gold, 0.1, torch.ones(7)).loss
    torchs = cross_entropy(states @ table.T, gold, reduction="sum", label_smoothing=0.1)
    close(ours, torchs)
    for value in (states, table):
        close(*(torch.autograd.grad(loss, value, retain_graph=True)[0] for loss in (ours, torchs)))


@pytest.mark.parametrize("budget", [1, 2**28])
@torch.no_grad()
def test_teacher_forcing_equals_fairseqs_forward(budget):
    model = ar_pair().forward_model
    found = token_log_probs(
        [model], sentences(*SOURCES), torch.arange(2), sentences(*TARGETS), budget
    )
    for row, x, y in zip(found, SOURCES, TARGETS, strict=True):
        logits = model(torch.tensor([[*x, EOS]]), None, torch.tensor([[EOS, *y]]))[0][0]
        close(row[: len(y) + 1], logits.log_softmax(-1)[range(len(y) + 1), [*y, EOS]])


def test_top_k_equals_torchs():
    values = torch.randn(9, 640, generator=torch.Generator().manual_seed(0))
    assert all(map(torch.equal, top_k(values, 5), values.topk(5)))


def test_either_padding_gives_the_same_sentences():
    left = Sentences.from_padded(torch.tensor([[PAD, PAD, 4, EOS], [5, 6, 7, EOS]]))
    right = Sentences.from_padded(torch.tensor([[4, EOS, PAD, PAD], [5, 6, 7, EOS]]))
    assert left.tokens.tolist() == right.tokens.tolist() == [[4, PAD, PAD], [5, 6, 7]]
