"""A stretch of one channel that a reader can see and hear, with its stems."""

import hashlib
import io
import wave
from dataclasses import dataclass
from typing import Self

from earwitness.reports.picture import Picture, draw
from earwitness_core.audio import from_pcm16
from earwitness_core.vocabulary import Stem


@dataclass
class Track:
    stem: Stem
    picture: Picture
    wav: bytes = b""
    """Empty in an overview, which is too long to embed."""

    @classmethod
    def from_wav(cls, stem: Stem, wav: bytes) -> Self:
        with wave.open(io.BytesIO(wav)) as reader:
            audio = from_pcm16(reader.readframes(reader.getnframes()))
        return cls(stem, draw([audio], with_spectrogram=stem == "mixture"), wav)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.wav).hexdigest()


@dataclass
class Excerpt:
    channel: int
    start_s: float
    end_s: float
    tracks: list[Track]
    """The mixture first."""

    @property
    def size(self) -> int:
        return sum(len(track.wav) + sum(map(len, track.picture)) for track in self.tracks)

    def percent(self, position_s: float) -> float:
        """How far across the picture a moment lies."""
        share = (position_s - self.start_s) / max(self.end_s - self.start_s, 1e-3)
        return round(100 * min(1.0, max(0.0, share)), 2)

    @property
    def ticks_s(self) -> list[int]:
        """Up to eight round times for the axis, clear of its ends."""
        duration_s = self.end_s - self.start_s
        steps = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600)
        step = next((step for step in steps if duration_s / step <= 8), 86_400)
        ticks = range(int(self.start_s) // step * step, int(self.end_s) + 1, step)
        return [tick for tick in ticks if 3 < self.percent(tick) < 97]
