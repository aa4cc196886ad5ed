"""What the voice network hears: the telephone band of the frames that hold speech."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from earwitness_core.audio import SAMPLE_RATE, Samples
from workers.models.gate import tonal

FRAME_SAMPLES, _HOP = 400, 160
FRAME_S = _HOP / SAMPLE_RATE
BINS = 96
"""Of 40 Hz each. Nothing above them is heard, so a studio prompt and a call give the same print."""
LOWEST_BIN = 5  # lines differ most in what they pass below 200 Hz
_TAPER = np.hanning(FRAME_SAMPLES + 1)[:-1].astype(np.float32)
_BLOCK_FRAMES = 4096
_SILENCE_POWER = 10 ** (-60 / 10)
_SPEECH_RANGE, _ABOVE_NOISE = 10 ** (-30 / 10), 10 ** (6 / 10)
_NEARBY_FRAMES, _EDGE_FRAMES = 100, 3


class Speech(NamedTuple):
    power: Samples
    """Shape (frames, BINS)."""
    times_s: NDArray[np.float64]

    @property
    def seconds(self) -> float:
        return len(self.times_s) * FRAME_S


def speech_frames(samples: Samples) -> Speech:
    """Speech is judged against the two seconds around it, so a quiet voice is kept beside a loud one."""
    if len(samples) < FRAME_SAMPLES:
        return Speech(np.zeros((0, BINS), np.float32), np.zeros(0))
    frames = sliding_window_view(np.nan_to_num(samples, posinf=0, neginf=0), FRAME_SAMPLES)[::_HOP]
    blocks = [_power(frames[at : at + _BLOCK_FRAMES]) for at in range(0, len(frames), _BLOCK_FRAMES)]
    power, is_tonal = np.concatenate(blocks), np.concatenate([tonal(block[None])[0] for block in blocks])
    level = power[:, LOWEST_BIN:].sum(axis=1) * 2 / (FRAME_SAMPLES * np.square(_TAPER).sum())
    nearby, tones = _around(level, _NEARBY_FRAMES), np.asarray(_around(is_tonal, 1).all(axis=1))
    floor = np.maximum(nearby.max(axis=1) * _SPEECH_RANGE, nearby.min(axis=1) * _ABOVE_NOISE)
    loud = (level > np.maximum(floor, _SILENCE_POWER)) & ~_around(tones, _EDGE_FRAMES).any(axis=1)
    kept = np.flatnonzero(_around(loud, _EDGE_FRAMES).any(axis=1) & ~tones)
    return Speech(power[kept], kept * np.float64(FRAME_S))


def _power(frames: Samples) -> Samples:
    return np.square(np.abs(np.fft.rfft(frames * _TAPER)[:, :BINS])).astype(np.float32)


def _around(values: np.ndarray, reach: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)
