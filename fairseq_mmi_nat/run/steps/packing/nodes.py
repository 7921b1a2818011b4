"""Writing an ONNX network node by node, with ONNX Runtime's fused operators."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

OPSET, IR_VERSION = 17, 8
RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
FUSED = ("DynamicQuantizeMatMul", "FusedMatMul", "Gelu")
SMALLEST_QUANTIZED = 1024  # weights
LARGEST_CODE = 63  # weights have 7 bits: with 8, CPUs without VNNI overflow

Value = str
"""The name of an input, a constant or a node's result."""


def quantized_rows(weight: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The int8 codes [N, D] of a matrix, and each row's scale [N]."""
    scales = weight.abs().amax(1).clamp_min(1e-12) / LARGEST_CODE
    return (weight / scales[:, None]).round().numpy().astype(np.int8), scales.numpy()


class Nodes:
    """A network in the making."""

    def __init__(self, int8: bool) -> None:
        self.int8 = int8
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, kind: type, *shape: int | None) -> Value:
        """An axis that is None may have any length."""
        code = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        self._inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` results. An input that is no `Value` becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{operator}{len(self._nodes)}.{n}" for n in range(count)]
        domain = RUNTIME if operator in FUSED else None
        self._nodes.append(helper.make_node(operator, names, results, domain=domain, **attributes))
        return results

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.several(1, operator, *inputs, **attributes)[0]

    def product(self, rows: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
        """As torch's `linear`.

        In int8 the `rows` are scaled by their range, unless `scales.py` later fixes that scale.
        """
        if self.int8 and weight.numel() >= SMALLEST_QUANTIZED:
            codes, scales = quantized_rows(weight)
            added = () if bias is None else ("", bias)
            return self("DynamicQuantizeMatMul", rows, codes.T, scales, *added)
        result = self("MatMul", rows, weight.T)
        return result if bias is None else self("Add", result, bias)

    def dense(self, rows: Value, layer: Any) -> Value:
        """As the `nn.Linear` does."""
        return self.product(rows, layer.weight, layer.bias)

    def norm(self, rows: Value, layer: Any) -> Value:
        """As the `nn.LayerNorm` does."""
        return self("LayerNormalization", rows, layer.weight, layer.bias, epsilon=layer.eps)

    def finished(self, *outputs: Value) -> bytes:
        results = [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None) for x in outputs]
        graph = helper.make_graph(self._nodes, "network", self._inputs, results, self._constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString()
