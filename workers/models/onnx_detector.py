"""The detector in a model folder: one ONNX graph with a content head and four experts."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from earwitness_core.audio import Samples
from earwitness_core.settings import ScreenSettings
from workers.models.detector import Outputs
from workers.models.files import network_name
from workers.models.onnx_session import open_session, run_session

NETWORK_FILE = "screen.onnx"
OUTPUTS = ("logits", "presence", "embedding")


class OnnxDetector:
    def __init__(self, model_dir: Path, settings: ScreenSettings) -> None:
        path = model_dir / NETWORK_FILE
        self.forward: Callable[[Samples], Sequence[Samples]]
        if settings.device == "cuda":
            from workers.models.gpu.cuda import prepare_cuda

            prepare_cuda()  # before the import, so that an installation without the GPU's packages is told the cause
            from workers.models.gpu.batches import FixedBatches

            self.forward = FixedBatches(path, OUTPUTS, settings.batch_size, settings.threads, "cuda")
            session = self.forward.shapes[0].session
        else:
            session = open_session(path, settings.threads)
            self.forward = partial(run_session, session, "the screening network", outputs=OUTPUTS)
        self.name, self.window_samples = network_name(path), session.get_inputs()[0].shape[1]

    def run(self, windows: Samples) -> Outputs:
        return Outputs(*self.forward(windows))
