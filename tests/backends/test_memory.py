"""The memory budget, by torch's own count of the bytes that tensors hold."""

from itertools import accumulate

import pytest
import torch

from fairseq_mmi_nat.tensors import joined

from toys import ar_pair, dag_pair, decode, decoder, nat_pair

BUDGET_MB = 8


def peak_megabytes(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))) / 2**20


def test_long_lines_in_a_large_batch_stay_within_the_budget():
    models = decoder(nat_pair(max_positions=256), ar_pair(max_positions=256))
    source = [[4, 5, 6, 7] * 40] * 24

    def peak(budget):
        flags = {"backward_model": "lexical", "candidates_per_length": 1, "memory_budget": budget}
        return peak_megabytes(lambda: decode(models, source, **flags))

    assert peak(BUDGET_MB) < BUDGET_MB < peak(1024) / 2


def test_a_batch_of_large_graphs_stays_within_the_budget():
    models, source = decoder(dag_pair(max_positions=256)), [[4, 5, 6, 7] * 20] * 24

    def peak(budget):
        return peak_megabytes(lambda: decode(models, source, memory_budget=budget))

    assert peak(BUDGET_MB) < BUDGET_MB < peak(1024) / 2


@pytest.mark.parametrize("size", [1, 3, 7])
def test_joined_pieces_are_the_whole(size):
    whole = torch.arange(14).view(7, 2)
    assert joined(iter(whole.split(size)), 7).equal(whole)
