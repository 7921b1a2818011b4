"""Decoding on the branches that a GPU takes, and in half precision."""

from argparse import Namespace
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode

import fairseq_mmi_nat
from fairseq_mmi_nat.backends.torch import ar_scores, backend
from fairseq_mmi_nat.run.systems import SYSTEMS
from fairseq_mmi_nat.tensors import default_budget

from pretend_gpu import DEVICE, pretend_gpu
from toys import ar_pair, dag_pair, decode, decoder, rescore

LINES = ["cat dog", "owl ant bee yak"]
CASES = [(name, {}) for name in SYSTEMS] + [
    ("nat-fast", {"backward_model": "counts"}),
    ("dag-mmi", {"backward_model": "lexical"}),
    ("ar-token-mmi", {"backward_model": "lexical"}),
]


class NoHalfSums(TorchFunctionMode):
    """Scores are sums of log-probabilities, and half precision keeps three digits of them."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func.__name__ in ("log_softmax", "logsumexp", "log", "log_", "sum", "numpy"):
            assert "float16" not in str(result.dtype), func
        return result


def scored(hub):
    found = [best for (best,) in hub.generate(LINES)] + hub.rerank(LINES[0], ["cup drum", "hat"])
    return [(reply.text, reply.score) for reply in found]


@pytest.mark.parametrize(("system", "flags"), CASES)
def test_half_precision_off_the_cpu_gives_the_cpus_replies(frozen_graph, system, flags):
    flags = flags | ({"beam": 2} if system.startswith("ar") else {"top_tokens": 3})
    hub = fairseq_mmi_nat.load(frozen_graph, system, cpu=True, **flags)
    expected = scored(hub)
    with pretend_gpu(), NoHalfSums():
        found = scored(hub.half().to(DEVICE))
    assert found == [(text, pytest.approx(score, rel=0.01, abs=0.02)) for text, score in expected]


@pytest.mark.parametrize(("gigabytes", "megabytes"), [(6, 1536), (80, 8192)])
def test_a_gpus_budget_follows_its_memory(gigabytes, megabytes):
    card = Namespace(total_memory=gigabytes * 2**30)
    with mock.patch("torch.cuda.get_device_properties", return_value=card):
        assert default_budget(torch.device("cuda")) == megabytes * 2**20
        assert default_budget(torch.device("cpu")) == 512 * 2**20


@pytest.mark.parametrize(("given", "used"), [(None, 3000), (512, 512)])
def test_the_devices_budget_serves_unless_a_flag_gives_one(given, used):
    models = decoder(dag_pair(), ar_pair())
    with (
        mock.patch.object(backend, "default_budget", return_value=3000 * 2**20),
        mock.patch.object(ar_scores, "token_log_probs", wraps=ar_scores.token_log_probs) as scorer,
    ):
        decode(models, [[4, 5]], memory_budget=given)
        rescore(models, [4, 5], [[6]], memory_budget=given)
    assert [call.args[-1] for call in scorer.call_args_list] == [used * 2**20] * 4
