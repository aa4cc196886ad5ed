"""Blanks the tones of a telephone keypad (DTMF), which may spell a card number."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from earwitness_core.audio import SAMPLE_RATE, Samples

_HOP = SAMPLE_RATE // 100
_FRAME = 2 * _HOP
HELD_SAMPLES = 3 * _HOP
"""Audio is held back this long, so that the first milliseconds of a tone are blanked with the rest."""
_CONTEXT_SAMPLES = 4 * _HOP

_TONES_HZ = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633])
_DETUNING = np.array([0.988, 1.0, 1.012])
_TAPER = np.hanning(_FRAME).astype(np.float32)
_PHASES = np.outer(np.arange(_FRAME), np.outer(_DETUNING, _TONES_HZ)) * 2 * np.pi / SAMPLE_RATE
# Scaled so that a pure tone's probe reads the whole energy of its tapered frame.
_SCALE = np.sqrt(2 * np.square(_TAPER).sum()) / _TAPER.sum()
_PROBES = (np.hstack([np.cos(_PHASES), np.sin(_PHASES)]) * _SCALE).astype(np.float32)
_LEAST_ENERGY = 10 ** (-55 / 10) * float(np.square(_TAPER).sum())
_LEAST_SHARE = 0.85
_MAX_TWIST = 10 ** (9 / 10)


class KeypadBlanker:
    def __init__(self) -> None:
        self._recent: Samples | None = None
        """Context that has gone out already, then what is held back."""

    def push(self, block: Samples) -> Samples:
        """`block` has shape (samples, channels). What comes out runs `HELD_SAMPLES` or a little more behind."""
        if self._recent is None:
            self._recent = np.zeros((_CONTEXT_SAMPLES, block.shape[1]), np.float32)
        audio = np.concatenate([self._recent, block])
        hops = len(audio) // _HOP
        end = max(_CONTEXT_SAMPLES, hops * _HOP - HELD_SAMPLES)
        self._recent = audio[end - _CONTEXT_SAMPLES :].copy()
        if end > _CONTEXT_SAMPLES:
            for channel in audio[: hops * _HOP].T:
                for hop in _tone_starts(channel):
                    channel[max(0, hop - 1) * _HOP : (hop + 4) * _HOP] = 0
        return audio[_CONTEXT_SAMPLES:end]

    def erase_held(self) -> None:
        """For a key press that the sender announces: a gateway lets through the start of a tone before it mutes it."""
        if self._recent is not None:
            self._recent[_CONTEXT_SAMPLES:] = 0

    def flush(self) -> Samples:
        if self._recent is None:
            return np.empty((0, 1), np.float32)
        held = len(self._recent) - _CONTEXT_SAMPLES
        rest = self.push(np.zeros((HELD_SAMPLES + _HOP, self._recent.shape[1]), np.float32))[:held]
        self._recent = None
        return rest


def _tone_starts(audio: Samples) -> NDArray[np.intp]:
    """The hops at which two frames in a row hold little but one key's pair of tones."""
    with np.errstate(invalid="ignore", over="ignore"):
        frames = sliding_window_view(audio, _FRAME)[::_HOP] * _TAPER
        energy = np.einsum("ij,ij->i", frames, frames)
        power = np.square(frames @ _PROBES).reshape(len(frames), 2, len(_DETUNING), 8).sum(axis=1).max(axis=1)
        low, high = power[:, :4].max(axis=1), power[:, 4:].max(axis=1)
        is_key = (energy > _LEAST_ENERGY) & (low + high > _LEAST_SHARE * energy)
        is_key &= (low < _MAX_TWIST * high) & (high < _MAX_TWIST * low)
    keys = 4 * power[:, :4].argmax(axis=1) + power[:, 4:].argmax(axis=1)
    return np.flatnonzero(is_key[:-1] & is_key[1:] & (keys[:-1] == keys[1:]))
