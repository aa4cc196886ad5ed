"""The recent evidence of one layer of a leg (its voice, or its background), and the stretches in it."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.vocabulary import VOICES, Content
from workers.models.calibration import Calibration

Layer = Literal["voice", "background"]

LONGEST_STRETCH = 16
SHORTEST_STRETCH_S = 4.0
"""Real speech has odd bursts of a second or two. Only a whole recording may be judged on less."""
_SHORTEST_WHOLE_S = 1.5
CONTEXT = 8
MAX_AGE_S = 120
"""Older clips leave the evidence, so that an investigation never asks for audio that has expired."""


def layer_of(content: Content) -> Layer:
    return "voice" if content in VOICES else "background"


class Point(NamedTuple):
    start_sample: int
    end_sample: int
    content: Content
    llr: float
    clip_ref: int

    @property
    def duration_s(self) -> float:
        return (self.end_sample - self.start_sample) / SAMPLE_RATE


class Stretch(NamedTuple):
    start_sample: int
    end_sample: int
    content: Content
    log_odds: float


def weigh(points: Sequence[Point], calibration: Calibration) -> Stretch:
    duration_s = sum(point.duration_s for point in points)
    mean = sum(point.llr * point.duration_s for point in points) / duration_s
    content = Counter(point.content for point in points).most_common(1)[0][0]
    return Stretch(points[0].start_sample, points[-1].end_sample, content, calibration.log_odds(mean, duration_s))


class Evidence(BaseModel):
    points: list[Point] = []
    judged_s: float = 0.0
    spent_until: int = 0
    """Clips before this sample belong to a closed incident, and cannot open another."""

    def add(self, point: Point) -> None:
        oldest = point.end_sample - MAX_AGE_S * SAMPLE_RATE
        kept = [past for past in self.points[1 - LONGEST_STRETCH - CONTEXT :] if past.start_sample >= oldest]
        self.points = [*kept, point]
        self.judged_s += point.duration_s

    def strongest(self, calibration: Calibration, ended: bool = False) -> Stretch | None:
        """Of the stretches that end now, the one most likely to be fake: a windowed form of the CUSUM test."""
        shortest_s = min(SHORTEST_STRETCH_S, max(_SHORTEST_WHOLE_S, self.judged_s)) if ended else SHORTEST_STRETCH_S
        total = duration_s = 0.0
        best: tuple[float, int] | None = None
        for count, point in enumerate(reversed(self.points[-LONGEST_STRETCH:]), 1):
            if point.start_sample < self.spent_until:
                break
            total += point.llr * point.duration_s
            duration_s += point.duration_s
            if duration_s >= shortest_s - 1e-6:
                candidate = (calibration.log_odds(total / duration_s, duration_s), count)
                best = max(best or candidate, candidate)
        return weigh(self.points[-best[1] :], calibration) if best else None

    def between(self, start_sample: int, end_sample: int) -> list[Point]:
        return [point for point in self.points if start_sample <= point.start_sample < end_sample]
