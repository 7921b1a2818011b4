"""The NAT generator against enumeration."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from fairseq_mmi_nat.backends.torch.chain import LatticeBuilder
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.chain_lattice import likeliest_lengths
from fairseq_mmi_nat.models.backward import BackwardModel
from fairseq_mmi_nat.tensors import Slots

from toys import ar_pair, assert_a_memo_changes_nothing, decode, decoder, nat_pair, sentences

WORDS = range(4, 8)
SOURCES = ([4, 5, 6], [7], [6, 6, 5, 4])
LONGEST = 4


def toy(**flags):
    return nat_pair(max_positions=LONGEST + 1, **flags)


@torch.no_grad()
def enumerate_eq7(pairs, name, x, weight, tokens=WORDS):
    """Every reply of every length: (forward term with the length's, backward term)."""
    source, terms = sentences(x), {}
    for length in range(1, LONGEST + 1):
        probs, length_probs, backward = 0, 0, 0
        slots = Slots(
            torch.zeros(length).long(), torch.arange(length), torch.full([length], length)
        )
        for pair in pairs:
            model = pair.forward_model
            states = model.decode(model.encode(source), torch.tensor([length]))[0]
            probs += (states @ model.embedding.weight.T).softmax(-1) / len(pairs)
            classes = model.length_logits(model.encode(source))[0].softmax(0)
            length_probs += classes[length - len(x) + 20] / len(pairs)
            every = torch.arange(8).expand(length, -1)
            backward += pair.backward_models[name].score(source, slots, every, 2**20) / len(pairs)
        for y in product(tokens, repeat=length):
            forward = probs.log()[range(length), y].sum() + length_probs.log()
            terms[y] = (1 - weight) * float(forward) + weight * float(
                backward[range(length), y].mean()
            )
    return terms


def options(**flags):
    return {"length_beam": LONGEST, "top_tokens": 0, "lenpen": 0.0} | flags


@pytest.mark.parametrize("seeds", [(0,), (1,), (2, 3)], ids=["one", "other", "ensemble"])
@pytest.mark.parametrize("weight", [0.0, 0.5, 0.9, 1.0])
@pytest.mark.parametrize("name", ["transformer", "lexical"])
def test_the_n_best_equal_brute_force(name, weight, seeds):
    pairs = [toy(seed=seed) for seed in seeds]
    for count in (1, 25):
        chosen = options(backward_model=name, mmi_lambda=weight, nbest=count)
        found = decode(decoder(*pairs), SOURCES, **chosen)
        for x, group in zip(SOURCES, found, strict=True):
            truth = enumerate_eq7(pairs, name, x, weight)
            best = sorted(truth.values(), reverse=True)[:count]
            assert [c.score for c in group] == pytest.approx(best, abs=1e-4)
            assert [truth[c.tokens] for c in group] == pytest.approx(best, abs=1e-4)
            assert len({c.tokens for c in group}) == count


@pytest.mark.parametrize("shift", [-1, 2])
def test_a_shift_moves_each_length_and_keeps_its_probability(shift):
    pair, source = nat_pair(), [[4, 5, 6, 7] * 2]
    pair.forward_model.length_classifier.bias.data[19:22] += 20
    made = decoder(pair)
    batch = made.backend.batch(source)
    plain, moved = (
        batch.chain_builder(made.options_with({"length_shift": by}), [(1, 31)], np.zeros(0)).chosen
        for by in (0, shift)
    )
    assert sorted(plain.lengths.tolist()) == [7, 8, 9]
    assert np.array_equal(moved.lengths, plain.lengths + shift)
    assert np.array_equal(moved.log_probs, plain.log_probs)
    (best,), *_ = decode(decoder(pair), source, **options(length_beam=1, length_shift=shift))
    assert len(best.tokens) == moved.lengths[0]


@torch.no_grad()
def test_lambda_zero_is_plain_nat_decoding():
    pair = toy()
    found = decode(decoder(pair), SOURCES, **options(mmi_lambda=0.0, length_beam=1))
    model = pair.forward_model
    for x, (best,) in zip(SOURCES, found, strict=True):
        encoded = model.encode(sentences(x))
        length = model.length_log_probs(encoded, LONGEST).argmax(1) + 1
        logits = model.decode(encoded, length)[0] @ model.embedding.weight.T
        assert list(best.tokens) == (logits[:, 4:].argmax(1) + 4).tolist()


class Constant(BackwardModel):
    def loss(self, source, target, smoothing):
        raise NotImplementedError

    def score(self, source, slots, tokens, budget):
        return torch.full(tokens.shape, -30.0)


@pytest.mark.parametrize("lenpen", [0.0, 1.0, 2.0])
def test_a_constant_backward_model_never_changes_the_length(lenpen):
    pair = nat_pair()
    pair.backward_models["constant"] = Constant(pair.cfg, None, None)
    source = list(product(WORDS, repeat=2))
    flags = {"backward_model": "constant", "length_beam": 9, "lenpen": lenpen}
    plain, *others = (
        [g[0].tokens for g in decode(decoder(pair), source, **options(mmi_lambda=weight, **flags))]
        for weight in (0.0, 0.5, 0.95)
    )
    assert others == [plain, plain]


@pytest.mark.parametrize("words", [600, 6000])
@pytest.mark.parametrize("weight", [0.3, 0.9, 1.0])
@torch.no_grad()
def test_the_lexical_bound_prunes_a_large_vocabulary_exactly(weight, words):
    pair, source = nat_pair(words), sentences([4, 50, 300, 9], [77])
    lexical = pair.backward_models["lexical"]
    choose = partial(likeliest_lengths, count=3, shift=0, bounds=[(1, 8)] * 2)
    builder = LatticeBuilder(
        [pair.forward_model], [lexical], source, torch.arange(4), choose, 8, 2**28
    )
    pruned, whole = builder.build(weight, 2), builder.build(0.0, words)
    mask = builder.mask.numpy()
    slots = builder.slots(builder.mask)
    backward = lexical.score(source, slots, torch.from_numpy(whole.tokens[mask]), 2**28).numpy()
    share = weight / slots.length.numpy()[:, None]
    truth = np.sort((1 - weight) * whole.forward[mask] + share * backward)[:, ::-1][:, :2]
    found = (1 - weight) * pruned.forward[mask] + share * pruned.backward[mask]
    np.testing.assert_allclose(found, truth, atol=1e-4)


def test_the_lexical_model_holds_no_square_table_at_32000_tokens():
    pair = nat_pair(32000, backward_models="lexical")
    ((best,),) = decode(decoder(pair, words=32000), [[9, 31000]], **options(top_tokens=4))
    held = [*pair.parameters(), *filter(torch.is_tensor, pair.backward_models["lexical"].tables())]
    assert best.nat.backward is not None and max(t.numel() for t in held) <= 32004 * 16


@pytest.mark.parametrize("sums", [False, True])
@torch.no_grad()
def test_npd_reranks_the_k_best_of_each_length_by_eq3(sums):
    nat, ar, x = toy(), ar_pair(), SOURCES[0]

    def log_prob(model, given, wanted):
        logits = model(torch.tensor([[*given, EOS]]), None, torch.tensor([[EOS, *wanted]]))[0][0]
        terms = logits.log_softmax(-1)[range(len(wanted) + 1), [*wanted, EOS]]
        return float(terms.sum() if sums else terms.mean())

    truth = enumerate_eq7([nat], "lexical", x, 0.5)
    ranked = sorted(truth, key=truth.get, reverse=True)
    expected = {
        y: 0.7 * log_prob(ar.forward_model, x, y) + 0.3 * log_prob(ar.backward_model, y, x)
        for length in range(1, LONGEST + 1)
        for y in [y for y in ranked if len(y) == length][:3]
    }
    flags = {"backward_model": "lexical", "rerank_lambda": 0.3, "rerank_sums": sums, "lenpen": 1.0}
    chosen = options(candidates_per_length=3, nbest=12, **flags)
    (found,) = decode(decoder(nat, ar), [x], **chosen)
    assert {c.tokens: c.score for c in found} == pytest.approx(expected, abs=1e-4)
    assert [c.tokens for c in found] == sorted(expected, key=expected.get, reverse=True)

    flags["lenpen"] = 0.0
    (found,) = decode(decoder(nat, ar), [x], **options(global_candidates=5, nbest=5, **flags))
    assert {c.tokens for c in found} == set(ranked[:5])


@torch.no_grad()
def test_a_refinement_pass_keeps_the_surest_tokens_and_is_exact_for_the_rest():
    pair, source, weight = nat_pair(mask_predict=1.0), sentences(SOURCES[2]), 0.6
    flags = {"mmi_lambda": weight, "backward_model": "lexical", "length_beam": 1}
    pair.forward_model.length_classifier.bias[22] = 9  # six tokens
    first, second = (
        decode(decoder(pair), [SOURCES[2]], **options(refine_passes=n, **flags))[0][0]
        for n in (1, 2)
    )
    kept = torch.from_numpy(first.nat.forward == second.nat.forward)
    assert kept.tolist().count(True) == 3
    model, old = pair.forward_model, torch.tensor(first.tokens)
    states = model.decode(model.encode(source), torch.tensor([6]), old.where(kept, 1)[None])[0]
    slots = Slots(torch.zeros(6).long(), torch.arange(6), torch.full([6], 6))
    backward = pair.backward_models["lexical"].score(
        source, slots, torch.arange(8).expand(6, -1), 2**20
    )
    forward = (states @ model.embedding.weight.T).log_softmax(-1)
    best = ((1 - weight) * forward + weight / 6 * backward)[:, 4:].argmax(1) + 4
    assert list(second.tokens) == old.where(kept, best).tolist()


def test_a_memo_changes_no_result():
    names = ("backward_model", "mmi_lambda", "rerank_lambda", "lenpen")
    values = product(["lexical", "transformer"], *[(0.0, 0.7)] * 3)
    trials = (options(**dict(zip(names, x, strict=True))) for x in values)
    assert_a_memo_changes_nothing(decoder(toy(), ar_pair()), SOURCES, trials)


@pytest.mark.parametrize(("shift", "expected"), [(3, [4, 8, 9]), (-1, [1, 4, 5]), (5, [6, 9, 7])])
def test_a_shift_moves_each_likely_length_and_copies_none(shift, expected):
    log_probs = np.log([[0.4, 0.04, 0.02, 0.01, 0.3, 0.2, 0.01, 0.01, 0.01]])
    assert likeliest_lengths(log_probs, 3, shift, [(1, 9)]).lengths.tolist() == expected
