"""Finds a recording again after cutting and lossy coding, to keep held-out audio out of training."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from earwitness_core.audio import Samples

_WINDOW, _HOP, _BITS = 2048, 128, 24
_BAND_EDGES = np.geomspace(32, 400, _BITS + 2).astype(int)  # FFT bins: 250 to 3100 Hz
_TAPER = np.hanning(_WINDOW).astype(np.float32)
_MATCHING_FRAMES = 8
_COMMON_HASH = 20


def _hashes(audio: Samples) -> NDArray[np.int64]:
    """One bit for whether each band gains on its neighbour from frame to frame (Haitsma and Kalker's scheme)."""
    if len(audio) < 2 * _WINDOW:
        return np.zeros(0, np.int64)
    power = np.abs(fft.rfft(sliding_window_view(audio, _WINDOW)[::_HOP] * _TAPER)[:, : _BAND_EDGES[-1]]) ** 2
    slopes = np.diff(np.add.reduceat(power, _BAND_EDGES[:-1], axis=1), axis=1)
    hashes: NDArray[np.int64] = (slopes[2:] > slopes[:-2]) @ (1 << np.arange(_BITS))
    return hashes


class FingerprintIndex:
    def __init__(self, recordings: Iterable[Samples]) -> None:
        # Recordings lie end to end on one time axis, so a match is many hashes that agree on one offset.
        hashes = np.concatenate([np.zeros(0, np.int64), *(_hashes(audio) for audio in recordings)])
        self._positions = np.argsort(hashes)
        self._hashes = hashes[self._positions]

    def holds(self, audio: Samples) -> bool:
        hashes = _hashes(audio)
        firsts, lasts = (np.searchsorted(self._hashes, hashes, side) for side in ("left", "right"))
        telling = np.flatnonzero((lasts > firsts) & (lasts - firsts < _COMMON_HASH))
        if len(telling) < _MATCHING_FRAMES:
            return False
        offsets = np.concatenate([self._positions[firsts[frame] : lasts[frame]] - frame for frame in telling])
        return bool(np.unique(offsets, return_counts=True)[1].max() >= _MATCHING_FRAMES)
