"""The screening network: one encoder, a content head and four experts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.settings import ScreenSettings
from earwitness_core.vocabulary import BANDS, CONTENTS, VOICES, Device
from workers.models.calibration import BUNDLED_MODEL_DIR, Calibration, load_calibration, network_name
from workers.models.onnx_session import open_session

NETWORK_FILE = "screen.onnx"
OUTPUTS = ("logits", "presence", "embedding")
_PRESENT = 0.5


@dataclass(frozen=True)
class Outputs:
    """One row for each clip; the columns of `logits` and `presence` follow CONTENTS."""

    logits: Samples
    presence: Samples
    embeddings: Samples

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.presence >= _PRESENT

    @property
    def foreground(self) -> NDArray[np.intp]:
        """A voice if there is one, since it masks what lies under it; otherwise the likelier background."""
        voices = self.presence[:, : len(VOICES)]
        has_voice = voices.sum(axis=1) >= _PRESENT
        return np.asarray(np.where(has_voice, voices.argmax(axis=1), self.presence.argmax(axis=1)))


class Network:
    def __init__(self, model_dir: Path, threads: int, device: Device = "cpu", batch_size: int = 16) -> None:
        path = model_dir / NETWORK_FILE
        self.forward = _on_gpu(path, threads, batch_size) if device == "cuda" else _on_cpu(path, threads)
        self.name = network_name(path)

    def run(self, clips: Samples) -> Outputs:
        return Outputs(*self.forward(clips))


def _on_cpu(path: Path, threads: int) -> Callable[[Samples], list[Samples]]:
    session = open_session(path, threads)
    return lambda clips: session.run(OUTPUTS, {"clips": clips})


def _on_gpu(path: Path, threads: int, batch_size: int) -> Callable[[Samples], list[Samples]]:
    from workers.models.gpu.cuda import prepare_cuda

    prepare_cuda()  # before the import, so that an installation without the GPU's packages is told the whole cause
    from workers.models.gpu.batches import FixedBatches

    return FixedBatches(path, OUTPUTS, batch_size, threads, "cuda")


class Experts:
    """The network with its calibration."""

    def __init__(self, settings: ScreenSettings) -> None:
        self.model_dir = settings.model_dir or BUNDLED_MODEL_DIR
        self.calibration = load_calibration(self.model_dir)
        self.network = Network(self.model_dir, settings.threads, settings.device, settings.batch_size)
        if self.network.name != self.calibration.model:
            raise ModelError(f"{self.model_dir}: the calibration belongs to another network, {self.calibration.model}")


def calibrated_llrs(calibration: Calibration, logits: Samples, narrow: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each expert's evidence for each clip, in the shape of `logits`."""
    lines = [[calibration.experts[content].lines[band] for content in CONTENTS] for band in BANDS]
    slopes, biases = (np.array([[getattr(line, part) for line in row] for row in lines]) for part in ("slope", "bias"))
    return np.asarray(logits * slopes[narrow.astype(int)] + biases[narrow.astype(int)])
