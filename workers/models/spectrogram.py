"""The short-time Fourier transform that the scene network sees and masks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from earwitness_core.audio import SAMPLE_RATE, Samples

HOP, WINDOW = 320, 960
BINS = WINDOW // 2 + 1
FRAME_S = HOP / SAMPLE_RATE
_OVERLAP = WINDOW // HOP
_TAPER = (np.sin(np.pi * (np.arange(WINDOW) + 0.5) / WINDOW) ** 2).astype(np.float32)
_GAIN = np.square(_TAPER).reshape(_OVERLAP, HOP).sum(axis=0)

Spectrum = NDArray[np.complex64]


def analyse(audio: Samples) -> Spectrum:
    """Shape (frames, BINS). Frame n is centred on the n-th hop of the audio."""
    padded = np.pad(audio, (HOP, HOP + -len(audio) % HOP))
    return np.fft.rfft(sliding_window_view(padded, WINDOW)[::HOP] * _TAPER).astype(np.complex64, copy=False)


def synthesise(spectrum: Spectrum, samples: int) -> Samples:
    pieces = (np.fft.irfft(spectrum, WINDOW) * _TAPER).reshape(len(spectrum), _OVERLAP, HOP)
    hops = np.zeros((len(spectrum) + _OVERLAP - 1, HOP), np.float32)
    for place in range(_OVERLAP):
        hops[place : place + len(spectrum)] += pieces[:, place]
    return np.asarray((hops / _GAIN).ravel()[HOP : HOP + samples], np.float32)


def power(spectrum: Spectrum) -> Samples:
    return np.asarray(np.square(spectrum.real) + np.square(spectrum.imag))
