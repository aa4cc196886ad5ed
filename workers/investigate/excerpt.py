"""Some of a leg's clips, joined end to end, with the way between their time and the leg's."""

from collections.abc import Sequence

import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples, from_pcm16
from earwitness_core.messages import Clip


class Excerpt:
    def __init__(self, clips: Sequence[Clip]) -> None:
        self.audio: Samples = np.concatenate([from_pcm16(clip.own_pcm) for clip in clips])
        self._starts = np.array([clip.start_sample for clip in clips])
        self._offsets = np.cumsum([0, *(clip.samples for clip in clips)])
        self.start_sample, self.end_sample = clips[0].start_sample, clips[-1].end_sample

    def local_s(self, sample: int) -> float:
        clip = max(0, int(np.searchsorted(self._starts, sample, "right")) - 1)
        offset = np.clip(self._offsets[clip] + sample - self._starts[clip], 0, self._offsets[clip + 1])
        return float(offset) / SAMPLE_RATE

    def leg_span(self, start_s: float, end_s: float) -> tuple[int, int]:
        start, end = (min(max(0, round(time_s * SAMPLE_RATE)), len(self.audio)) for time_s in (start_s, end_s))
        first = int(np.searchsorted(self._offsets[:-1], start, "right")) - 1
        last = max(first, int(np.searchsorted(self._offsets[:-1], end, "left")) - 1)
        shifts = self._starts - self._offsets[:-1]
        return start + int(shifts[first]), max(start, end) + int(shifts[last])

    def on_timeline(self, audio: Samples) -> Samples:
        """`audio`, which is as long as the excerpt, with silence where clips were left out."""
        spread = np.zeros(self.end_sample - self.start_sample, np.float32)
        for start, piece in zip(self._starts - self.start_sample, np.split(audio, self._offsets[1:-1]), strict=True):
            spread[start : start + len(piece)] = piece
        return spread
