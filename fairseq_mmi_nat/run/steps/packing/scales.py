"""Fixing the scales by which an int8 network quantizes its states.

ONNX Runtime scales the states of a whole batch by their range, so a line's reply would depend on
its neighbours. Scaling each row by its own range takes as long as batches save. So each product
gets one scale for good, from the range that its input spans on sample sources. A state
beyond that range is clipped, which is rare enough to cost less than a wider range would.
"""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fairseq_mmi_nat.backends.onnx.networks import open_network
from fairseq_mmi_nat.run.steps.packing.nodes import RUNTIME, Value

Feed = dict[str, np.ndarray]
LEVELS = 255


def with_fixed_scales(network: bytes, samples: Iterable[Feed]) -> bytes:
    model = onnx.load_from_string(network)
    graph = model.graph
    products = [node for node in graph.node if node.op_type == "DynamicQuantizeMatMul"]
    if not products:
        return network
    ranges = _ranges(network, list(dict.fromkeys(node.input[0] for node in products)), samples)
    nodes = []
    for node in graph.node:
        if node.op_type == "DynamicQuantizeMatMul":
            node = _fixed_product(*node.input, result=node.output[0])
        nodes.append(node)
        if (states := node.output[0]) in ranges:
            graph.initializer.extend(_scale_and_zero(states, *ranges[states]))
            # Quantizing to a range from 0 up does a ReLU's work.
            given = nodes.pop().input[0] if node.op_type == "Relu" else states
            inputs = [given, f"{states}.scale", f"{states}.zero"]
            nodes.append(helper.make_node("QuantizeLinear", inputs, [f"{states}.codes"]))
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model.SerializeToString()


def _ranges(
    network: bytes, names: list[Value], samples: Iterable[Feed]
) -> dict[Value, tuple[float, float]]:
    """The least and the most of each named value, with 0 between them."""
    model = onnx.load_from_string(network)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = open_network(model.SerializeToString(), threads=1)
    extremes = np.array(
        [[(x.min(), x.max()) for x in session.run(names, feed)] for feed in samples]
    )
    least, most = extremes.min((0, 2), initial=0), extremes.max((0, 2), initial=0)
    return dict(zip(names, zip(least, most, strict=True), strict=True))


def _scale_and_zero(states: Value, least: float, most: float) -> list[onnx.TensorProto]:
    step = max(most - least, 1e-6) / LEVELS
    return [
        numpy_helper.from_array(np.array(step, np.float32), f"{states}.scale"),
        numpy_helper.from_array(np.array(round(-least / step), np.uint8), f"{states}.zero"),
    ]


def _fixed_product(
    states: Value, weight: Value, scales: Value, *zero_and_bias: Value, result: Value
) -> onnx.NodeProto:
    inputs = [
        f"{states}.codes",
        weight,
        f"{states}.scale",
        scales,
        f"{states}.zero",
        *zero_and_bias,
    ]
    return helper.make_node("MatMulIntegerToFloat", inputs, [result], domain=RUNTIME)
