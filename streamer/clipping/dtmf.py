"""Finds the tones of a telephone keypad (DTMF) in audio. It says where they are, and never which key."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from earwitness_core.audio import SAMPLE_RATE, Samples

FRAME, HOP = 512, SAMPLE_RATE // 100

_TONES_HZ = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633], np.float32)
_BINS = np.rint(_TONES_HZ * FRAME / SAMPLE_RATE).astype(int)
_ADVANCE = np.exp(-2j * np.pi * _TONES_HZ * HOP / SAMPLE_RATE).astype(np.complex64)
_TAPER = np.hanning(FRAME).astype(np.float32)
_KEY_BAND, _ABOVE_HUM = slice(19, 57), slice(9, None)  # 600 to 1750 Hz; from 280 Hz
_FULL_SCALE = float(np.square(_TAPER).mean()) / 2
_LEAST_POWER, _SPEECH_POWER = (10 ** (level_db / 10) * _FULL_SCALE for level_db in (-62, -40))
_MOST_DETUNING, _MOST_TWIST_DB = 0.022, 9


class _Rule(NamedTuple):
    """A voice's harmonics waver and a key's tones do not, so steadier tones need a smaller share of the power."""

    frames: int
    band_share: float
    whole_share: float
    drift_hz: float
    swing_db: float


# Chosen on development speech, for few false presses.
_PRESS_RULES = (
    _Rule(2, 0.85, 0.8, 8, 6),  # alone on the line
    _Rule(2, 0.7, 0.2, 2, 1.5),  # under speech
    _Rule(3, 0.3, 0.5, 3, 2),
    _Rule(4, 0.85, 0, 1.5, 1),  # under a much louder sound outside the keys' band
)
_FAINT_RULES = (_Rule(2, 0.2, 0.05, 8, 6), _Rule(1, 0.5, 0.4, 0, 0))
CONTEXT_SAMPLES = FRAME + (max(rule.frames for rule in _PRESS_RULES) - 1) * HOP
"""Of one block, to be given again before the next, so that a press on their boundary is found."""


class KeyTones:
    """The likeliest pair of tones in each frame of one channel. The first frame only gives the second its phase."""

    def __init__(self, audio: Samples) -> None:
        spectra = np.fft.rfft(sliding_window_view(audio, FRAME)[::HOP] * _TAPER, norm="forward")
        power = (np.square(spectra.real) + np.square(spectra.imag))[1:] + np.float32(1e-17)
        turns = spectra[1:, _BINS] * spectra[:-1, _BINS].conj() * _ADVANCE
        offsets_hz = np.angle(turns) * (SAMPLE_RATE / HOP / 2 / np.pi)
        in_tune = np.abs(offsets_hz) < _MOST_DETUNING * _TONES_HZ
        tones = (power[:, _BINS - 1] + power[:, _BINS] + power[:, _BINS + 1]) * in_tune + np.float32(1e-20)
        pairs = tones.reshape(-1, 2, 4).argmax(axis=2) + np.array([0, 4])
        pair_power = np.take_along_axis(tones, pairs, 1)
        levels_db, both = 10 * np.log10(pair_power), pair_power.sum(axis=1)
        both *= (both > _LEAST_POWER) & (np.abs(levels_db[:, 0] - levels_db[:, 1]) < _MOST_TWIST_DB)
        self._band_share = both / power[:, _KEY_BAND].sum(axis=1)
        whole = power[:, _ABOVE_HUM].sum(axis=1)
        self._whole_share, self._other_power = both / whole, whole - both
        self._drift_hz = np.abs(np.diff(np.take_along_axis(_TONES_HZ + offsets_hz, pairs, 1), axis=0)).max(axis=1)
        self._swing_db = np.abs(np.diff(levels_db, axis=0)).max(axis=1)

    def presses(self) -> list[int]:
        """The first sample of each frame that is surely part of one."""
        return self._starts(_PRESS_RULES)

    def faint(self) -> list[int]:
        """The same for what may be a key. Speech often passes, so these count only near a press."""
        return self._starts(_FAINT_RULES)

    def other_sound_s(self) -> float:
        """How long something besides the tones is as loud as speech."""
        return int(((self._other_power > _SPEECH_POWER) & (self._whole_share < 0.8)).sum()) * HOP / SAMPLE_RATE

    def _starts(self, rules: tuple[_Rule, ...]) -> list[int]:
        return sorted({(int(frame) + 1) * HOP for rule in rules for frame in self._passing(rule)})

    def _passing(self, rule: _Rule) -> NDArray[np.intp]:
        strong = (self._band_share > rule.band_share) & (self._whole_share > rule.whole_share)
        steady = strong[1:] & (self._drift_hz < rule.drift_hz) & (self._swing_db < rule.swing_db)
        firsts = np.flatnonzero(strong[: max(0, len(strong) - rule.frames + 1)])
        for step in range(rule.frames - 1):
            firsts = firsts[steady[firsts + step]]
        return np.ravel(firsts[:, None] + np.arange(rule.frames))
