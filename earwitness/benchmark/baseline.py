"""The papers' expert, XLS-R 300M with AASIST, with random weights: it judges nothing, but costs the same to run."""

from pathlib import Path

import numpy as np
import onnxruntime

from workers.models.onnx_session import open_session

GRAPH = Path(__file__).with_name("xlsr-aasist-graph.onnx")
WEIGHTS_NAME = "weights"
WINDOW_SAMPLES = 64_600
_AT_LEAST_ALL_WEIGHTS = 320_000_000


def open_baseline(threads: int) -> onnxruntime.InferenceSession:
    # A short random block, repeated: drawing them all would take longer than the benchmark.
    block = np.random.default_rng(0).standard_normal(1_000_003, np.float32) * np.float32(0.02)
    return open_session(GRAPH, threads, {WEIGHTS_NAME: np.resize(block, _AT_LEAST_ALL_WEIGHTS)})
