"""The one place where ONNX Runtime sessions are made."""

from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError


def open_session(
    path: Path, threads: int, weights: Mapping[str, Samples] | None = None
) -> onnxruntime.InferenceSession:
    """`weights` stands in for files of external data that the graph names."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    # Between clips, a spinning thread would take the core from the other stages.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if weights:
        buffers = [values.view("u1") for values in weights.values()]
        options.add_external_initializers_from_files_in_memory(list(weights), buffers, list(map(len, buffers)))
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(f"{path} cannot be loaded: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def run_session(session: onnxruntime.InferenceSession, name: str, values: Samples) -> list[Samples]:
    """For a graph with one input."""
    try:
        return list(session.run(None, {session.get_inputs()[0].name: values}))
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(f"{name} failed: {first_line(error)}") from error
