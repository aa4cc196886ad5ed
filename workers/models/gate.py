"""Cheap spectral checks before any model runs: is there signal to judge, and how wide is its band?"""

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from earwitness_core.fourier import rfft

_FRAME = 400  # 25 ms, 40 Hz a bin
_TAPER = np.hanning(_FRAME).astype(np.float32)
_SILENCE_POWER = 10 ** (-60 / 10)
_LEAST_SIGNAL_FRAMES = 6
_TONE_PURITY = 0.997
_PEAK_BINS = np.arange(-2, 3)
_HUM_BINS = 6
_ABOVE_TELEPHONE_BIN = 115  # 4.6 kHz, clear of a resampler's skirt
_NARROW_SHARE = 10 ** (-55 / 10)


def inspect(windows: Samples) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each window: whether it holds more than silence and tones, and whether it is narrowband."""
    frames = windows[:, windows.shape[1] % _FRAME :].reshape(len(windows), -1, _FRAME)
    frames = frames - frames.mean(axis=2, keepdims=True)
    audible = np.square(frames).mean(axis=2) > _SILENCE_POWER
    if not audible.any():
        return np.zeros(len(windows), bool), np.zeros(len(windows), bool)
    power = np.square(np.abs(rfft(frames * _TAPER)))
    narrow = power[..., _ABOVE_TELEPHONE_BIN:].sum(axis=(1, 2)) < _NARROW_SHARE * power.sum(axis=(1, 2))
    return (audible & ~tonal(power)).sum(axis=1) >= _LEAST_SIGNAL_FRAMES, narrow


def tonal(power: Samples) -> NDArray[np.bool_]:
    """Frames with all their energy in two peaks, and the frames on either side, where a tone starts or stops."""
    # A voiced hum can be as pure, but only below the band that signalling tones use.
    hum, rest = power[..., :_HUM_BINS].sum(axis=2), power.copy()
    for _ in range(2):
        peak = (rest.argmax(axis=2, keepdims=True) + _PEAK_BINS).clip(0, power.shape[2] - 1)
        np.put_along_axis(rest, peak, 0, axis=2)
    pure = np.zeros((len(power), power.shape[1] + 2), bool)
    pure[:, 1:-1] = rest.sum(axis=2) + hum < (1 - _TONE_PURITY) * power.sum(axis=2)
    return np.asarray(pure[:, 1:-1] | pure[:, :-2] | pure[:, 2:])
