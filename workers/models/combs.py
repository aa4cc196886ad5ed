"""Spectral combs: the faint, steady tones that a neural decoder leaves at each multiple of its frame rate."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.fourier import rfft
from earwitness_core.vocabulary import CONTENTS, Content

_BANDS_HZ = ((200, 3700), (3700, 7600))
# This hop's own rate is no decoder's, so what framing leaves in the audio matches no comb.
_FRAME, _HOP = 392, 196
_TAPER = np.sin(np.pi * (np.arange(_FRAME) + 0.5) / _FRAME).astype(np.float32)
_SMOOTHED_BINS, _FLOOR = 7, np.float32(1e-9)
_CELLS_PER_HZ, _LEVEL_CELLS = 2, 64
_CELL_DEVIATION = np.float32(0.42)
"""Of log(1 + x), where x is exponential with a mean of 1."""
_BEYOND_DOUBT, _DECODER_ODDS = 8, 3


class CombPriors(BaseModel):
    """For each spacing, the log odds that audio of that label has such a comb rather than none."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    fake: list[float]
    real: list[float]
    """Mains hum, a sound card's whine and some suppressors make combs too, mostly at other spacings."""


class Combs(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    spacings_hz: Annotated[list[Annotated[float, Field(ge=10, le=1000)]], Field(min_length=1, max_length=512)]
    sharpness: PositiveFloat
    """A comb's log-likelihood is this times its squared strength."""
    priors: dict[Content, CombPriors]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        lengths = {len(odds) for one in self.priors.values() for odds in (one.fake, one.real)}
        if set(self.priors) != set(CONTENTS) or lengths != {len(self.spacings_hz)}:
            raise ValueError(f"priors must hold {', '.join(CONTENTS)}, each with a value for every spacing")
        return self


class CombMeter:
    def __init__(self, spacings_hz: Sequence[float]) -> None:
        teeth = [
            np.rint(np.arange(np.ceil(low / spacing), high / spacing) * spacing * _CELLS_PER_HZ).astype(np.intp)
            for spacing in spacings_hz
            for low, high in _BANDS_HZ
        ]
        counts = np.array([len(cells) for cells in teeth])
        self._cells, self._starts = np.concatenate(teeth), np.cumsum(counts) - counts
        self._chance = np.sqrt(counts, dtype=np.float32) * _CELL_DEVIATION

    def strengths(self, seconds: Samples) -> Samples:
        """Of shape (seconds, 2, spacings), in deviations of chance: in the telephone band, and in the whole band."""
        spectrum = rfft(_flattened(seconds), _CELLS_PER_HZ * SAMPLE_RATE)[:, :-1]
        power = (np.square(spectrum.real) + np.square(spectrum.imag)).reshape(len(seconds), -1, _LEVEL_CELLS)
        cells = np.log1p(power / (power.mean(axis=2, keepdims=True) + np.float32(1e-20)))
        cells = (cells - cells.mean(axis=2, keepdims=True)).reshape(len(seconds), -1)
        sums = np.add.reduceat(cells.take(self._cells, axis=1), self._starts, axis=1) / self._chance
        return np.stack([sums[:, ::2], (sums[:, ::2] + sums[:, 1::2]) * np.float32(0.5**0.5)], axis=1)


class CombExpert:
    def __init__(self, combs: Combs) -> None:
        self._meter, self._sharpness = CombMeter(combs.spacings_hz), combs.sharpness
        self._spacings_hz = combs.spacings_hz
        priors = [combs.priors[content] for content in CONTENTS]
        self._odds = np.exp([[one.fake for one in priors], [one.real for one in priors]])

    def llrs(self, windows: Samples) -> np.ndarray:
        """Of each window's last second, for each content, before calibration."""
        strengths = self._meter.strengths(windows[:, -SAMPLE_RATE:]).astype(float)
        fits = self._sharpness * np.square(strengths.clip(0))
        best = fits.max(axis=(1, 2), keepdims=True)
        likelihoods = np.exp(fits - best).sum(axis=1)
        fake, real = np.log(np.einsum("ws,lcs->lwc", likelihoods, self._odds) + np.exp(-best[:, 0]))
        return np.asarray(fake - real)

    def decoder_spacing_hz(self, audio: Samples, content: Content) -> float | None:
        """Of the audio's strongest comb, if it is beyond doubt and of a kind that points to a decoder."""
        if not (count := len(audio) // SAMPLE_RATE):
            return None
        each = self._meter.strengths(audio[: count * SAMPLE_RATE].reshape(count, -1))
        strengths = each.sum(axis=0).max(axis=0) / count**0.5
        best = int(strengths.argmax())
        fake, real = self._odds[:, CONTENTS.index(content), best]
        return self._spacings_hz[best] if strengths[best] >= _BEYOND_DOUBT and fake > _DECODER_ODDS * real else None


def _flattened(audio: Samples) -> Samples:
    """Every band at one level, and its quietest moments the loudest, since that is where the tones show."""
    frames = sliding_window_view(np.pad(audio, ((0, 0), (_HOP, _FRAME)), "reflect"), _FRAME, axis=1)[:, ::_HOP]
    spectrum, margin = rfft((frames - frames.mean(axis=2, keepdims=True)) * _TAPER), _SMOOTHED_BINS // 2
    power = np.pad(np.square(spectrum.real) + np.square(spectrum.imag), ((0, 0), (0, 0), (margin, margin)), "edge")
    level = np.sqrt(sum((power[..., shift : shift + _HOP + 1] for shift in range(_SMOOTHED_BINS)), _FLOOR))
    gain = 1 / (level * np.sqrt(level * (1 / level).mean(axis=1, keepdims=True)))
    flat = np.fft.irfft(spectrum * gain) * _TAPER
    return np.asarray((flat[:, 1:, :_HOP] + flat[:, :-1, _HOP:]).reshape(len(audio), -1)[:, : audio.shape[1]])
