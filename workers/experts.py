"""The screening network: one encoder, a content head and four experts."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.settings import ScreenSettings
from earwitness_core.vocabulary import BANDS, CONTENTS, VOICES
from workers.calibration import BUNDLED_MODEL_DIR, Calibration, load_calibration
from workers.onnx_session import open_session

NETWORK_FILE = "screen.onnx"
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
    def __init__(self, model_dir: Path, threads: int) -> None:
        self._session = open_session(model_dir / NETWORK_FILE, threads)
        self.name = f"screen-{hashlib.sha256((model_dir / NETWORK_FILE).read_bytes()).hexdigest()[:12]}"

    def run(self, clips: Samples) -> Outputs:
        return Outputs(*self._session.run(["logits", "presence", "embedding"], {"clips": clips}))


class Experts:
    """The network with its calibration."""

    def __init__(self, settings: ScreenSettings) -> None:
        self.model_dir = settings.model_dir or BUNDLED_MODEL_DIR
        self.calibration = load_calibration(self.model_dir)
        self.network = Network(self.model_dir, settings.threads)
        if self.network.name != self.calibration.model:
            raise ModelError(f"{self.model_dir}: the calibration belongs to another network, {self.calibration.model}")


def calibrated_evidence(calibration: Calibration, logits: Samples, narrow: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each expert's evidence for each clip, in the shape of `logits`."""
    lines = [[calibration.experts[content].lines[band] for content in CONTENTS] for band in BANDS]
    slopes, biases = (np.array([[getattr(line, part) for line in row] for row in lines]) for part in ("slope", "bias"))
    return np.asarray(logits * slopes[narrow.astype(int)] + biases[narrow.astype(int)])
