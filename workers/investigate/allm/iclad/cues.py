"""Five things that a listener can check, measured; and how far each tells the real neighbours from the fake."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.vocabulary import Label
from workers.models.spectrogram import FRAME_S, HOP, WINDOW, analyse, power

CUES = {
    "pauses": "pauses fill {:.0f}% of the time",
    "breaths": "breaths, or sounds like them, come {:.0f} times a minute",
    "pitch": "the pitch varies by {:.1f} semitones",
    "bandwidth": "the bandwidth is {:.1f} kHz",
    "noise": "the noise floor is at {:.0f} dB",
}
Cues = Mapping[str, float]

_PAUSE_DB, _BREATH_DB, _BAND_DB = -25, (-45, -15), -55
_BREATH_FRAMES = (8, 40)
_LAGS = slice(SAMPLE_RATE // 500, SAMPLE_RATE // 70)
_VOICED = 0.45
_SEPARATING_MARGIN = 0.6  # four real and one fake, of five each


class Tally(NamedTuple):
    """How many neighbours of each label lie on the clip's side of the neighbours' median."""

    real: int
    fake: int
    each: int

    def lean(self, label: Label) -> int:
        return self.fake - self.real if label == "fake" else self.real - self.fake

    @property
    def separates(self) -> bool:
        return abs(self.real - self.fake) >= max(2, _SEPARATING_MARGIN * self.each)


def tally(cues: Cues, real: Sequence[Cues], fake: Sequence[Cues]) -> dict[str, Tally]:
    """`real` and `fake` are equally long."""
    tallies = {}
    for name, value in cues.items():
        values = np.array([[other[name] for other in group] for group in (real, fake)])
        middle = np.median(values)
        alike = (np.sign(values - middle) == np.sign(value - middle)).sum(axis=1)
        tallies[name] = Tally(int(alike[0]), int(alike[1]), len(real))
    return tallies


def measure(audio: Samples) -> dict[str, float]:
    """Levels are relative to the clip's loud frames, so no cue depends on its gain."""
    audio = np.pad(audio, (0, HOP + -len(audio) % HOP))[: max(HOP, len(audio) // HOP * HOP)]
    spectra = power(analyse(audio))
    level = 10 * np.log10(audio.reshape(-1, HOP).var(axis=1) + 1e-12)
    level -= np.percentile(level, 95)
    floor, loud = float(np.percentile(level, 5)), level > _PAUSE_DB
    active = slice(int(loud.argmax()), len(loud) - int(loud[::-1].argmax()))
    correlation = np.fft.irfft(spectra, WINDOW)
    periodicity = correlation[:, _LAGS] / (correlation[:, :1] + 1e-12)
    voiced = periodicity.max(axis=1) > _VOICED
    semitones = 12 * np.log2(_LAGS.start + periodicity[voiced & loud].argmax(axis=1))
    breathy = ~voiced & (level > max(_BREATH_DB[0], floor + 6)) & (level < _BREATH_DB[1])
    spectrum = spectra.mean(axis=0)
    highest_bin = np.flatnonzero(spectrum >= spectrum.max() * 10 ** (_BAND_DB / 10))[-1]
    values = (
        100 * (1 - loud[active].mean()),
        _count_breaths(breathy) * 60 / (len(level) * FRAME_S),
        np.ptp(np.percentile(semitones, [25, 75])) if len(semitones) else 0,
        highest_bin * SAMPLE_RATE / WINDOW / 1000,
        floor,
    )
    return {name: round(float(value), 1) for name, value in zip(CUES, values, strict=True)}


def _count_breaths(breathy: NDArray[np.bool_]) -> int:
    edges = np.flatnonzero(np.diff(breathy, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    return int(((lengths >= _BREATH_FRAMES[0]) & (lengths <= _BREATH_FRAMES[1])).sum())
