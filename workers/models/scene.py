"""The scene network: what is heard in each frame, and the bundled separator."""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from earwitness_core.audio import Samples, rms
from earwitness_core.settings import InvestigateSettings
from workers.models.onnx_session import open_session, run_session
from workers.models.spectrogram import analyse, power, synthesise

SCENE_FILE = "scene.onnx"


class Scene(NamedTuple):
    content_frames: Samples
    """Shape (frames, CONTENTS): the probability that each is heard."""
    voice_mask: Samples
    level: Samples
    voice_level: Samples
    background_level: Samples
    """Each frame's power in the mixture and in the two stems, relative to the whole."""


class Stems(NamedTuple):
    voice: Samples
    background: Samples


class Separator(Protocol):
    name: str

    def separate(self, audio: Samples, scene: Scene) -> Stems: ...


class SceneModel:
    """One pass gives the content and the mask, so separating costs only the inverse transform."""

    def __init__(self, folder: Path, name: str, settings: InvestigateSettings) -> None:
        self._session, self.name = open_session(folder / SCENE_FILE, settings.threads), name

    def listen(self, audio: Samples) -> Scene:
        spectrogram = power(analyse(audio / np.float32(rms(audio) + 1e-9)))
        mask, logits = run_session(self._session, self.name, spectrogram[None])
        relative = spectrogram / (spectrogram.mean() + 1e-9)
        heard = 0.5 + 0.5 * np.tanh(logits[0] / 2)
        voice, background = ((relative * np.square(share)).mean(axis=1) for share in (mask[0], 1 - mask[0]))
        return Scene(heard, mask[0], relative.mean(axis=1), voice, background)

    def separate(self, audio: Samples, scene: Scene) -> Stems:
        voice = synthesise(analyse(audio) * scene.voice_mask, len(audio))
        return Stems(voice, audio - voice)
