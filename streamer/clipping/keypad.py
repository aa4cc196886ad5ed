"""Blanks the tones of a telephone keypad (DTMF), which may spell a card number."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from earwitness_core.audio import SAMPLE_RATE, Samples

_HOP = SAMPLE_RATE // 100
_FRAME = 2 * _HOP
_HOPS_BEFORE, _HOPS_AFTER = 4, 8
"""Blanked around the start of a frame that holds a key: enough for what is left of a tone around a lost packet."""
HELD_SAMPLES = (_HOPS_BEFORE + 2) * _HOP
"""Audio is held back this long, so that the start of a tone is blanked with the rest."""
_CONTEXT_SAMPLES = (_HOPS_AFTER + 1) * _HOP
_DIALLING_HOPS = 500

_TONES_HZ = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633])
_DETUNING = np.array([0.988, 1.0, 1.012])
_TAPER = np.hanning(_FRAME).astype(np.float32)
_PHASES = np.outer(np.arange(_FRAME), np.outer(_DETUNING, _TONES_HZ)) * 2 * np.pi / SAMPLE_RATE
# Scaled so that a pure tone's probe reads the whole energy of its tapered frame.
_SCALE = np.sqrt(2 * np.square(_TAPER).sum()) / _TAPER.sum()
_PROBES = (np.hstack([np.cos(_PHASES), np.sin(_PHASES)]) * _SCALE).T.astype(np.float32)
_LEAST_ENERGY = 10 ** (-55 / 10) * float(np.square(_TAPER).sum())
_PURE_SHARE, _FAINT_SHARE = 0.85, 0.4
_MAX_TWIST = 10 ** (9 / 10)


class KeypadBlanker:
    def __init__(self) -> None:
        self._recent: Samples | None = None
        """Context that has gone out already, then what is held back."""
        self._first_hop = 0
        self._last_key_hop: dict[int, int] = {}

    def push(self, block: Samples) -> Samples:
        """`block` has shape (samples, channels). What comes out runs `HELD_SAMPLES` or a little more behind."""
        if self._recent is None:
            self._recent = np.zeros((_CONTEXT_SAMPLES, block.shape[1]), np.float32)
        audio = np.concatenate([self._recent, block])
        hops = len(audio) // _HOP
        end = max(_CONTEXT_SAMPLES, hops * _HOP - HELD_SAMPLES)
        self._recent = audio[end - _CONTEXT_SAMPLES :].copy()
        if end > _CONTEXT_SAMPLES:
            for number, channel in enumerate(audio[: hops * _HOP].T):
                for hop in self._key_hops(number, channel):
                    channel[max(0, hop - _HOPS_BEFORE) * _HOP : (hop + _HOPS_AFTER) * _HOP] = 0
        self._first_hop += (end - _CONTEXT_SAMPLES) // _HOP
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

    def _key_hops(self, channel: int, audio: Samples) -> NDArray[np.intp]:
        """Two pure frames of one key are a press. For a while after one, a key under a voice counts too."""
        keys, shares = _strongest_keys(audio)
        if not (shares > _FAINT_SHARE).any():
            return np.empty(0, np.intp)
        is_pure = shares > _PURE_SHARE
        is_press = np.append(is_pure[:-1] & is_pure[1:] & (keys[:-1] == keys[1:]), False)
        hops = self._first_hop + np.arange(len(keys))
        last_press = np.maximum.accumulate(np.where(is_press, hops, self._last_key_hop.get(channel, -_DIALLING_HOPS)))
        self._last_key_hop[channel] = int(last_press[-1])
        return np.flatnonzero(is_press | ((shares > _FAINT_SHARE) & (hops - last_press < _DIALLING_HOPS)))


def _strongest_keys(audio: Samples) -> tuple[NDArray[np.intp], Samples]:
    """For each frame, the likeliest key, and the share of the energy in its two tones; 0 if they are out of balance."""
    with np.errstate(all="ignore"):
        frames = sliding_window_view(audio, _FRAME)[::_HOP] * _TAPER
        energy = np.einsum("ij,ij->i", frames, frames)
        squares = np.square(_PROBES @ frames.T).reshape(2, len(_DETUNING), 2, 4, len(frames))
        power = (squares[0] + squares[1]).max(axis=0)
        low, high = power.max(axis=1)
        is_pair = (energy > _LEAST_ENERGY) & (low < _MAX_TWIST * high) & (high < _MAX_TWIST * low)
        row, column = power.argmax(axis=1)
        return 4 * row + column, np.where(is_pair, (low + high) / energy, 0)
