"""Runs a third party's ONNX graph on waveforms."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.settings import Signature
from earwitness_core.vocabulary import Device
from workers.models.onnx_session import first_line, open_session

MASK_INPUT = "attention_mask"


class OutsideNetwork:
    """Threads may share it."""

    def __init__(
        self, path: Path, name: str, signature: Signature, threads: int, device: Device = "cpu", batch_size: int = 1
    ) -> None:
        """Every run has `batch_size` rows, or the graph's own number, since cuDNN plans again for each new shape."""
        self.name, self.signature = name, signature
        self._session = open_session(path, threads, device=device)
        inputs = self._session.get_inputs()
        self._masks = [one for one in inputs if one.name == MASK_INPUT]
        if len(waveforms := [one for one in inputs if one.name != MASK_INPUT]) != 1:
            raise ModelError(f"{name} must take waveforms alone, but takes {', '.join(one.name for one in inputs)}")
        self._input, shape = waveforms[0].name, waveforms[0].shape or [None, None]
        self._rows = 1 if len(shape) == 1 else shape[0] if isinstance(shape[0], int) else batch_size
        self._shape = [self._rows, *[1] * (len(shape) - 2), -1][-len(shape) :]

    def logits(self, windows: Samples) -> NDArray[np.float64]:
        """Of fake, one for each window."""
        return logits_of(self.outputs(windows), self.signature)

    def outputs(self, windows: Samples) -> NDArray[np.float64]:
        """As the graph gives them: one or two columns."""
        signature, rows = self.signature, self._rows
        windows = np.hstack([windows[:, :1], windows[:, 1:] - signature.pre_emphasis * windows[:, :-1]])
        if signature.standardise:
            windows = (windows - windows.mean(axis=1, keepdims=True)) / np.sqrt(windows.var(axis=1)[:, None] + 1e-7)
        padded = np.pad(windows.astype(np.float32), ((0, -len(windows) % rows), (0, 0)), "edge")
        batches = [self._run(padded[start : start + rows]) for start in range(0, len(padded), rows)]
        return np.concatenate(batches)[: len(windows)]

    def _run(self, batch: Samples) -> NDArray[np.float64]:
        masks = {one.name: np.ones(batch.shape, np.int32 if "32" in one.type else np.int64) for one in self._masks}
        try:
            outputs = self._session.run(None, {self._input: batch.reshape(self._shape), **masks})
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"{self.name} cannot run on {batch.shape[1]} samples: {first_line(error)}") from error
        # Many detectors give an embedding before their scores.
        scores = next((one for one in outputs if np.size(one) in (len(batch), 2 * len(batch))), None)
        if scores is None or not np.isfinite(scores).all():
            raise ModelError(f"{self.name} must give one or two finite numbers for a window")
        return np.asarray(scores, np.float64).reshape(len(batch), -1)


def logits_of(outputs: NDArray[np.float64], signature: Signature) -> NDArray[np.float64]:
    if signature.output == "probabilities":
        last = outputs[:, -1].clip(1e-7, 1 - 1e-7)
        outputs = np.log(np.stack([1 - last, last], axis=1))
    for_last = outputs[:, -1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs[:, 0]
    return for_last if signature.positive == "fake" else -for_last


def pieces_of(audio: Samples, length: int, most: int | None = None) -> Samples:
    """Spread evenly across the last axis, on a new axis before it."""
    count = round(audio.shape[-1] / length)
    starts = np.linspace(0, audio.shape[-1] - length, min(count, most or count), dtype=int)
    return np.stack([audio[..., start : start + length] for start in starts], axis=-2)
