"""A graph's hand-written ONNX network against the module that it stands for."""

import numpy as np
import pytest
import torch

from fairseq_mmi_nat.backends.onnx.networks import open_network
from fairseq_mmi_nat.run.steps.packing.graph_network import GraphNetwork

from toys import dag_pair, sentences

WORDS = 60
OUTPUTS = torch.arange(2, WORDS)
SHAPES = [
    {},
    {"relative_clip": 0, "encoder_layers": 3, "decoder_layers": 1},
    {"vertices_per_token": 0, "extra_vertices": 10, "relative_clip": 1},
    {"vertices_per_token": 1, "decoder_layers": 2, "vocab_attention_layers": "all"},
]


def forward_model(**flags):
    model = dag_pair(WORDS, embed_dim=32, ffn_dim=64, **flags).forward_model.requires_grad_(False)
    for weight in model.parameters():  # or biases would be 0, and norms 1
        weight += 0.1 * torch.randn_like(weight)
    return model


def expected(model, source):
    states, links, _ = model.vertices(model.encode(sentences(source)))
    return links[0].numpy(), (states[0] @ model.embedding.weight[OUTPUTS].T)


@pytest.mark.parametrize("flags", SHAPES, ids=str)
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.3)])
def test_it_gives_the_modules_scores_at_any_length(flags, int8, tolerance):
    model = forward_model(**flags)
    network = open_network(GraphNetwork(model, OUTPUTS, int8, shortlist=False).written(), 1)
    for length in (1, 2, 7, model.cfg.max_positions):
        source = np.random.default_rng(length).integers(4, WORDS, length)
        links, logits = expected(model, source.tolist())
        found = network.run(None, {"source": source})
        np.testing.assert_allclose(found[0], links, atol=tolerance)
        np.testing.assert_allclose(found[1], logits.log_softmax(1), atol=tolerance)


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.3)])
@pytest.mark.parametrize("listed", [[2, 3, 9, 40], OUTPUTS.tolist()])
def test_the_tokens_that_a_shortlist_lacks_count_with_the_mean_logit(listed, int8, tolerance):
    model, source = forward_model(), [5, 9, 6]
    network = open_network(GraphNetwork(model, OUTPUTS, int8, shortlist=True).written(), 1)
    found = network.run(None, {"source": np.array(source), "vocabulary": np.array(listed)})[1]
    logits, is_listed = expected(model, source)[1], torch.isin(OUTPUTS, torch.tensor(listed))
    logits = torch.where(is_listed, logits, logits.mean(1, keepdim=True))
    np.testing.assert_allclose(found, logits.log_softmax(1)[:, is_listed], atol=tolerance)
