"""The backward transformer's cache of predictions."""

import copy
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

from fairseq_mmi_nat.tensors import Slots

from toys import nat_pair, sentences


@torch.no_grad()
def test_the_backward_transformer_computes_each_query_once_and_all_shapes_together():
    model = nat_pair().backward_models["transformer"]
    source = sentences([4, 5], [6, 7], [4, 5, 6])
    slots = Slots(*torch.tensor([(0, 0, 2), (1, 0, 2), (2, 0, 2), (0, 1, 3)]).T)
    with mock.patch.object(model, "states", wraps=model.states) as network:
        for tokens in ([4, 5], [5, 4], [5, 6]):
            model.score(source, slots, torch.tensor([tokens] * 4), 2**28)
    assert [len(call.args[0]) for call in network.call_args_list] == [6, 3]


@pytest.mark.parametrize(("budget", "entries"), [(256, 0), (4_000, 2), (2**28, 4)])
def test_threads_share_a_cache_that_keeps_to_half_the_budget(budget, entries):
    model = nat_pair().backward_models["transformer"]
    source, slots = sentences([4, 5]), Slots(*torch.tensor([(0, 0, 2)]).T)

    @torch.no_grad()
    def score(token):
        return float(model.score(source, slots, torch.tensor([[token]]), budget))

    tokens = [4, 5, 6, 7]
    expected = list(map(score, tokens))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score, tokens * 20)) == expected * 20
    assert len(set(expected)) == 4
    assert len(copy.deepcopy(model).cache["predictions"]) == entries
