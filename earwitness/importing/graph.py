"""Puts a model's ONNX graph into the new folder."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from earwitness.importing.labels import real_column
from earwitness.importing.source import Found, Source
from earwitness.parallel import usable_cores
from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE
from earwitness_core.audio import LONGEST_WINDOW_S, SAMPLE_RATE
from earwitness_core.errors import ModelError
from earwitness_core.settings import Signature
from earwitness_core.vocabulary import Label
from streamer.media.decode import read_mono
from workers.models.imported import GRAPH_FILE, WEIGHTS_FILE
from workers.models.onnx_session import first_line
from workers.models.outside_network import MASK_INPUT, OutsideNetwork

_DEFAULT_WINDOW_S = 4
_SHORTEST_WINDOW_S = 0.1
_MOST_DIFFERENCE = 0.02


class Graph(NamedTuple):
    signature: Signature
    """Its `output` and `positive` are still to be measured."""
    named_positive: Label | None
    """What the label names say that the last column stands for."""
    notes: list[str]


def write_graph(source: Source, found: Found, folder: Path) -> Graph:
    samples = round((source.window_s or _DEFAULT_WINDOW_S) * SAMPLE_RATE)
    return (_export if found.kind == "transformers" else _copy)(source, found, samples, folder / GRAPH_FILE)


def _export(source: Source, found: Found, samples: int, path: Path) -> Graph:
    if source.pre_emphasis or source.standardise is not None:
        raise ModelError(f"--pre-emphasis and --standardise are for ONNX files; {source.name} states its own")
    real, signature = real_column(found.config, source.real_label), Signature(input_samples=samples, positive="fake")
    from earwitness.importing.classifier import Classifier  # an ONNX file needs no PyTorch

    classifier = Classifier(found, source.name, real)
    windows = np.stack([np.resize(read_mono(sample), samples) for sample in (REAL_SAMPLE, SYNTHETIC_SAMPLE)])
    _save(classifier.export(samples), path)
    exported = OutsideNetwork(path, source.name, signature, usable_cores()).outputs(windows)
    if (difference := np.abs(exported - classifier.own_outputs(windows)).max()) > _MOST_DIFFERENCE:
        raise ModelError(f"the export of {source.name} is unfaithful: its logits are off by {difference:.2f}")
    return Graph(signature, _named_positive(found, real), [])


def _copy(source: Source, found: Found, samples: int, path: Path) -> Graph:
    proto, notes = _load(found.path), []
    fixed = _fixed_length(proto, source.name)
    if fixed and source.window_s and fixed != samples:
        raise ModelError(f"{source.name} takes {fixed / SAMPLE_RATE:g} s and nothing else; leave out --window")
    standardise = bool(found.preprocessor.get("do_normalize")) if source.standardise is None else source.standardise
    if not (found.preprocessor or source.pre_emphasis or source.standardise is not None):
        notes.append("It gets plain waveforms. If its authors ask for --pre-emphasis or --standardise, add that.")
    _save(proto, path)
    signature = Signature(
        input_samples=fixed or samples, pre_emphasis=source.pre_emphasis, standardise=standardise, positive="fake"
    )
    return Graph(signature, _named_positive(found, real_column(found.config, source.real_label)), notes)


def _named_positive(found: Found, real: int | None) -> Label | None:
    """The export puts the real label first, if there are more than two."""
    if real is None:
        return None
    return "real" if real == len(found.config["id2label"]) - 1 <= 1 else "fake"


def _load(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, load_external_data=False)
        for tensor in filter(onnx.external_data_helper.uses_external_data, proto.graph.initializer):
            _read_external(tensor, path)
        onnx.load_external_data_for_model(proto, str(path.parent))
    except Exception as error:  # the errors of ONNX and protobuf share no narrower base
        raise ModelError(f"{path} cannot be loaded: {first_line(error)}") from error
    return proto


def _read_external(tensor: onnx.TensorProto, graph: Path) -> None:
    """ONNX's own reader refuses links, and the hub's cache is made of them."""
    info = onnx.external_data_helper.ExternalDataInfo(tensor)
    if Path(info.location).name != info.location:
        raise ModelError(f"its weights must lie beside it, and not in {info.location}")
    with (graph.parent / info.location).open("rb") as file:
        file.seek(info.offset or 0)
        tensor.raw_data = file.read(info.length or -1)
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.DEFAULT


def _fixed_length(proto: onnx.ModelProto, name: str) -> int:
    """0 if the graph takes any length."""
    constants = {MASK_INPUT, *(tensor.name for tensor in proto.graph.initializer)}
    shapes = [
        [axis.dim_value for axis in one.type.tensor_type.shape.dim]
        for one in proto.graph.input
        if one.name not in constants
    ]
    if len(shapes) != 1 or any(size > 1 for size in shapes[0][1:-1]):
        raise ModelError(f"{name} must have one input, of waveforms in the shape (batch, samples), and not features")
    length: int = max(0, shapes[0][-1]) if shapes[0] else 0
    if length and not _SHORTEST_WINDOW_S <= length / SAMPLE_RATE <= LONGEST_WINDOW_S:
        raise ModelError(
            f"{name} takes {length} values, where a waveform of {_SHORTEST_WINDOW_S} to {LONGEST_WINDOW_S} s is needed"
        )
    return length


def _save(proto: onnx.ModelProto, path: Path) -> None:
    """The weights lie apart, since a graph's own file holds at most 2 GB."""
    onnx.save(proto, path, save_as_external_data=True, location=WEIGHTS_FILE)
    for weights in path.parent.glob(WEIGHTS_FILE):  # ONNX makes it private, and a service may run as another user
        shutil.copymode(path, weights)
