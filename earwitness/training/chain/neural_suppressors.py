"""Trained noise suppressors.

RNNoise must never be added: it is the unseen suppressor that the accuracy page tests on.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from earwitness.training.chain.suppressors import Suppressor, analyse, synthesise
from earwitness.training.corpus.channels import Rng
from earwitness_core.audio import Samples
from earwitness_core.settings import InvestigateSettings
from workers.models.onnx_session import open_session
from workers.models.scene import SceneModel

_SIZE, _DTLN_HOP = 512, 128


class Recurrent:
    """A graph that takes a frame and its states, and gives a frame and the next states."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path, 1)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        inputs = self._session.get_inputs()
        names, states = [one.name for one in inputs], [np.zeros(one.shape, np.float32) for one in inputs[1:]]
        results = []
        for frame in frames.astype(np.float32).reshape(-1, *inputs[0].shape):
            result, *states = self._session.run(None, dict(zip(names, [frame, *states], strict=True)))
            results.append(result)
        return np.reshape(results, frames.shape)


def complex_mask(path: Path, taper: float) -> Suppressor:
    """GTCRN and UL-UNAS, which differ in their window."""
    network = Recurrent(path)

    def suppress(voice: Samples, noise: Samples, rng: Rng) -> Samples:
        spectrum = analyse(voice + noise, _SIZE, taper)
        return synthesise(network(spectrum.view(np.float32)).view(np.complex64), len(voice), taper)

    return suppress


def dtln(first: Path, second: Path) -> Suppressor:
    masking, refining = Recurrent(first), Recurrent(second)

    def suppress(voice: Samples, noise: Samples, rng: Rng) -> Samples:
        lead = _SIZE - _DTLN_HOP
        spectrum = fft.rfft(sliding_window_view(np.pad(voice + noise, (lead, _SIZE)), _SIZE)[::_DTLN_HOP])
        frames = refining(fft.irfft(spectrum * masking(np.abs(spectrum))))
        audio = np.zeros(len(frames) * _DTLN_HOP + _SIZE, np.float32)
        for number, frame in enumerate(frames):
            audio[number * _DTLN_HOP : number * _DTLN_HOP + _SIZE] += frame
        return audio[lead : lead + len(voice)]

    return suppress


def separator(model_dir: Path) -> Suppressor:
    """Earwitness's own, whose voice stems the experts also hear."""
    model = SceneModel(model_dir, "scene", InvestigateSettings(threads=1))

    def suppress(voice: Samples, noise: Samples, rng: Rng) -> Samples:
        return model.separate(voice + noise, model.listen(voice + noise)).voice

    return suppress
