"""Composes single-type recordings into scenes whose components, spans and labels are known."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import SAMPLE_RATE, Samples, rms, seconds
from earwitness_core.errors import InputError
from earwitness_core.vocabulary import BACKGROUNDS, CONTENTS, VOICES, Content
from streamer.media.decode import read_mono
from workers.investigate.components import Component

Condition = Literal["single", "C1", "C2", "C3", "splice"]
"""One recording; speech and singing in turn; a voice over a background; C1 over a background; words inside speech."""
CONDITIONS: tuple[Condition, ...] = ("single", "C1", "C2", "C3", "splice")
Rng = np.random.Generator

SNR_DB = (0.0, 10.0)
_LEVEL = 0.04
_LONGEST_S = 6
_ACTIVITY_FRAME, _ACTIVITY_RANGE_DB = SAMPLE_RATE // 50, 25
_FADE = SAMPLE_RATE // 100
_ATTEMPTS = 20


@dataclass(frozen=True)
class Part:
    component: Component
    fake: bool
    source: str


@dataclass(frozen=True)
class Composite:
    condition: Condition
    voice: Samples
    background: Samples
    parts: list[Part]
    """In order of time, the background last. A splice has three: the host, the inserted words, the host."""

    @cached_property
    def audio(self) -> Samples:
        return self.voice + self.background

    @property
    def is_fake(self) -> bool:
        return any(part.fake for part in self.parts)


def read_recording(recording: Recording) -> Samples:
    return np.nan_to_num(read_mono(recording.path, _LONGEST_S)[: _LONGEST_S * SAMPLE_RATE])


class Composer:
    """A composite depends on the recordings, the seed, its condition and its number alone."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        seed: int = 0,
        snr_db: tuple[float, float] = SNR_DB,
        read: Callable[[Recording], Samples] = read_recording,
    ) -> None:
        if len(splits := {row.split for row in recordings}) > 1:
            raise InputError(f"composites never mix splits; choose one of {', '.join(sorted(splits))} with --split")
        self._seed, self._snr_db, self._read = seed, snr_db, read
        self._pools: dict[tuple[Content, bool], list[Recording]] = defaultdict(list)
        self._speech: dict[tuple[str, bool], list[Recording]] = defaultdict(list)
        for row in recordings:
            self._pools[row.domain, row.is_fake].append(row)
            if row.domain == "speech":
                self._speech[row.source, row.is_fake].append(row)
        self._shares = {key: _cumulative_shares(rows) for key, rows in self._pools.items()}

    def check(self) -> None:
        """Raises unless every composite can be made."""
        for content, fake in product(CONTENTS, (False, True)):
            self._draw(content, fake, np.random.default_rng(0))

    def compose(self, condition: Condition, number: int) -> Composite:
        """Even numbers are all real. In odd ones, each pattern with a fake component is equally likely."""
        if condition == "splice":
            return self.splice(number)
        rng = self._rng(condition, number)
        contents = self._contents(condition, rng)
        pattern = int(rng.integers(1, 2 ** len(contents))) * (number % 2)
        drawn = [self._draw(content, bool(pattern >> place & 1), rng) for place, content in enumerate(contents)]
        return self._arrange(condition, drawn, rng)

    def _contents(self, condition: Condition, rng: Rng) -> list[Content]:
        if condition == "single":
            return [CONTENTS[rng.integers(len(CONTENTS))]]
        voices = [VOICES[index] for index in rng.permutation(len(VOICES))]
        background = BACKGROUNDS[rng.integers(len(BACKGROUNDS))]
        return {"C1": voices, "C2": [voices[0], background], "C3": [*voices, background]}[condition]

    def _arrange(self, condition: Condition, drawn: list[tuple[Recording, Samples]], rng: Rng) -> Composite:
        pieces, parts = [np.zeros(_samples(rng.uniform(0, 0.6)), np.float32)], []
        for row, audio in drawn:
            if row.domain in VOICES:
                offset, (start, end) = sum(map(len, pieces)), _voice_span(audio)
                parts.append(_part(row, offset + start, offset + end))
                gain = np.float32(10 ** (rng.uniform(-2, 2) / 20))
                pieces += [audio * gain, np.zeros(_samples(rng.uniform(0.1, 0.6)), np.float32)]
        voice = np.concatenate(pieces)
        row, audio = drawn[-1]
        if row.domain in VOICES:
            return Composite(condition, voice, np.zeros_like(voice), parts)
        if not parts:
            return Composite(condition, np.zeros_like(audio), audio, [_part(row, 0, len(audio))])
        bed = np.resize(audio, len(voice))
        bed = bed * np.float32(rms(voice) / (rms(bed) + 1e-9) * 10 ** (-rng.uniform(*self._snr_db) / 20))
        return Composite(condition, voice, bed, [*parts, _part(row, 0, len(bed))])

    def splice(self, number: int, words_s: tuple[float, float] = (0.8, 4)) -> Composite:
        """The inserted words come from the host's source where it has that label, so a cut is all that they share."""
        rng, fake = self._rng("splice", number), bool(number % 2)
        host, first = self._draw("speech", False, rng)
        own = self._speech[host.source, False]
        _, second = self._draw("speech", False, rng, [row for row in own if row.speaker == host.speaker])
        paired = self._speech.get((host.source, True)) and self._speech[host.source, fake]
        inserted, words = self._draw("speech", fake, rng, paired or None)
        words = words[slice(*_voice_span(words))][: _samples(rng.uniform(*words_s))]
        pieces = [_faded(first[: _voice_span(first)[1]]), _faded(words), _faded(second[_voice_span(second)[0] :])]
        edges = np.cumsum([0, *map(len, pieces)])
        parts = [_part(row, *edges[place : place + 2]) for place, row in enumerate((host, inserted, host))]
        voice = np.concatenate(pieces)
        return Composite("splice", voice, np.zeros_like(voice), parts)

    def more_of(self, source: str, duration_s: float, rng: Rng) -> list[Samples]:
        """Real speech from that source, to that length or a little more."""
        pieces: list[Samples] = []
        while seconds(sum(map(len, pieces))) < duration_s:
            pieces.append(_faded(self._draw("speech", False, rng, self._speech[source, False])[1]))
        return pieces

    def _rng(self, condition: Condition, number: int) -> Rng:
        return np.random.default_rng([self._seed, CONDITIONS.index(condition), number])

    def _draw(
        self, content: Content, fake: bool, rng: Rng, among: list[Recording] | None = None
    ) -> tuple[Recording, Samples]:
        pool, label = self._pools.get((content, fake)), "fake" if fake else "real"
        if not pool:
            raise InputError(f"composites need {label} {content}, and the list has none")
        for _ in range(_ATTEMPTS):
            share = rng.random()
            row = among[int(share * len(among))] if among else pool[np.searchsorted(self._shares[content, fake], share)]
            audio = self._read(row)
            if len(audio) >= SAMPLE_RATE and (level := rms(audio)) > 1e-5:
                return row, audio * np.float32(_LEVEL / level)
        raise InputError(f"the list's {label} {content} is silent, or shorter than a second")


