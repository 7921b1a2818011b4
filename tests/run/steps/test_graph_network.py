"""A graph's hand-written ONNX network against the module that it stands for."""

import numpy as np
import pytest
import torch

from fairseq_mmi_nat.backends.onnx.networks import open_network
from fairseq_mmi_nat.backends.onnx.shortlist import as_columns
from fairseq_mmi_nat.run.steps.packing.networks import Exporter

from toys import dag_pair, sentences

WORDS = 60
OUTPUTS = torch.arange(2, WORDS)
SHAPES = [
    {},
    {"relative_clip": 0, "encoder_layers": 3, "decoder_layers": 1},
    {"vertices_per_token": 0, "extra_vertices": 10, "relative_clip": 1},
    {"vertices_per_token": 1, "decoder_layers": 2, "vocab_attention_layers": "all"},
]
PRECISIONS = pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.4)])


def forward_model(**flags):
    model = dag_pair(WORDS, embed_dim=32, ffn_dim=64, **flags).forward_model.requires_grad_(False)
    for weight in model.parameters():  # or biases would be 0, and norms 1
        weight += 0.1 * torch.randn_like(weight)
    return model


def exported(model, int8, shortlist):
    networks = Exporter(model, OUTPUTS, int8, shortlist).forward_networks(model.cfg.max_positions)
    return open_network(networks["graph"], 1)


def expected(model, sources):
    states, links, _ = model.vertices(model.encode(sentences(*sources.tolist())))
    return links.numpy(), states @ model.embedding.weight[OUTPUTS].T


def run_listed(network, sources, lists):
    vocabulary, log_counts = as_columns(lists, len(OUTPUTS))
    return network.run(
        None, {"source": sources, "vocabulary": vocabulary, "log_counts": log_counts}
    )


@pytest.mark.parametrize("flags", SHAPES, ids=str)
@PRECISIONS
def test_it_gives_the_modules_scores_at_any_length(flags, int8, tolerance):
    network = exported(model := forward_model(**flags), int8, shortlist=False)
    for lines, length in ((1, 1), (3, 2), (2, 7), (1, model.cfg.max_positions)):
        sources = np.random.default_rng(length).integers(4, WORDS, (lines, length))
        links, logits = expected(model, sources)
        found = network.run(None, {"source": sources})
        np.testing.assert_allclose(found[0], links, atol=tolerance)
        np.testing.assert_allclose(found[1], logits.log_softmax(2), atol=tolerance)


@PRECISIONS
def test_the_tokens_that_a_shortlist_lacks_count_with_the_mean_logit(int8, tolerance):
    model, sources = forward_model(), np.array([[5, 9, 6], [7, 7, 30]])
    lists = [np.array([2, 3, 9, 40]), OUTPUTS.numpy()]
    found = run_listed(exported(model, int8, shortlist=True), sources, lists)[1]
    for log_probs, logits, listed in zip(found, expected(model, sources)[1], lists, strict=True):
        is_listed = torch.isin(OUTPUTS, torch.tensor(listed))
        logits = torch.where(is_listed, logits, logits.mean(1, keepdim=True))
        truth = logits.log_softmax(1)[:, is_listed]
        np.testing.assert_allclose(log_probs[:, : len(listed)], truth, atol=tolerance)


@pytest.mark.parametrize("flags", SHAPES, ids=str)
def test_in_int8_a_line_gets_the_same_scores_beside_any_others(flags):
    network, rng = exported(forward_model(**flags), True, shortlist=True), np.random.default_rng(0)
    for length in (1, 3, 9):
        sources = rng.integers(4, WORDS, (7, length))
        lists = [OUTPUTS.numpy()[: rng.integers(2, len(OUTPUTS))] for _ in sources]
        links, log_probs = run_listed(network, sources, lists)
        for row, listed in enumerate(lists):
            own = run_listed(network, sources[row : row + 1], [listed])
            np.testing.assert_array_equal(own[0][0], links[row])
            together = log_probs[row, :, : len(listed) + 1]
            np.testing.assert_allclose(own[1][0], together, atol=2e-6)
