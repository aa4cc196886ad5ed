"""The papers' expert, XLS-R 300M with AASIST, with random weights: it judges nothing, but costs the same to run."""

from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime

from workers.models.onnx_session import open_session

Precision = Literal["float32", "int8"]
GRAPHS: dict[Precision, Path] = {
    "float32": Path(__file__).with_name("xlsr-aasist-graph.onnx"),
    "int8": Path(__file__).with_name("xlsr-aasist-int8-graph.onnx"),
}
WEIGHTS_NAME, INT8_WEIGHTS_NAME = "weights", "int8_weights"
WINDOW_SAMPLES = 64_600
_AT_LEAST_ALL_WEIGHTS, _AT_LEAST_THE_UNQUANTISED = 320_000_000, 12_000_000


def title(precision: Precision) -> str:
    return "XLS-R 300M" if precision == "float32" else f"XLS-R 300M in {precision}"


def open_baseline(precision: Precision, threads: int) -> onnxruntime.InferenceSession:
    # A short random block, repeated: drawing them all would take longer than the benchmark.
    block = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
    floats = _AT_LEAST_ALL_WEIGHTS if precision == "float32" else _AT_LEAST_THE_UNQUANTISED
    weights = {WEIGHTS_NAME: np.resize(block * np.float32(0.02), floats)}
    if precision == "int8":
        weights[INT8_WEIGHTS_NAME] = np.resize((12 * block).astype(np.int8), _AT_LEAST_ALL_WEIGHTS)
    return open_session(GRAPHS[precision], threads, weights)
