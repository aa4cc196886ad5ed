"""Rewrites an int8 graph for the GPU, where ONNX Runtime would unpack its weights to float32 at every run.

The layers that were quantised become float16, with the cheap steps between them. Their activations are still rounded
to int8's steps: the calibration was fitted with that rounding, and without it scores lean towards fake. The front end,
the normalisations and the heads stay float32, since a power spectrum spans more than float16 can hold.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

_FOLLOWERS = {"Add", "Gelu", "MatMul", "Mul", "QuantizeLinear", "Relu", "Reshape", "Softmax", "Transpose"}


def half_precision(path: Path) -> bytes:
    """A graph with no quantised layer stays float32."""
    model = onnx.load(path)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {
        node.output[0]: _unpacked(node, constants)
        for node in graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] in constants
    }
    rewriter = _Rewriter(constants | weights, set(weights))
    for node in graph.node:
        if node.output[0] not in weights:
            rewriter.add(node)
    for output in graph.output:
        rewriter.need_float(output.name)
    used = {name for node in rewriter.nodes for name in node.input}
    tensors = [numpy_helper.from_array(values, name) for name, values in rewriter.constants.items() if name in used]
    graph.CopyFrom(helper.make_graph(rewriter.nodes, graph.name, graph.input, graph.output, tensors))
    return bytes(model.SerializeToString())


def _unpacked(node: NodeProto, constants: dict[str, np.ndarray]) -> np.ndarray:
    stored, scale, zero = (constants[name].astype(np.float32) for name in node.input)
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
    shape = [-1 if place == axis else 1 for place in range(stored.ndim)]
    return np.asarray((stored - zero.reshape(shape)) * scale.reshape(shape))


class _Rewriter:
    """A float16 tensor is named after its float32 twin, and each is cast from the other when first needed."""

    def __init__(self, constants: dict[str, np.ndarray], weights: set[str]) -> None:
        self.constants, self.nodes, self._weights = constants, list[NodeProto](), weights
        self._made_half, self._cast = set[str](), set[str]()

    def add(self, node: NodeProto) -> None:
        floats = self._float_inputs(node)
        varying = floats - self.constants.keys()
        follows = node.op_type in _FOLLOWERS and varying and varying <= self._made_half
        if follows or node.op_type == "DequantizeLinear" or floats & self._weights:
            node.input[:] = [self._half(name) if name in floats else name for name in node.input]
            if node.op_type != "QuantizeLinear":
                self._made_half.add(node.output[0])
                node.output[0] += "/half"
        else:
            for name in node.input:
                self.need_float(name)
        self.nodes.append(node)

    def need_float(self, name: str) -> None:
        if name in self._made_half - self._cast:
            self._add_cast(name, f"{name}/half", name, TensorProto.FLOAT)

    def _half(self, name: str) -> str:
        if name in self.constants:
            self.constants[f"{name}/half"] = self.constants[name].astype(np.float16)
        elif name not in self._made_half | self._cast:
            self._add_cast(name, name, f"{name}/half", TensorProto.FLOAT16)
        return f"{name}/half"

    def _add_cast(self, name: str, source: str, target: str, kind: int) -> None:
        self._cast.add(name)
        self.nodes.append(helper.make_node("Cast", [source], [target], to=kind))

    @staticmethod
    def _float_inputs(node: NodeProto) -> set[str]:
        places = {"Reshape": slice(0, 1), "QuantizeLinear": slice(0, 2), "DequantizeLinear": slice(1, 2)}
        return set(node.input[places.get(node.op_type, slice(None))]) - {""}
