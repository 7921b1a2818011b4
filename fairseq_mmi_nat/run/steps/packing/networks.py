"""The trained modules as ONNX networks, each for one sentence without padding.

A graph's is written by `GraphNetwork`. All others are traced.
"""

import copy
import io
import logging
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from torch.nn.functional import linear

from fairseq_mmi_nat.backends.onnx.shortlist import as_columns
from fairseq_mmi_nat.common.symbols import PAD, UNK
from fairseq_mmi_nat.models.contrastive import ContrastiveModel
from fairseq_mmi_nat.models.dag_forward import DagForward
from fairseq_mmi_nat.models.lexical import LexicalModel
from fairseq_mmi_nat.models.nat import NatForward, NatTransformer
from fairseq_mmi_nat.models.pretrained import PretrainedEncoder
from fairseq_mmi_nat.run.steps.packing.graph_network import GraphNetwork
from fairseq_mmi_nat.run.steps.packing.nodes import OPSET, SMALLEST_QUANTIZED
from fairseq_mmi_nat.run.steps.packing.scales import Feed, with_fixed_scales
from fairseq_mmi_nat.tensors import Sentences
from fairseq_mmi_nat.text.history import AGES

Inputs = dict[str, Tensor]
SAMPLE_LINES, SAMPLE_LENGTHS = 16, (1, 2, 3, 5, 8, 12, 16, 24, 32, 48)


class ByteTable(nn.Module):
    """An embedding in int8, with a scale for each row."""

    codes: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight  # for products with the whole table, which are quantized later
        self.register_buffer("scales", weight.abs().amax(1).clamp_min(1e-12) / 127)
        self.register_buffer("codes", (weight / self.scales[:, None]).round().to(torch.int8))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.codes[tokens].float() * self.scales[tokens][..., None]


