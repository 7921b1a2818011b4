"""A graph model's pass over sources of one length, as an ONNX network with few nodes.

It computes what `DagForward` does. At these sizes a node costs more than its arithmetic, and a
trace of that module has hundreds for masks and shapes that sources without padding do not need.

States are [T, B, D], since ONNX Runtime's products can then read each head where it stands.
Axes: B lines, S source tokens, G vertices, W listed tokens, H heads of width d, O offsets.
"""

import math
from functools import cache, cached_property

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from fairseq_mmi_nat.models import layers
from fairseq_mmi_nat.models.dag_forward import LONGEST_JUMP, DagForward
from fairseq_mmi_nat.models.reader import PretrainedReader
from fairseq_mmi_nat.run.steps.packing.nodes import Nodes, Value, quantized_rows

SWAPPED = {"perm": [1, 0, 2]}


class GraphNetwork:
    """Writes the network of a model that is on the CPU, in single precision, without gradients."""

    def __init__(self, model: DagForward, outputs: Tensor, int8: bool, shortlist: bool) -> None:
        """With a `shortlist`, the output layer's tokens are an input and not all of `outputs`."""
        self.model, self.cfg, self.op = model, model.cfg, Nodes(int8)
        self.has_shortlist = shortlist
        self.output_weight = model.embedding.weight[outputs]
        self.head_width = self.cfg.embed_dim // self.cfg.attention_heads
        self._order, self._jumps = cache(self._find_order), cache(self._find_jumps)
        self._offsets = cache(self._find_offsets)

    @cached_property
    def table(self) -> list[Value]:
        """The embeddings, and in int8 their scales. A last row stands for all unlisted tokens."""
        table = torch.cat([self.model.embedding.weight, self.output_weight.mean(0, keepdim=True)])
        return list(map(self.op.constant, quantized_rows(table) if self.op.int8 else [table]))

    def written(self, encoder_width: int | None = None) -> bytes:
        """From sources [B, S], to log-probabilities of links [B, G, G] and of tokens [B, G, W].

        With an `encoder_width`, one source is given as a pretrained encoder's states and ages.
        """
        op, model, cfg = self.op, self.model, self.cfg
        if model.reader and encoder_width:
            states = self._read(model.reader, encoder_width)
        else:
            states = self._embedded()
        length, lines, _ = op.several(3, "Split", op("Shape", states))
        for layer in model.encoder:
            states = self._transformed(layer, self._attended(layer, states, length, lines))
        encoded = op.norm(states, model.encoder_norm)

        size = op("Add", op("Mul", length, [cfg.vertices_per_token]), [cfg.extra_vertices])
        states = op("Slice", model.decoder_positions[:, None], [0], size)
        if cfg.vertices_per_token:
            states = op("Add", op("Gather", encoded, self._copied(length, size)), states)
        else:
            states = op("Expand", states, op("Concat", lines, [1], axis=0))
        for number, layer in enumerate(model.decoder, 1):
            states = self._with_source(layer, self._attended(layer, states, size, lines), encoded)
            states = self._transformed(layer, states)
            if attention := getattr(model.vocabulary_attention, str(number), None):
                states = self._with_tokens(attention, states)
        states = op("Transpose", op.norm(states, model.decoder_norm), **SWAPPED)
        return op.finished(self._links(states, size), self._log_probs(states))

    def _embedded(self) -> Value:
        op = self.op
        source = op("Transpose", op.input("source", np.int64, None, None))
        rows, factor = op("Gather", self.table[0], source), math.sqrt(self.cfg.embed_dim)
        if op.int8:
            scales = op("Gather", op("Mul", op("Unsqueeze", self.table[1], [1]), factor), source)
            rows = op("Mul", op("Cast", rows, to=TensorProto.FLOAT), scales)
        else:
            rows = op("Mul", rows, factor)
        places = op("Slice", self.model.encoder_positions[:, None], [0], op("Shape", source, end=1))
        return op("Add", rows, places)

    def _read(self, reader: PretrainedReader, width: int) -> Value:
        op = self.op
        states, ages = op.input("states", np.float32, None, width), op.input("ages", np.int64, None)
        newest = op("Compress", states, op("Equal", ages, 0), axis=0)
        norm, first, _, second = reader.summary
        summary = op.dense(op.norm(op("ReduceMean", newest, axes=[0]), norm), first)
        summary = op.dense(op("Gelu", summary), second)
        projected = op.dense(op.norm(states, reader.projection[0]), reader.projection[1])
        return op("Unsqueeze", op("Sum", projected, op("Gather", reader.ages, ages), summary), [1])

    def _find_order(self, length: Value) -> Value:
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

    def _find_offsets(self, length: Value, lines: Value) -> tuple[Value, Value]:
        """The clipped offsets, as indexes [BH, T, T] and as one-hot vectors [T, T, O]."""
        op, clip = self.op, self.cfg.relative_clip
        offsets = op("Add", op("Clip", self._jumps(length), -clip, clip), clip)
        shape = op("Concat", op("Mul", lines, self.cfg.attention_heads), [1, 1], axis=0)
        return op("Expand", offsets, shape), op("Gather", np.eye(2 * clip + 1), offsets)

    def _by_head(self, states: Value, layer: nn.Linear, parts: int) -> list[Value]:
        """Each of the `parts` of a projection, such as its keys and values, as [T, BH, d]."""
        op, rows = self.op, torch.arange(layer.out_features)
        rows = rows.view(parts, -1, self.head_width).transpose(0, 1).flatten()
        packed = op.product(states, layer.weight[rows], layer.bias[rows])
        packed = op("Reshape", packed, [0, -1, parts * self.head_width])
        return op.several(parts, "Split", packed, axis=2) if parts > 1 else [packed]

    def _logits(self, queries: Value, keys: Value) -> Value:
        """[BH, T, S]."""
        layout = {"transBatchA": 1, "transBatchB": 1, "transB": 1}
        return self.op("FusedMatMul", queries, keys, alpha=self.head_width**-0.5, **layout)

    def _mixed(self, weights: Value, values: Value) -> Value:
        """[T, BH, d]."""
        return self.op(
            "Transpose", self.op("FusedMatMul", weights, values, transBatchB=1), **SWAPPED
        )

    def _merged(self, states: Value, mixed: Value, output: nn.Linear) -> Value:
        op = self.op
        return op(
            "Add", states, op.dense(op("Reshape", mixed, [0, -1, output.in_features]), output)
        )

    def _attended(
        self, layer: layers.EncoderLayer, states: Value, length: Value, lines: Value
    ) -> Value:
        op, attention = self.op, layer.attention
        normed = op.norm(states, layer.attention_norm)
        queries, keys, values = self._by_head(normed, attention.inputs, 3)
        logits = self._logits(queries, keys)
        if attention.clip:
            indexes, one_hot = self._offsets(length, lines)
            by_offset = op("MatMul", queries, attention.offset_keys.T * self.head_width**-0.5)
            by_place = op("GatherElements", op("Transpose", by_offset, **SWAPPED), indexes, axis=2)
            weights = op("Softmax", op("Add", logits, by_place))
            offset_weights = op("FusedMatMul", weights, one_hot, transBatchA=1)
            added = op("MatMul", offset_weights, attention.offset_values)
        else:  # the one offset changes no weight, and adds the same to every value
            weights, added = op("Softmax", logits), op.constant(attention.offset_values)
        return self._merged(
            states, op("Add", self._mixed(weights, values), added), attention.output
        )

    def _with_source(self, layer: layers.DecoderLayer, states: Value, encoded: Value) -> Value:
        op, attention = self.op, layer.source_attention
        (queries,) = self._by_head(op.norm(states, layer.source_norm), attention.queries, 1)
        keys, values = self._by_head(encoded, attention.memory, 2)
        weights = op("Softmax", self._logits(queries, keys))
        return self._merged(states, self._mixed(weights, values), attention.output)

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
        op, model = self.op, self.model
        of_states, of_places = model.link_ends.weight.chunk(2, 1)
        fixed = op("MatMul", model.decoder_positions, of_places.T)
        ends = op.product(states, of_states, model.link_ends.bias)
        ends = op("Add", ends, op("Slice", fixed, [0], size))
        queries, keys = op.several(2, "Split", ends, axis=2)
        logits = op("FusedMatMul", queries, keys, alpha=self.cfg.embed_dim**-0.5, transB=1)
        jumps = op("Clip", self._jumps(size), 0, LONGEST_JUMP)
        # Finite at first: the last vertex has no link, and its row must not become NaN.
        biases = op("Gather", torch.cat([torch.tensor([-1e30]), model.jump_bias[1:]]), jumps)
        links = op("LogSoftmax", op("Add", logits, biases))
        return op("Where", op("Greater", jumps, 0), links, -math.inf)

    def _log_probs(self, states: Value) -> Value:
        """Each column counts as often as `log_counts` says. See `shortlist.as_columns`."""
        op = self.op
        if not self.has_shortlist:
            return op("LogSoftmax", op.product(states, self.output_weight))
        listed = op.input("vocabulary", np.int64, None, None)
        rows = op("Gather", self.table[0], listed)
        if op.int8:
            scales = op("Unsqueeze", op("Gather", self.table[1], listed), [1])
            columns = op("Transpose", rows, perm=[0, 2, 1])
            logits = op("DynamicQuantizeMatMul", states, columns, scales)
        else:
            logits = op("FusedMatMul", states, rows, transB=1)
        return op(
            "LogSoftmax", op("Add", logits, op.input("log_counts", np.float32, None, 1, None))
        )
