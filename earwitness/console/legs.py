"""What the wall knows of one leg: its last scores, and whether it is being heard."""

from typing import Literal

from earwitness_core.audio import CLIP_SAMPLES, SAMPLE_RATE, seconds
from earwitness_core.messages import Leg, Score
from earwitness_core.results import StreamEvent
from earwitness_core.vocabulary import Content
from workers.calibration import probability

Status = Literal["stalled", "skipping", "dead_air", "lagging", "live", "ended"]
"""Worst first."""

MARKS = 90
_LEVELS, _AWAITED, _LOST = b"0123456789", b" ", b"?"
_OTHER_MARKS = {"no_signal": b".", "mirror": b"=", "gap": _LOST}
_SKIPPING_FOR_S = 30


class LegView:
    def __init__(self, leg: Leg, now: float) -> None:
        self.leg, self.heard_at = leg, now
        self.content: Content | None = None
        self.note = ""
        self.is_mirror = self.has_ended = self.has_stalled = self.is_dead_air = False
        self.not_analysed_s = self._gaps_s = self._lost_at = 0.0
        self._began_at, self._end_sample = leg.started_at.timestamp(), 0
        self._marks = bytearray(_AWAITED * MARKS)
        """One for each second up to `_end_sample`: 0 to 9 from real to synthetic, or one of the others."""

    def add(self, score: Score, now: float) -> None:
        if score.end_sample > self._end_sample:
            self.heard_at, self.has_stalled, self.is_mirror = now, False, score.kind == "mirror"
        if score.reading:
            self.add_reading(score.start_sample, score.end_sample, score.reading.content, score.reading.evidence)
            self.is_dead_air = False
        elif score.kind == "end":
            self.has_ended = True
        else:
            repeated = self.mark(score.start_sample, score.end_sample, _OTHER_MARKS[score.kind])
            if score.kind == "gap" and not repeated:
                self._gaps_s += seconds(score.samples)
                self.not_analysed_s = max(self.not_analysed_s, self._gaps_s)
                self.note, self._lost_at = score.note, now

    def add_reading(self, start_sample: int, end_sample: int, content: Content, evidence: float) -> None:
        if end_sample >= self._end_sample:
            self.content = content
        level = min(9, int(10 * probability(evidence / 2)))
        self.mark(start_sample, end_sample, _LEVELS[level : level + 1])

    def add_event(self, event: StreamEvent) -> None:
        start_sample, end_sample = round(event.start_s * SAMPLE_RATE), round(event.end_s * SAMPLE_RATE)
        self.not_analysed_s = max(self.not_analysed_s, event.not_analysed_s)
        is_current = end_sample >= self._end_sample - 5 * CLIP_SAMPLES
        if event.event == "gap":
            self.mark(start_sample, end_sample, _LOST)
            self.note, self._lost_at = event.note, max(self._lost_at, event.issued_at.timestamp())
        elif event.event == "end":
            self.has_ended = True
        elif event.event == "stall":
            self.has_stalled = end_sample >= self._end_sample
        elif event.event == "dead_air" and is_current:
            self.is_dead_air = True
        self.mark(end_sample, end_sample, _AWAITED)

    def mark(self, start_sample: int, end_sample: int, mark: bytes) -> bool:
        """Scores come in any order. Returns whether the span already had this mark."""
        if end_sample > self._end_sample:
            shift = min(MARKS, _clips(end_sample) - _clips(self._end_sample))
            self._marks = self._marks[shift:] + _AWAITED * shift
            self._end_sample = end_sample
        offset = MARKS - _clips(self._end_sample)
        start, end = max(0, start_sample // CLIP_SAMPLES + offset), max(0, _clips(end_sample) + offset)
        if start_sample >= end_sample:
            return False
        repeated = self._marks[start:end] == mark * (end - start)
        self._marks[start:end] = mark * (end - start)
        return repeated

    @property
    def position_s(self) -> float:
        return seconds(self._end_sample)

    def lag_s(self, now: float) -> float:
        """How far the newest score is behind the clock."""
        return 0.0 if self.has_ended else max(0.0, now - self._began_at - self.position_s)

    def status(self, now: float, stall_after_s: float) -> Status:
        if self.has_ended:
            return "ended"
        if self.has_stalled or now - self.heard_at > stall_after_s:
            return "stalled"
        if now - self._lost_at < _SKIPPING_FOR_S:
            return "skipping"
        if self.is_dead_air:
            return "dead_air"
        return "lagging" if self.lag_s(now) > stall_after_s else "live"

    def timeline(self, now: float, status: Status) -> str:
        """A stalled leg keeps scrolling, and fills with what is not being heard."""
        missed = min(MARKS, int(now - self.heard_at)) if status == "stalled" else 0
        return (self._marks[missed:] + _LOST * missed).decode()


def _clips(samples: int) -> int:
    return -(-samples // CLIP_SAMPLES)
