"""Cuts a clip where the content head's output changes, so that a few tokens can stand for all of it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from earwitness_core.audio import Samples
from workers.investigate.components import Component
from workers.models.spectrogram import FRAME_S

TICK_S = 0.1
FRAMES_PER_TICK = round(TICK_S / FRAME_S)
_MOST_STRETCHES = 8
_LEAST_GAIN = 2.0  # the gain of cutting a quarter of a second of silence from a voice


@dataclass(frozen=True)
class Segments:
    ticks: tuple[int, ...]
    """The edges of the stretches, from 0 to the clip's end."""
    presence: Samples
    """The mean probability of each content in each stretch."""

    def snap(self, component: Component) -> Component:
        """The nearest span that starts and ends on edges."""
        edges = np.array(self.ticks) * TICK_S
        first = int(np.abs(edges[:-1] - component.start_s).argmin())
        last = first + 1 + int(np.abs(edges[first + 1 :] - component.end_s).argmin())
        return Component(component.content, round(float(edges[first]), 1), round(float(edges[last]), 1))


def clock(tick: int) -> str:
    return f"{tick * TICK_S:.1f}"


def segments_of(content_frames: Samples) -> Segments:
    """Binary segmentation: each cut is the one that explains the most variance."""
    count = max(1, round(len(content_frames) / FRAMES_PER_TICK))
    frames = np.pad(content_frames, ((0, FRAMES_PER_TICK), (0, 0)), "edge")[: count * FRAMES_PER_TICK]
    levels = frames.reshape(count, FRAMES_PER_TICK, -1).mean(axis=1)
    ticks = [0, count]
    while len(ticks) <= _MOST_STRETCHES:
        gain, tick = max(_best_cut(levels, start, end) for start, end in pairwise(ticks))
        if gain < _LEAST_GAIN:
            break
        ticks = sorted([*ticks, tick])
    return Segments(tuple(ticks), np.stack([levels[start:end].mean(axis=0) for start, end in pairwise(ticks)]))


def _best_cut(levels: Samples, start: int, end: int) -> tuple[float, int]:
    if (length := end - start) < 2:
        return 0.0, start
    before = np.arange(1, length)
    excess = np.cumsum(levels[start:end] - levels[start:end].mean(axis=0), axis=0)[:-1]
    gains = np.square(excess).sum(axis=1) * length / (before * (length - before))
    return float(gains.max()), start + 1 + int(gains.argmax())
