"""Against a list of all that was ever stored."""

from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import pytest
import torch

from fairseq_mmi_nat.models.state_cache import StateCache
from fairseq_mmi_nat.tensors import Slots

from toys import nat_pair, sentences


@pytest.mark.parametrize("rows", [1, 7, 60, 10**12])
def test_it_holds_the_newest_entries_that_fit(rows):
    torch.manual_seed(0)
    cache, stored = StateCache(torch.empty(1, 2), 8 * rows), []
    for keys in torch.randperm(45).split(3):
        states, sizes, numbers = torch.randn(3, 4, 2), torch.randint(1, 5, (3,)), torch.randn(3)
        cache.put(keys, states, sizes, numbers)
        stored += zip(keys, states, sizes, numbers, strict=True)
        known, found, totals = cache.get(torch.arange(45), 4)
        used = 0
        for key, own, size, number in reversed(stored):
            used += int(size)
            assert known[key] == (used <= rows)
            if known[key]:
                assert found[key, :size].equal(own[:size]) and totals[key] == number
        assert known.sum() <= len(stored) and len(cache.ring) <= min(rows, 4 * used)


@torch.no_grad()
def test_the_backward_transformer_computes_each_query_once_and_all_shapes_together():
    model = nat_pair().backward_models["transformer"]
    source = sentences([4, 5], [6, 7], [4, 5, 6])
    slots = Slots(*torch.tensor([(0, 0, 2), (1, 0, 2), (2, 0, 2), (0, 1, 3)]).T)
    with mock.patch.object(model, "states", wraps=model.states) as network:
        for tokens in ([4, 5], [5, 4], [5, 6]):
            model.score(source, slots, torch.tensor([tokens] * 4), 2**28)
    assert [len(call.args[0]) for call in network.call_args_list] == [6, 3]


def test_a_thread_never_reads_states_that_another_is_overwriting():
    model, source = nat_pair().backward_models["transformer"], sentences([4, 5])
    slots = Slots(*torch.tensor([(0, 0, 2)]).T)

    @torch.no_grad()
    def score(token):
        return model.score(source, slots, torch.tensor([[token]]), 256)  # room for one entry

    expected, write, reads = score(4), StateCache._write, []

    def interrupted_write(cache, rows):
        write(cache, rows)
        if not reads:
            reads.append(pool.submit(score, 4))
            wait(reads, timeout=0.5)  # in vain, if the reader is kept out

    with ThreadPoolExecutor(1) as pool, mock.patch.object(StateCache, "_write", interrupted_write):
        assert not score(5).allclose(expected)
        assert reads[0].result().allclose(expected)
