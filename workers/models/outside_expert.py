"""A third party's ONNX detector, declared in the settings, that judges escalated audio."""

from pathlib import Path

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.errors import ModelError
from earwitness_core.settings import OutsideExpertSettings
from earwitness_core.vocabulary import CONTENTS, Device
from workers.models.detector import Outputs
from workers.models.onnx_session import first_line, open_session

_MAX_WINDOWS = 4


class OutsideExpert:
    """A Detector whose manifest is its settings. It cannot tell contents apart, and has no embedding."""

    def __init__(self, settings: OutsideExpertSettings, threads: int, device: Device = "cpu") -> None:
        self._settings = settings
        self._session = open_session(_locate(settings), threads, device=device)
        self.contents, self.window_samples = settings.contents, settings.input_samples
        self.name = Path(settings.model).name if Path(settings.model).exists() else settings.model

    def check_polarity(self, real: Samples, fake: Samples) -> None:
        """A swapped output would clear fakes and accuse real callers, so it stops start-up."""
        on_real, on_fake = self.log_odds(real), self.log_odds(fake)
        if on_fake <= on_real and "speech" in self.contents:
            raise ModelError(
                f"{self.name} rates the bundled real sample ({on_real:.1f}) as no less fake than the synthetic one "
                f"({on_fake:.1f}); check investigate.expert.positive and the pre-processing"
            )

    def run(self, windows: Samples) -> Outputs:
        logits = np.array([[self._judge(window)] * len(CONTENTS) for window in windows], np.float32)
        presence = np.zeros_like(logits)
        presence[:, CONTENTS.index(self.contents[0])] = 1
        return Outputs(logits, presence, logits[:, :0])

    def log_odds(self, audio: Samples) -> float:
        """The mean over windows spread evenly across the audio. Audio shorter than one window is repeated."""
        length = self.window_samples
        audio = np.resize(audio, max(len(audio), length))
        starts = np.linspace(0, len(audio) - length, min(_MAX_WINDOWS, round(len(audio) / length)), dtype=int)
        logits = self.run(np.stack([audio[start : start + length] for start in starts])).logits
        return self._settings.slope * float(logits.mean()) + self._settings.bias

    def _judge(self, window: Samples) -> float:
        settings = self._settings
        window = np.append(window[0], window[1:] - settings.pre_emphasis * window[:-1])
        if settings.standardise:
            window = (window - window.mean()) / np.sqrt(window.var() + 1e-7)
        try:
            output = self._session.run(None, {self._session.get_inputs()[0].name: window[None].astype(np.float32)})[0]
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(
                f"{self.name} cannot run on {settings.input_samples} samples: {first_line(error)}"
            ) from error
        values = np.ravel(output).astype(np.float64)
        if len(values) > 2 or not np.isfinite(values).all():
            raise ModelError(f"{self.name} must give one or two finite numbers for a window")
        if settings.output == "probabilities":
            last = values[-1].clip(1e-7, 1 - 1e-7)
            values = np.log([1 - last, last])
        for_last = float(values[-1] - values[0] if len(values) == 2 else values[0])
        return for_last if settings.positive == "fake" else -for_last


def _locate(settings: OutsideExpertSettings) -> Path:
    path = Path(settings.model)
    if path.is_file() or path.suffix == ".onnx":
        return path
    if not path.is_dir():
        path = _download(settings)
    files = [path / settings.file] if settings.file else sorted(path.rglob("*.onnx"))
    if len(files) != 1:
        raise ModelError(f"{settings.model} holds {len(files)} .onnx files; name one in investigate.expert.file")
    return files[0]


def _download(settings: OutsideExpertSettings) -> Path:
    from huggingface_hub import snapshot_download  # slow to import, and most runs never need it

    try:
        return Path(
            snapshot_download(
                settings.model, revision=settings.revision, allow_patterns=f"{settings.file or '*.onnx'}*"
            )
        )
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise ModelError(
            f"{settings.model} is not a local path, and cannot be downloaded: {first_line(error)}"
        ) from error
