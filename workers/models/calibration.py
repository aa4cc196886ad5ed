"""Turns logits into odds, and a false-alarm budget into a bar."""

import math

from pydantic import BaseModel

from earwitness_core.vocabulary import Band

TAIL_SHARE = 0.1


class Line(BaseModel):
    """From a logit to a log-likelihood ratio."""

    slope: float
    bias: float


class Tail(BaseModel):
    """An exponential tail, fitted to the peak scores of real development audio."""

    start: float
    """The log odds that TAIL_SHARE of it exceeds."""
    scale: float
    """Above that, the share falls by a factor of e for each `scale`."""

    def bar(self, false_alarm_rate: float) -> float:
        return max(0.0, self.start + self.scale * math.log(TAIL_SHARE / false_alarm_rate))


class Tails(BaseModel):
    brief: Tail
    stream: Tail


class ExpertCalibration(BaseModel):
    lines: dict[Band, Line]
    screening: Tails
    confirmation: Tails | None = None
    """Fitted on investigations of the stretches that screening escalated. Without it, screening's bars confirm."""
    real_below: float
    keeps_budget: bool
    """Whether development data was enough to show that it can. If not, the expert raises no alerts."""


def saturation(duration_s: float, half_weight_s: float) -> float:
    """Clips of one voice share the expert's error on that voice, so more of them add less and less."""
    return duration_s / (duration_s + half_weight_s)


def probability(log_odds: float) -> float:
    return round(0.5 + 0.5 * math.tanh(log_odds / 2), 6)
