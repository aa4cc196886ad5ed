"""Turns one leg's audio and holes, at the sender's own rate, into clips."""

import math
from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.messages import Clip
from streamer.clipping.keypad import HELD_SAMPLES
from streamer.clipping.windowing import Windower
from streamer.media.concealment import bridge
from streamer.media.gaps import LOSS_NOTE, Gap
from streamer.media.resample import Resampler

_LOOK_AHEAD_S = HELD_SAMPLES / SAMPLE_RATE + 0.019
"""What the resampler and keypad blanking need to see of the next second, up to a packet's end."""
_LONGEST_CONCEALED_S = 0.125
_MOST_CONCEALED_IN_A_SECOND_S = 0.3


class ClipWriter:
    """Packets are gathered, and converted only when they complete a clip: that is most of a call's cost."""

    def __init__(self, windower: Windower, send: Callable[[Clip], None]) -> None:
        self._windower, self._send = windower, send
        self._resampler = Resampler()
        self._gathered: list[Samples] = []
        self._recent: deque[Samples] = deque(maxlen=3)
        self._rate, self._channels = 8000, 1
        self._due_s = 1 + _LOOK_AHEAD_S
        self._converted = 0
        self._open_loss_s = self._concealed_s = 0.0
        self.position_s = 0.0

    @property
    def due_in_s(self) -> float:
        """How much more audio completes a clip."""
        return self._due_s - self.position_s

    def audio(self, block: Samples, rate: int) -> None:
        """`block` has shape (samples, channels)."""
        if rate != self._rate or block.shape[1] != self._channels:
            self.convert()
            self._rate, self._channels = rate, block.shape[1]
            self._recent.clear()
        if self._open_loss_s:
            self._conceal(block)
        self._recent.append(block)
        self._gathered.append(block)
        self.position_s += len(block) / rate
        if self.position_s >= self._due_s:
            self.convert()

    def silence(self, duration_s: float) -> None:
        samples = round(duration_s * self._rate)
        for start in range(0, samples, self._rate):
            self.audio(np.zeros((min(self._rate, samples - start), self._channels), np.float32), self._rate)

    def loss(self, duration_s: float) -> None:
        """A little is concealed. More is a gap, since a second that is mostly made up proves nothing."""
        self._concealed_s += duration_s
        if self._open_loss_s + duration_s > _LONGEST_CONCEALED_S or self._concealed_s > _MOST_CONCEALED_IN_A_SECOND_S:
            self.gap(duration_s, LOSS_NOTE)
        else:
            self._open_loss_s += duration_s
            self.position_s += duration_s

    def gap(self, duration_s: float, note: str) -> None:
        self._drain()
        self.position_s += duration_s
        samples = max(1, round(self.position_s * SAMPLE_RATE) - self._converted)
        self._converted += samples
        self._open_loss_s = 0.0
        self._recent.clear()
        self._emit(self._windower.skip(Gap(samples, note)))

    def key_pressed(self) -> None:
        self.convert()
        self._windower.key_pressed()

    def finish(self, cut_short: str | None) -> None:
        self._drain()
        self._emit(self._windower.finish(cut_short))

    def _conceal(self, after: Samples) -> None:
        before = np.concatenate([after[:0], *self._recent])
        self._gathered.append(bridge(before, after, round(self._open_loss_s * self._rate), self._rate))
        self._recent.append(self._gathered[-1])
        self._open_loss_s = 0.0

    def convert(self) -> None:
        """Hands what has been gathered to the windower."""
        if self._gathered:
            audio, self._gathered = np.concatenate(self._gathered), []
            self._window(self._resampler.push_array(audio, self._rate))
        if self.position_s >= self._due_s:
            self._due_s, self._concealed_s = math.floor(self.position_s - _LOOK_AHEAD_S) + 1 + _LOOK_AHEAD_S, 0.0

    def _drain(self) -> None:
        self.convert()
        self._window(self._resampler.flush())

    def _window(self, blocks: Iterable[Samples]) -> None:
        for block in blocks:
            self._converted += len(block)
            self._emit(self._windower.push(block))

    def _emit(self, clips: Iterable[Clip]) -> None:
        for clip in clips:
            self._send(clip)
