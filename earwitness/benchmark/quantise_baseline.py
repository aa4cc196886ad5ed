"""Writes the baseline's int8 graph from its float32 one, in the form that the bundled networks have.

ONNX Runtime's own quantiser needs the weights, and these graphs have none. Any scale costs the same to run.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from earwitness.benchmark import baseline

_LEAST_WEIGHTS = 500_000
"""The feature encoder's convolutions and the transformer's projections have more, and no other layer has."""
_ACTIVATION, _WEIGHT = ["activation_scale", "activation_zero"], ["weight_scale", "weight_zero"]
_SCALES = (np.float32(0.05), np.uint8(128), np.float32(0.0005), np.int8(0))


def quantised() -> onnx.ModelProto:
    model = onnx.load(baseline.GRAPHS["float32"], load_external_data=False)
    graph = model.graph
    large = {tensor.name: tensor for tensor in graph.initializer if math.prod(tensor.dims) >= _LEAST_WEIGHTS}
    nodes = []
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul") and node.input[1] in large:
            large[node.input[1]].data_type = onnx.TensorProto.INT8
            nodes += _in_int8(node)
        else:
            nodes.append(node)
    result = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    _pack_weights(result)
    result.initializer.extend(map(numpy_helper.from_array, map(np.asarray, _SCALES), [*_ACTIVATION, *_WEIGHT]))
    graph.CopyFrom(result)
    return model


def _in_int8(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """ONNX Runtime fuses these into one integer operator. A convolution fuses only if its output is rounded too."""
    audio, weights, output = node.input[0], node.input[1], node.output[0]
    node.input[:2] = [f"{output}_input", f"{output}_weights"]
    before = [
        *_rounded(audio, node.input[0]),
        helper.make_node("DequantizeLinear", [weights, *_WEIGHT], node.input[1:2]),
    ]
    if node.op_type == "MatMul":
        return [*before, node]
    node.output[0] = f"{output}_exact"
    return [*before, node, *_rounded(node.output[0], output)]


def _rounded(source: str, target: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("QuantizeLinear", [source, *_ACTIVATION], [f"{target}_int8"]),
        helper.make_node("DequantizeLinear", [f"{target}_int8", *_ACTIVATION], [target]),
    ]


def _pack_weights(graph: onnx.GraphProto) -> None:
    """Those of each type lie end to end in a block of their own."""
    ends = dict.fromkeys((baseline.WEIGHTS_NAME, baseline.INT8_WEIGHTS_NAME), 0)
    for tensor in graph.initializer:
        if tensor.external_data:
            is_int8 = tensor.data_type == onnx.TensorProto.INT8
            block = baseline.INT8_WEIGHTS_NAME if is_int8 else baseline.WEIGHTS_NAME
            length = math.prod(tensor.dims) * (1 if is_int8 else 4)
            place = {"location": block, "offset": ends[block], "length": length}
            for entry in tensor.external_data:
                entry.value = str(place[entry.key])
            ends[block] += length


if __name__ == "__main__":
    baseline.GRAPHS["int8"].write_bytes(quantised().SerializeToString())
