"""Draws audio once, on the server, for the console and for reports: a waveform path and a spectrogram image."""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from earwitness_core.audio import Samples

COLUMNS = 1000
_WINDOW = 512
_TAPER = np.hanning(_WINDOW).astype(np.float32)
_FRAMES_PER_COLUMN = 3
_RANGE_DB = 75
_QUIETEST_FULL_SCALE = 0.05
"""Quiet audio is magnified, but not so far that a silent stem looks loud."""
# Lightness rises all the way, so the picture reads in grey too.
_COLOURS = np.array([(9, 12, 28), (38, 40, 108), (124, 52, 140), (214, 84, 96), (250, 166, 72), (255, 246, 196)])


class Picture(NamedTuple):
    waveform: str
    """An SVG path, COLUMNS wide and from -100 to 100 high."""
    spectrogram: bytes
    """A JPEG image of 0 to 8 kHz."""


def draw(pieces: Iterable[Samples], columns_per_piece: int = COLUMNS, with_spectrogram: bool = True) -> Picture:
    """A long recording comes as equal pieces, so that it is never in memory whole."""
    peaks, powers = [], []
    for piece in pieces:
        audio = piece if len(piece) else np.zeros(1, np.float32)
        peaks.append(np.maximum.reduceat(np.abs(audio), np.arange(columns_per_piece) * len(audio) // columns_per_piece))
        if with_spectrogram:
            powers.append(_power_spectra(audio, columns_per_piece))
    return Picture(_outline(np.concatenate(peaks)), _image(np.concatenate(powers)) if powers else b"")


def _power_spectra(audio: Samples, columns: int) -> Samples:
    count = columns * _FRAMES_PER_COLUMN
    frames = sliding_window_view(np.pad(audio, _WINDOW // 2), _WINDOW)[np.arange(count) * len(audio) // count]
    power = np.square(np.abs(np.fft.rfft(frames * _TAPER)[:, 1:]))
    spectra: Samples = power.reshape(columns, _FRAMES_PER_COLUMN, -1).mean(axis=1)
    return spectra


def _outline(peaks: Samples) -> str:
    heights = np.maximum(1, np.rint(peaks * 96 / max(_QUIETEST_FULL_SCALE, peaks.max()))).astype(int).tolist()
    upper = [f"{x},{-height}" for x, height in enumerate(heights)]
    lower = [f"{x},{height}" for x, height in enumerate(heights)]
    return f"M{' '.join(upper + lower[::-1])}Z"


def _image(power: Samples) -> bytes:
    decibels = 10 * np.log10(power.T[::-1] + 1e-12)
    level = 1 + (decibels - max(float(decibels.max()), 0)) / _RANGE_DB
    stops = np.linspace(0, 1, len(_COLOURS))
    palette = np.stack([np.interp(np.linspace(0, 1, 256), stops, part) for part in _COLOURS.T], axis=-1)
    pixels = palette.astype(np.uint8)[np.rint(level.clip(0, 1) * 255).astype(np.uint8)]
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(format="yuvj420p")
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuvj420p"
    encoder.time_base, encoder.qmin, encoder.qmax, encoder.thread_count = Fraction(1), 4, 4, 1
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))
