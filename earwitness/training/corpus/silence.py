"""Finds and removes silence by the power of 20 ms frames."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from earwitness_core.audio import SAMPLE_RATE, Samples

_FRAME = SAMPLE_RATE // 50
_LONGEST_PAUSE_FRAMES = 51


def frame_power(audio: Samples) -> Samples:
    power: Samples = np.square(_frames(audio)).mean(axis=1)
    return power


def trim_silence(audio: Samples) -> Samples:
    loud = np.flatnonzero(_is_loud(audio))
    return audio[loud[0] * _FRAME : (loud[-1] + 1) * _FRAME] if len(loud) else audio[:0]


def shorten_pauses(audio: Samples) -> Samples:
    """Cuts the middle out of each pause of more than a second."""
    is_near_sound: NDArray[np.bool_] = maximum_filter1d(_is_loud(audio), _LONGEST_PAUSE_FRAMES)
    return _frames(audio)[is_near_sound].reshape(-1)


def _frames(audio: Samples) -> Samples:
    return audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME)


def _is_loud(audio: Samples) -> NDArray[np.bool_]:
    power = frame_power(audio)
    is_loud: NDArray[np.bool_] = power > max(power.max(initial=0) * 10**-3.5, 1e-7)
    return is_loud
