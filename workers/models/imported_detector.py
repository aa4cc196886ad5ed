"""The detector of a folder with an imported model: the host network, and the imported one's say on speech."""

from pathlib import Path

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.settings import ScreenSettings
from earwitness_core.vocabulary import CONTENTS
from workers.models.detector import Detector, Outputs
from workers.models.imported import Imported
from workers.models.onnx_detector import OnnxDetector
from workers.models.outside_network import OutsideNetwork, pieces_of

SPEECH = CONTENTS.index("speech")
_GPU_BATCH = 16


class Widened:
    """A detector that hears longer windows, piece by piece."""

    def __init__(self, host: Detector, at_least_samples: int) -> None:
        self.host, self.name = host, host.name
        self.window_samples = max(at_least_samples, host.window_samples)

    def run(self, windows: Samples) -> Outputs:
        pieces = pieces_of(windows, self.host.window_samples)
        logits, presence, embeddings = (
            values.reshape(*pieces.shape[:2], values.shape[1])
            for values in self.host.run(pieces.reshape(-1, pieces.shape[2]))
        )
        # The router's threshold and the exemplars were fitted to single embeddings, and not to means.
        return Outputs(logits.mean(axis=1), presence.mean(axis=1), embeddings[:, -1])


class ImportedDetector:
    def __init__(self, model_dir: Path, imported: Imported, settings: ScreenSettings) -> None:
        self.host = OnnxDetector(model_dir, settings)
        if self.host.name != imported.host:
            raise ModelError(f"{imported.name} was calibrated beside {imported.host}, and not {self.host.name}")
        self._network: OutsideNetwork | None = None
        if imported.role != "confirm":
            self._network = imported.open_network(model_dir, settings.threads, settings.device, batch_size(settings))
        self._widened = Widened(self.host, imported.signature.input_samples if self._network else 0)
        self.name, self.window_samples, self._blend = imported.detector, self._widened.window_samples, imported.blend

    def run(self, windows: Samples) -> Outputs:
        outputs = self._widened.run(windows)
        if self._network:
            pieces = pieces_of(windows, self._network.signature.input_samples)
            logits = self._network.logits(pieces.reshape(-1, pieces.shape[2])).reshape(len(windows), -1).mean(axis=1)
            outputs.logits[:, SPEECH] = self._blend(logits, outputs.logits[:, SPEECH])
        return outputs


def batch_size(settings: ScreenSettings) -> int:
    """A spare row costs a processor as much as a real one."""
    return min(settings.batch_size, _GPU_BATCH) if settings.device == "cuda" else 1
