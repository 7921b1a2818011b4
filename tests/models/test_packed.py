import copy

import pytest
import torch

from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.models import packed

from toys import decoder, nat_pair, sentences

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def n_best(model, backward):
    options = DecodingOptions(backward_model=backward, nbest=4, refine_passes=2)
    found = decoder(model, words=12).decode(sentences([4, 9, 6], [7]), options)
    return [(candidate.tokens, candidate.score) for group in found for candidate in group]


@pytest.mark.parametrize("backward", ["transformer", "lexical"])
def test_packed_weights_decode_as_plain_ones(monkeypatch, backward):
    expected = n_best(nat_pair(12, mask_predict=1.0), backward)
    monkeypatch.setattr(packed, "SMALLEST_PACKED", 0)
    model = nat_pair(12, mask_predict=1.0)
    model.make_generation_fast_()
    found = n_best(model, backward)
    assert model.forward_model.product.packed is not None
    assert found == [(tokens, pytest.approx(score, abs=1e-5)) for tokens, score in expected]
    assert n_best(copy.deepcopy(model), backward) == found


@torch.no_grad()
def test_a_model_that_still_trains_keeps_no_copy(monkeypatch):
    monkeypatch.setattr(packed, "SMALLEST_PACKED", 0)
    layer, x = packed.Dense(3, 2, bias=False).eval(), torch.ones(1, 3)
    layer(x)
    layer.weight.data.fill_(2)  # as fairseq's optimisers write
    assert layer(x).tolist() == [[6, 6]]


@torch.no_grad()
def test_only_a_product_with_few_rows_keeps_a_copy(monkeypatch):
    monkeypatch.setattr(packed, "SMALLEST_PACKED", 0)
    product, weight = packed.PackedProduct(), torch.ones(2, 3)
    for rows, keeps in ((packed.MOST_ROWS + 1, False), (packed.MOST_ROWS, True)):
        assert product(torch.ones(1, rows, 3), weight).tolist() == [[[3, 3]] * rows]
        assert (product.packed is not None) == keeps
