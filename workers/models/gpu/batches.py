"""Runs any number of clips through sessions of fixed shapes, since cuDNN plans again whenever a shape changes."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.vocabulary import Device
from workers.models.gpu.half_precision import half_precision
from workers.models.onnx_session import first_line, open_session

_SMALLEST, _GROWTH = 4, 4
_WARM_UP_RUNS = 2


class FixedBatches:
    """Warmed up when made. Threads may share it. On the CPU it is slow, and serves to check the path."""

    def __init__(self, path: Path, outputs: Sequence[str], largest: int, threads: int, device: Device) -> None:
        sizes = [size for power in range(largest.bit_length()) if (size := _SMALLEST * _GROWTH**power) < largest]
        try:
            graph = half_precision(path)
            self.shapes = [_Shape(path, graph, outputs, size, threads, device) for size in (*sizes, largest)]
        except ModelError:
            raise
        except Exception as error:  # the errors of ONNX and ONNX Runtime share no narrower base
            raise ModelError(f"{path} cannot be prepared for batches of {largest}: {first_line(error)}") from error

    def __call__(self, clips: Samples) -> list[Samples]:
        largest = self.shapes[-1].size
        batches = [clips[start : start + largest] for start in range(0, len(clips), largest)]
        try:
            results = [next(shape for shape in self.shapes if shape.size >= len(part)).run(part) for part in batches]
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"the screening network failed: {first_line(error)}") from error
        return [np.concatenate(column) for column in zip(*results, strict=True)]


class _Shape:
    """One session, with its input and outputs bound once to memory on the device."""

    def __init__(
        self, path: Path, graph: bytes, outputs: Sequence[str], size: int, threads: int, device: Device
    ) -> None:
        self.size, self._lock = size, threading.Lock()
        self.session = open_session(path, threads, device=device, graph=graph, batch_size=size)
        noise = np.random.default_rng(0).standard_normal(self.session.get_inputs()[0].shape, np.float32)
        self._staged = np.zeros_like(noise)
        self._input = onnxruntime.OrtValue.ortvalue_from_numpy(noise.copy(), device, 0)
        self._binding = self.session.io_binding()
        self._binding.bind_ortvalue_input(self.session.get_inputs()[0].name, self._input)
        for name in outputs:
            self._binding.bind_output(name, device, 0)
        for _ in range(_WARM_UP_RUNS):
            self.run(noise)

    def run(self, clips: Samples) -> list[Samples]:
        with self._lock:
            # No layer mixes rows, so the spare ones are simply silent.
            self._staged[: len(clips)], self._staged[len(clips) :] = clips, 0
            self._input.update_inplace(self._staged)
            self._binding.synchronize_inputs()
            self.session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            results = [values[: len(clips)].copy() for values in self._binding.copy_outputs_to_cpu()]
        # NaN would pass every later comparison as "not suspicious".
        if not all(np.isfinite(values).all() for values in results):
            raise ModelError("it gave numbers that are not finite in float16; set screen.device to cpu")
        return results