def _cumulative_shares(rows: list[Recording]) -> np.ndarray:
    """Sources count by the square root of their size, so that no large one decides."""
    sizes = Counter(row.source for row in rows)
    totals = np.cumsum([sizes[row.source] ** -0.5 for row in rows])
    return np.asarray(totals / totals[-1])


def _voice_span(audio: Samples) -> tuple[int, int]:
    frames = audio[: len(audio) // _ACTIVITY_FRAME * _ACTIVITY_FRAME].reshape(-1, _ACTIVITY_FRAME)
    power = np.square(frames).mean(axis=1)
    active = np.flatnonzero(power >= power.max() * 10 ** (-_ACTIVITY_RANGE_DB / 10))
    return int(active[0]) * _ACTIVITY_FRAME, int(active[-1] + 1) * _ACTIVITY_FRAME


def _faded(audio: Samples) -> Samples:
    ramp = np.minimum(1, np.arange(1, len(audio) + 1, dtype=np.float32) / _FADE)
    return np.asarray(audio * ramp * ramp[::-1])


def _part(row: Recording, start: int, end: int) -> Part:
    return Part(Component(row.domain, seconds(int(start)), seconds(int(end))), row.is_fake, row.source)


def _samples(duration_s: float) -> int:
    return int(duration_s * SAMPLE_RATE)
