"""A graph model's pass over one source, as an ONNX network with as few nodes as it needs.

It computes what `DagForward` does. At these sizes a node costs more than its arithmetic, and a
trace of that module has hundreds for masks and shapes that one source does not need.

States are [1, T, D]. Axes: S source tokens, G vertices, W listed tokens, H heads, O offsets.
"""

import math
from functools import cache, cached_property

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from fairseq_mmi_nat.models import layers
from fairseq_mmi_nat.models.dag_forward import LONGEST_JUMP, DagForward
from fairseq_mmi_nat.models.reader import PretrainedReader
from fairseq_mmi_nat.run.steps.packing.nodes import Nodes, Value, quantized_rows


class GraphNetwork:
    """Writes the network of a model that is on the CPU, in single precision, without gradients."""

    def __init__(self, model: DagForward, outputs: Tensor, int8: bool, shortlist: bool) -> None:
        """With a `shortlist`, the output layer's tokens are an input and not all of `outputs`."""
        self.model, self.cfg, self.op = model, model.cfg, Nodes(int8)
        self.has_shortlist = shortlist
        self.output_weight = model.embedding.weight[outputs]
        self._jumps, self._offsets = cache(self._find_jumps), cache(self._find_offsets)

    @cached_property
    def table(self) -> list[Value]:
        """The embeddings, and in int8 their scales. A last row stands for all unlisted tokens."""
        table = torch.cat([self.model.embedding.weight, self.output_weight.mean(0, keepdim=True)])
        return list(map(self.op.constant, quantized_rows(table) if self.op.int8 else [table]))

    def written(self, encoder_width: int | None = None) -> bytes:
        """From the source, to log-probabilities of links [G, G] and of tokens [G, W].

        With an `encoder_width`, the source is given as a pretrained encoder's states and ages.
        """
        op, model = self.op, self.model
        if model.reader and encoder_width:
            states, length = self._read(model.reader, encoder_width)
        else:
            states, length = self._embedded()
        for layer in model.encoder:
            states = self._transformed(layer, self._attended(layer, states, length))
        encoded = op.norm(states, model.encoder_norm)

        size = op(
            "Add", op("Mul", length, [self.cfg.vertices_per_token]), [self.cfg.extra_vertices]
        )
        states = op("Slice", model.decoder_positions[None], [0], size, [1])
        if self.cfg.vertices_per_token:
            states = op("Add", op("Gather", encoded, self._copied(length, size), axis=1), states)
        for number, layer in enumerate(model.decoder, 1):
            states = self._with_source(layer, self._attended(layer, states, size), encoded)
            states = self._transformed(layer, states)
            if attention := getattr(model.vocabulary_attention, str(number), None):
                states = self._with_tokens(attention, states)
        states = op("Squeeze", op.norm(states, model.decoder_norm), [0])
        return op.finished(self._links(states, size), self._log_probs(states))

    def _embedded(self) -> tuple[Value, Value]:
        op = self.op
        source = op.input("source", np.int64)
        rows, factor = op("Gather", self.table[0], source), math.sqrt(self.cfg.embed_dim)
        if op.int8:
            scales = op("Gather", op("Mul", op("Unsqueeze", self.table[1], [1]), factor), source)
            rows = op("Mul", op("Cast", rows, to=TensorProto.FLOAT), scales)
        else:
            rows = op("Mul", rows, factor)
        length = op("Shape", source)
        places = op("Slice", self.model.encoder_positions[None], [0], length, [1])
        return op("Add", rows, places), length

    def _read(self, reader: PretrainedReader, width: int) -> tuple[Value, Value]:
        op = self.op
        states, ages = op.input("states", np.float32, width), op.input("ages", np.int64)
        newest = op("Compress", states, op("Equal", ages, 0), axis=0)
        norm, first, _, second = reader.summary
        summary = op.dense(op.norm(op("ReduceMean", newest, axes=[0]), norm), first)
        summary = op.dense(op("Gelu", summary), second)
        projected = op.dense(op.norm(states, reader.projection[0]), reader.projection[1])
        read = op("Sum", projected, op("Gather", reader.ages, ages), summary)
        return op("Unsqueeze", read, [0]), op("Shape", ages)

    def _order(self, length: Value) -> Value:
        """[T] 0, 1, 2, ..."""
        longest = max(len(self.model.encoder_positions), len(self.model.decoder_positions))
        return self.op("Slice", np.arange(longest), [0], length)

    def _copied(self, length: Value, size: Value) -> Value:
        """[G] as `copy_index`, since there are at least as many vertices as tokens."""
        op = self.op
        halves = op("Mul", op("Add", self._order(size), 1), op("Add", length, length))
        rounded = op("Div", op("Add", halves, size), op("Add", size, size))
        return op("Sub", op("Max", rounded, 1), 1)

    def _find_jumps(self, length: Value) -> Value:
        """[T, T] how far the column lies after the row."""
        order = self._order(length)
        return self.op("Sub", order, self.op("Unsqueeze", order, [1]))

    def _find_offsets(self, length: Value) -> tuple[Value, Value]:
        """The clipped offsets, as indexes [1, H, T, T] and as one-hot vectors [T, T, O]."""
        op, clip = self.op, self.cfg.relative_clip
        offsets = op("Add", op("Clip", self._jumps(length), -clip, clip), clip)
        by_head = op("Expand", offsets, [1, self.cfg.attention_heads, 1, 1])
        return by_head, op("Gather", np.eye(2 * clip + 1), offsets)

    def _attended(self, layer: layers.EncoderLayer, states: Value, length: Value) -> Value:
        op, attention = self.op, layer.attention
        packed = op.dense(op.norm(states, layer.attention_norm), attention.inputs)
        output = attention.output
        if attention.clip:
            mixed = op.dense(self._relative_attention(attention, packed, length), output)
        else:  # the one offset changes no weight, and adds the same to every value
            parts = op.several(3, "Split", packed, axis=2)
            bias = output(attention.offset_values[0].repeat(attention.heads))
            mixed = op("MultiHeadAttention", *parts, num_heads=attention.heads)
            mixed = op.product(mixed, output.weight, bias)
        return op("Add", states, mixed)

    def _relative_attention(
        self, attention: layers.RelativeSelfAttention, packed: Value, length: Value
    ) -> Value:
        op, width, heads = self.op, self.cfg.embed_dim, attention.heads
        indexes, one_hot = self._offsets(length)
        by_head = op("Reshape", packed, [-1, 3, heads, width // heads])
        queries, keys, values = op.several(3, "Split", op("Transpose", by_head, perm=[1, 2, 0, 3]))
        queries = op("Mul", queries, (width // heads) ** -0.5)
        logits = op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2]))
        by_offset = op("MatMul", queries, attention.offset_keys.T)
        weights = op("Softmax", op("Add", logits, op("GatherElements", by_offset, indexes, axis=3)))
        mixed = op("Transpose", op("MatMul", weights, values), perm=[0, 2, 1, 3])
        offset_weights = op("MatMul", op("Transpose", weights, perm=[0, 2, 1, 3]), one_hot)
        mixed = op("Add", mixed, op("MatMul", offset_weights, attention.offset_values))
        return op("Reshape", mixed, [1, -1, width])

    def _with_source(self, layer: layers.DecoderLayer, states: Value, encoded: Value) -> Value:
        op, attention = self.op, layer.source_attention
        queries = op.dense(op.norm(states, layer.source_norm), attention.queries)
        keys, values = op.several(2, "Split", op.dense(encoded, attention.memory), axis=2)
        mixed = op("MultiHeadAttention", queries, keys, values, num_heads=attention.heads)
        return op("Add", states, op.dense(mixed, attention.output))

    def _transformed(self, layer: layers.EncoderLayer, states: Value) -> Value:
        op, (norm, first, _, second) = self.op, layer.feed_forward
        inner = op("Relu", op.dense(op.norm(states, norm), first))
        return op("Add", states, op.dense(inner, second))

    def _with_tokens(self, attention: layers.VocabularyAttention, states: Value) -> Value:
        op, table = self.op, self.model.embedding.weight
        probs = op("Softmax", op.product(op.norm(states, attention.norm), table))
        expected = op.product(probs, table.T * math.sqrt(self.cfg.embed_dim))
        return op.dense(op("Concat", states, expected, axis=2), attention.merge)

    def _links(self, states: Value, size: Value) -> Value:
        """The half of the projection that reads the places is constant, and is done on loading."""
        op, model, width = self.op, self.model, self.cfg.embed_dim
        scales = torch.tensor([width**-0.5, 1]).repeat_interleave(width)
        of_states, of_places = (model.link_ends.weight * scales[:, None]).chunk(2, 1)
        fixed = op("MatMul", model.decoder_positions, of_places.T)
        ends = op.product(states, of_states, model.link_ends.bias * scales)
        ends = op("Add", ends, op("Slice", fixed, [0], size))
        queries, keys = op.several(2, "Split", ends, axis=1)
        jumps = op("Clip", self._jumps(size), 0, LONGEST_JUMP)
        # Finite at first: the last vertex has no link, and its row must not become NaN.
        biases = op("Gather", torch.cat([torch.tensor([-1e30]), model.jump_bias[1:]]), jumps)
        links = op("LogSoftmax", op("Gemm", queries, keys, biases, transB=1))
        return op("Where", op("Greater", jumps, 0), links, -math.inf)

    def _log_probs(self, states: Value) -> Value:
        op = self.op
        if not self.has_shortlist:
            return op("LogSoftmax", op.product(states, self.output_weight))
        listed = op.input("vocabulary", np.int64)
        tokens, count = op("Concat", listed, [-1], axis=0), op("Shape", listed)
        # The unlisted tokens keep their share of the probability, as if all had the mean logit.
        others = op("Cast", op("Sub", len(self.output_weight), count), to=TensorProto.FLOAT)
        share = op("Log", op("Max", others, 1e-30))
        bias = op("Concat", op("ConstantOfShape", count), share, axis=0)
        rows, *scales = (op("Gather", part, tokens) for part in self.table)
        if op.int8:
            logits = op("DynamicQuantizeMatMul", states, op("Transpose", rows), *scales, "", bias)
        else:
            logits = op("Gemm", states, rows, bias, transB=1)
        return op("Slice", op("LogSoftmax", logits), [0], [-1], [1])
