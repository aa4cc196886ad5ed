"""Exports networks to ONNX, in int8 if asked."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn.functional import normalize

from earwitness.training.layers import WINDOW_SAMPLES
from earwitness_core.audio import Samples
from workers.investigate.tools import FRAMES_FILE
from workers.models.onnx_detector import NETWORK_FILE
from workers.models.scene import SCENE_FILE
from workers.models.spectrogram import BINS


class Ensemble(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, presence, embeddings = zip(*(member(clips) for member in self.members), strict=True)
        embedding = normalize(torch.cat([normalize(part) for part in embeddings], 1))
        return torch.stack(logits).mean(0), torch.stack(presence).mean(0).sigmoid(), embedding


def to_onnx(model: nn.Module, samples: int, outputs: list[str]) -> onnx.ModelProto:
    """The graph takes `clips`, a batch of waveforms of that many samples."""
    return _export(model, "clips", torch.randn(2, samples), 0, outputs)


def _export(model: nn.Module, name: str, example: Tensor, free_axis: int, outputs: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    model.to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (example,),
            input_names=[name],
            output_names=outputs,
            dynamic_shapes=({free_axis: torch.export.Dim("frames" if free_axis else "batch")},),
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    # The exporter's notes hold stack traces, with the paths of the machine that ran it.
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    return proto


def export_screening(members: Sequence[nn.Module], model_dir: Path, int8_examples: Samples | None) -> None:
    proto = to_onnx(Ensemble(members), WINDOW_SAMPLES, ["logits", "presence", "embedding"])
    _save(proto, model_dir / NETWORK_FILE, int8_examples)


def export_frames(network: nn.Module, model_dir: Path, int8_examples: Samples | None) -> None:
    _save(to_onnx(network, WINDOW_SAMPLES, ["logits"]), model_dir / FRAMES_FILE, int8_examples)


def export_scene(network: nn.Module, model_dir: Path) -> None:
    _save(_export(network, "power", torch.rand(1, 50, BINS), 1, ["mask", "content"]), model_dir / SCENE_FILE, None)


def _save(proto: onnx.ModelProto, path: Path, int8_examples: Samples | None) -> None:
    """With `int8_examples`, activations get fixed scales. Dynamic ones would tie a clip's score to its batch."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if int8_examples is None:
        onnx.save(proto, path)
        return
    logging.getLogger().setLevel(logging.ERROR)  # the quantiser advises a step that the exporter has done
    with TemporaryDirectory() as folder:
        onnx.save(proto, Path(folder) / NETWORK_FILE)
        quantization.quantize_static(
            Path(folder) / NETWORK_FILE,
            path,
            _Batches(int8_examples),
            nodes_to_quantize=_quantisable(proto.graph),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 8-bit weights overflow on processors without VNNI
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )


class _Batches:
    def __init__(self, clips: Samples) -> None:
        self._batches = ({"clips": clips[start : start + 16]} for start in range(0, len(clips), 16))

    def get_next(self) -> dict[str, Samples] | None:
        return next(self._batches, None)


def _quantisable(graph: onnx.GraphProto) -> list[str]:
    """The layers that cost most. The transforms, Whisper's stem and the small last layers lose accuracy in int8."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    names = []
    for node in graph.node:
        shape = shapes.get(node.input[1], []) if len(node.input) > 1 else []
        if (node.op_type == "Conv" and len(shape) == 4 and shape[2] > 1) or (
            node.op_type == "MatMul" and shape and min(shape) > 128
        ):
            names.append(node.name)
    return names
