"""The one place where ONNX Runtime sessions are made."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.vocabulary import Device


def open_session(
    path: Path,
    threads: int,
    weights: Mapping[str, np.ndarray] | None = None,
    *,
    device: Device = "cpu",
    graph: bytes | None = None,
    batch_size: int | None = None,
) -> onnxruntime.InferenceSession:
    """`graph` stands in for the file, and `weights` for files of external data that it names."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    # Between clips, a spinning thread would take the core from the other stages.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if weights:
        buffers = [values.view("u1") for values in weights.values()]
        options.add_external_initializers_from_files_in_memory(list(weights), buffers, list(map(len, buffers)))
    if graph:  # it has been rewritten for the device, and must not be quantised again
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    if batch_size:
        options.add_free_dimension_override_by_name("batch", batch_size)
    if device == "cpu":
        return _load(path, graph, options, "CPUExecutionProvider")
    from workers.models.gpu import cuda

    cuda.prepare_cuda()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = _load(path, graph, options, (cuda.PROVIDER, cuda.PROVIDER_OPTIONS))
    cuda.require_on_gpu(session, path.name)
    return session


def _load(
    path: Path, graph: bytes | None, options: onnxruntime.SessionOptions, provider: str | tuple[str, dict[str, str]]
) -> onnxruntime.InferenceSession:
    try:
        # With its fallback, ONNX Runtime would move to the CPU after a failure, at the start or at any later run.
        return onnxruntime.InferenceSession(graph or str(path), options, providers=[provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(f"{path} cannot be loaded: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def run_session(
    session: onnxruntime.InferenceSession, name: str, values: Samples, outputs: Sequence[str] | None = None
) -> list[Samples]:
    """For a graph with one input."""
    try:
        return list(session.run(outputs, {session.get_inputs()[0].name: values}))
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(f"{name} failed: {first_line(error)}") from error