class Exporter:
    """Turns a forward model into ONNX networks, quantized or not."""

    def __init__(self, model: NatTransformer, outputs: Tensor, int8: bool, shortlist: bool) -> None:
        """With a `shortlist`, the output layer's tokens are an input and not all of `outputs`."""
        reader = getattr(model, "reader", None)
        self.encoder: PretrainedEncoder | None = reader.encoder if reader else None
        self.model = _copied(model, without=[reader.encoder, reader.vocabulary] if reader else [])
        self.int8, self.outputs = int8, outputs
        weight = self.model.embedding.weight.detach()
        self.output_weight = weight[outputs]
        if int8:
            self.model.embedding = ByteTable(weight)
        self.source = {"source": torch.full((3,), UNK)}
        self.vocabulary = {"vocabulary": outputs[:2]} if shortlist else {}

    def forward_networks(self, longest: int) -> dict[str, bytes]:
        model = self.model
        if isinstance(model, DagForward):
            writer = GraphNetwork(model, self.outputs, self.int8, bool(self.vocabulary))
            if not self.encoder:
                graph = writer.written()
                return {"graph": with_fixed_scales(graph, self._samples(longest))}
            graph = writer.written(self.encoder.width)
            return {"pretrained": self._pretrained_network(self.encoder), "graph": graph}
        assert isinstance(model, NatForward)

        def encoder(source: Tensor) -> tuple[Tensor, Tensor]:
            encoded = model.encode(Sentences(source[None], _length(source)))
            return encoded.states[0], model.length_log_probs(encoded, longest)

        inputs = {"states": encoder(**self.source)[0], "revealed": torch.full((2,), PAD)}
        return {
            "encoder": self._export(encoder, self.source),
            "decoder": self._export(self._decoder, inputs | self.vocabulary),
        }

    def _samples(self, longest: int) -> Iterator[Feed]:
        """Sources of random tokens, whose states span about the ranges of those of real text."""
        random, size = np.random.default_rng(0), len(self.model.embedding.weight)
        for length in SAMPLE_LENGTHS:
            feed = {"source": random.integers(UNK, size, (SAMPLE_LINES, min(length, longest)))}
            if self.vocabulary:
                listed = as_columns([np.array([UNK])] * SAMPLE_LINES, len(self.outputs))
                feed["vocabulary"], feed["log_counts"] = listed
            yield feed

    def lexical_network(self, model: LexicalModel) -> bytes:
        tables = model.tables()
        keys, queries, sums = (
            x.cpu() for x in (tables.keys, tables.queries, tables.log_normalisers)
        )
        look_up = ByteTable(keys) if self.int8 else keys.__getitem__

        def ratios(source: Tensor) -> tuple[Tensor]:
            return ((linear(look_up(source), queries) - sums).clamp(-60, 60).exp().T,)

        return self._export(ratios, self.source)

    def contrastive_networks(self, model: ContrastiveModel) -> dict[str, bytes]:
        heads = _copied(model.heads)
        (width,) = heads.norm.normalized_shape
        turn, reply = {"means": torch.randn(1, AGES, width)}, {"means": torch.randn(1, width)}
        networks = {
            "turn": self._export(lambda means: (heads.turn_vectors(means),), turn, heads),
            "reply": self._export(lambda means: (heads.reply_vectors(means),), reply, heads),
        }
        if not model.reader:
            weight = model.bag.weight.detach().cpu().float()
            look_up = ByteTable(weight) if self.int8 else weight.__getitem__
            tokens = {"tokens": self.source["source"]}
            networks["bag"] = self._export(lambda tokens: (look_up(tokens),), tokens, heads)
        return networks

    def _pretrained_network(self, encoder: PretrainedEncoder) -> bytes:
        network = encoder.plain_network()
        if self.int8:
            table = network.get_input_embeddings()
            table.forward = ByteTable(table.weight.detach()).forward

        def states(tokens: Tensor) -> tuple[Tensor]:
            return (network(input_ids=tokens[None])[0][0],)

        example = torch.tensor(encoder.tokenizer.encode("How are you?").ids)
        return self._export(states, {"tokens": example}, network)

    def _decoder(
        self, states: Tensor, revealed: Tensor, vocabulary: Tensor | None = None
    ) -> tuple[Tensor]:
        encoded = self.model.remembered(states[None], _length(states))
        decoded = self.model.decode(encoded, _length(revealed), revealed[None])
        return (self._log_probs(decoded[0], vocabulary),)

    def _log_probs(self, states: Tensor, vocabulary: Tensor | None) -> Tensor:
        table = self.model.embedding
        if vocabulary is None:
            return linear(states, self.output_weight).log_softmax(-1)
        if self.int8:
            logits = linear(states, table.codes[vocabulary].float()) * table.scales[vocabulary]
        else:
            logits = linear(states, table(vocabulary))
        # The unlisted tokens keep their share of the probability, as if all had the mean logit.
        unlisted = (len(self.output_weight) - _length(vocabulary)).float().clamp_min(1e-30)
        rest = linear(states, self.output_weight.mean(0, keepdim=True)) + unlisted.log()
        return torch.cat([logits, rest], 1).log_softmax(-1)[:, :-1]

    def _export(
        self,
        function: Callable[..., tuple[Tensor, ...]],
        inputs: Inputs,
        owner: nn.Module | None = None,
    ) -> bytes:
        """The first axis of each input may have any length. `owner` holds the weights."""
        module: Any = nn.Module()
        module.model, module.forward = owner or self.model, function
        stream: Any = io.BytesIO()
        with _quietly(), torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                stream,
                dynamo=False,
                opset_version=OPSET,
                input_names=list(inputs),
                dynamic_axes={name: {0: f"{name}_length"} for name in inputs},
            )
            return _quantized(stream.getvalue()) if self.int8 else stream.getvalue()


def _copied(module: nn.Module, without: Sequence[object] = ()) -> Any:
    """A copy to export, which has None in place of the parts that it can do `without`."""
    copied = copy.deepcopy(module, {id(part): None for part in without})
    return copied.cpu().float().eval().requires_grad_(False)


def _length(rows: Tensor) -> Tensor:
    """[1], in a way that the trace follows."""
    return torch.zeros(1, dtype=torch.long) + rows.size(0)


def _quantized(network: bytes) -> bytes:
    model = onnx.load_from_string(network)
    large = {x.name for x in model.graph.initializer if math.prod(x.dims) >= SMALLEST_QUANTIZED}
    exact = [node.name for node in model.graph.node if large.isdisjoint(node.input)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=exact,
            per_channel=True,
            reduce_range=True,  # see `nodes.LARGEST_CODE`
        )
        return path.read_bytes()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantizer give advice that is not for our users."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
