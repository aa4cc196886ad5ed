"""Tells when a leg holds only the echo of another, as when a synthetic prompt comes back on the caller's line."""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earwitness_core.audio import SAMPLE_RATE, Samples

_FRAME, _HOP = 512, 160
_TAPER = np.hanning(_FRAME).astype(np.float32)
_BAND = slice(5, 110)  # 150 to 3400 Hz
_LATEST, _EARLIEST = SAMPLE_RATE, SAMPLE_RATE // 2
"""How far an echo may follow its source; or, where two legs' times are skewed, seem to come before it."""
_KEPT_SAMPLES = 4 * SAMPLE_RATE
_LEAST_LOSS = 10 ** (6 / 10)
_SILENT_POWER = 10 ** (-65 / 10)
_LEAST_EXPLAINED = 0.7
_SHORTEST_SAMPLES = SAMPLE_RATE // 2


class EchoFinder:
    """Times are samples from the call's start."""

    def __init__(self) -> None:
        self._recent: dict[int, deque[tuple[int, Samples]]] = {}

    def listen(self, audio: Samples, start: int, channel: int) -> None:
        recent = self._recent.setdefault(channel, deque())
        recent.append((start, audio))
        kept_from = start - (_KEPT_SAMPLES if self.has_others(channel) else 0)
        while recent[0][0] + len(recent[0][1]) < kept_from:
            recent.popleft()

    def has_others(self, channel: int) -> bool:
        return any(other != channel for other in self._recent)

    def is_echo(self, audio: Samples, start: int, channel: int) -> bool:
        """Of at most a second. Only the loudest other leg is tried."""
        # A short last clip is too little to tell from, so the leg's own audio before it counts too.
        if (missing := _SHORTEST_SAMPLES - len(audio)) > 0:
            audio, start = np.concatenate([self._between(channel, start - missing, start), audio]), start - missing
        if _energy(audio) < _SILENT_POWER * len(audio):
            return False
        span = start - _LATEST, start + len(audio) + _EARLIEST
        source = max((self._between(other, *span) for other in self._recent if other != channel), key=_energy)
        return _energy(source) > _LEAST_LOSS * _energy(audio) and _follows(audio, source)

    def _between(self, channel: int, start: int, end: int) -> Samples:
        audio = np.zeros(end - start, np.float32)
        for at, piece in self._recent.get(channel, ()):
            first, last = max(start, at), min(end, at + len(piece))
            if first < last:
                audio[first - start : last - start] = piece[first - at : last - at]
        return np.nan_to_num(audio, False, 0, 0, 0)


def _follows(audio: Samples, source: Samples) -> bool:
    """Whether some delay and equaliser turn part of `source`, which is louder, into most of `audio`.

    It compares magnitudes, since the codecs on an echo's way keep those and not the waveform.
    """
    heard, sent = _magnitudes(audio), _magnitudes(source)
    varying = heard - heard.mean(axis=0)
    products = (varying / (sent.std(axis=0) + 1e-9)) @ sent.T
    frames, lags = np.arange(len(heard))[:, None], np.arange(len(sent) - len(heard) + 1)
    loudness = np.convolve(np.square(sent / (sent.std(axis=0) + 1e-9)).sum(axis=1), np.ones(len(heard)), "valid")
    lag = int(np.argmax(products[frames, frames + lags].sum(axis=0) / np.sqrt(loudness + 1e-9)))
    aligned = sent[lag : lag + len(heard)]
    if np.square(aligned).sum() < _LEAST_LOSS * np.square(heard).sum():
        return False
    aligned = aligned - aligned.mean(axis=0)
    explained = np.square((varying * aligned).sum(axis=0).clip(0)) / (np.square(aligned).sum(axis=0) + 1e-12)
    return bool(explained.sum() > _LEAST_EXPLAINED * np.square(varying).sum())


def _magnitudes(audio: Samples) -> Samples:
    return np.abs(np.fft.rfft(sliding_window_view(audio, _FRAME)[::_HOP] * _TAPER, norm="ortho")[:, _BAND])


def _energy(audio: Samples) -> float:
    return float(audio @ audio)
