"""The verdict on a whole leg, or on several, from what their trackers have gathered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from earwitness_core.audio import CLIP_SAMPLES, seconds
from earwitness_core.results import Finding
from earwitness_core.vocabulary import VOICES, Content, Verdict
from workers.models.calibration import REFERENCE_S, Calibration, probability
from workers.track.runs import Point

_STRETCH_CLIPS = 8


class Tally(BaseModel):
    """The odds that some stretch of a layer is fake: the mean of its stretches' odds, which length does not inflate."""

    recent: list[tuple[float, float]] = []
    """The evidence and the seconds of the latest clips."""
    log_total: float = 0.0
    stretches: int = 0
    samples: dict[Content, int] = {}
    start_sample: int = 0
    end_sample: int = 0

    def add(self, point: Point, calibration: Calibration) -> None:
        if not self.recent:
            self.start_sample = point.start_sample
        self.end_sample = point.end_sample
        self.samples[point.content] = self.samples.get(point.content, 0) + point.end_sample - point.start_sample
        self.recent = [*self.recent[1 - _STRETCH_CLIPS :], (point.llr, point.duration_s)]
        if len(self.recent) == _STRETCH_CLIPS:
            latest = self._latest(calibration)
            self.log_total = float(np.logaddexp(self.log_total, latest)) if self.stretches else latest
            self.stretches += 1

    def finding(self, channel: int, calibration: Calibration) -> "Heard":
        content = max(self.samples, key=self.samples.__getitem__)
        log_odds = self.log_total - float(np.log(self.stretches)) if self.stretches else self._latest(calibration)
        finding = Finding(
            start_s=seconds(self.start_sample),
            end_s=seconds(self.end_sample),
            channel=channel,
            content=content,
            verdict="real" if log_odds < calibration.experts[content].real_below else "uncertain",
            score=probability(log_odds),
        )
        return Heard(finding, seconds(sum(self.samples.values())))

    def _latest(self, calibration: Calibration) -> float:
        duration_s = sum(clip_s for _, clip_s in self.recent)
        mean = sum(evidence * clip_s for evidence, clip_s in self.recent) / duration_s
        return calibration.log_odds(mean, duration_s)


class Heard(NamedTuple):
    finding: Finding
    foreground_s: float
    """How long it was the foreground; 0 for what lay under a voice."""


class Standing(BaseModel):
    """An incident that was not dismissed."""

    confirmed: bool
    score: float
    explanation: str = ""

    @property
    def rank(self) -> tuple[bool, float]:
        return self.confirmed, self.score


class Judgement(NamedTuple):
    verdict: Verdict
    score: float | None
    explanation: str


def judge(
    heard: Sequence[Heard], incidents: Sequence[Standing], calibration: Calibration, suspicion_budget: float
) -> Judgement:
    if not heard:
        return Judgement("no_signal", None, "There is only silence or tones to judge.")
    deciding = _deciding(heard, calibration, suspicion_budget)
    worst = max(deciding, key=lambda finding: finding.score)
    if incidents:
        strongest = max(incidents, key=lambda incident: incident.rank)
        others = f" There are {len(incidents)} incidents in all." if len(incidents) > 1 else ""
        if strongest.confirmed:
            return Judgement("fake", max(worst.score, strongest.score), strongest.explanation + others)
        return Judgement("uncertain", worst.score, strongest.explanation + others)
    doubtful = max((one for one in deciding if one.verdict != "real"), key=lambda one: one.score, default=None)
    if doubtful is None:
        explanation = f"The {worst.content} scores as real ({worst.score:.2f}), and no stretch stands as suspicious."
        return Judgement("real", worst.score, explanation)
    reason = "no stretch was confirmed as synthetic"
    if not calibration.experts[doubtful.content].keeps_budget:
        reason = f"the {doubtful.content} expert is not reliable enough to call it fake"
    explanation = f"The {doubtful.content} scores {doubtful.score:.2f}: too high to call real, and {reason}."
    return Judgement("uncertain", worst.score, explanation)


def _deciding(heard: Sequence[Heard], calibration: Calibration, suspicion_budget: float) -> list[Finding]:
    """A call is judged by its voices, not by the noise around them, unless that noise is itself suspicious."""
    total_s = sum(one.foreground_s for one in heard)
    least_s = min(total_s / 4, seconds(4 * CLIP_SAMPLES))
    voices = [one for one in heard if one.finding.content in VOICES and one.foreground_s >= least_s]

    def matters(one: Heard) -> bool:
        bar = calibration.experts[one.finding.content].threshold(suspicion_budget, REFERENCE_S)
        is_programme = one.finding.content == "music" and one.foreground_s > total_s / 2
        return one in voices or is_programme or one.finding.score >= probability(bar)

    return [one.finding for one in heard if not voices or matters(one)]
