"""Fits an imported model's lines, its blend with the host, and its bars."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from earwitness.adaptation.fitting import LEAST_CALLS, LEAST_SPEECH_S, cautious_tail
from earwitness.importing.calibration_set import voice_of
from earwitness.importing.listening import Heard
from earwitness.logistic import Floats, fit_logistic
from earwitness.training.corpus.manifest import Recording
from earwitness.training.fit_calibration import fit_calibration, higher_tail, source_weights, trial_of
from workers.models.calibration import TAIL_SHARE, ExpertCalibration, Line, Tail
from workers.models.imported import Blend
from workers.models.imported_detector import SPEECH
from workers.models.manifest import Manifest

_LOGIT_SPREAD = 3
"""About that of the bundled network, which the priors of the fits suit. Other models' logits come in any size."""
_LEAST_ESCALATED = 10
_UNDECIDED = -0.05
"""The score in a band where the model showed no skill: below every bar, and too high to be called real."""


class Fitted(NamedTuple):
    expert: ExpertCalibration
    """With its lines and its bar for `real`."""
    wholes: list[tuple[Recording, float]]
    """The log odds of each version of each recording."""
    peaks: dict[Recording, float]
    """The highest that the tracker would reach, in any version."""


def fit_expert(manifest: Manifest, heard: Sequence[Heard], logits: Sequence[Floats], with_combs: bool) -> Fitted:
    gain, centre = _scaling(logits)
    scored = [one.scored(gain * (values - centre), with_combs) for one, values in zip(heard, logits, strict=True)]
    # The other experts' bars were fitted under the host's half weight, so that stays.
    fitted = fit_calibration(manifest, scored, [], manifest.half_weight_s)
    trials, expert = [trial for one in scored if (trial := trial_of(fitted, one))], fitted.experts["speech"]
    expert.lines = {
        band: Line(slope=line.slope * gain, comb=line.comb, bias=line.bias - line.slope * gain * centre)
        if line.slope
        else Line(slope=0, bias=_UNDECIDED)
        for band, line in expert.lines.items()
    }
    expert.real_below = min(expert.real_below, 2 * _UNDECIDED)
    wholes = [(trial.recording, trial.log_odds) for trial in trials]
    return Fitted(expert, wholes, highest((trial.recording, trial.peak_log_odds) for trial in trials))


def fit_blend(heard: Sequence[Heard], logits: Sequence[Floats]) -> Blend:
    """The combs and the band are in the fit, since the lines will add them."""
    gain = _scaling(logits)[0]
    design = np.array(
        [
            [
                gain * values.mean(),
                *(part[:, SPEECH].mean() for part in (host.llrs, host.comb_llrs)),
                host.narrow.mean(),
            ]
            for (_, host, _), values in zip(heard, logits, strict=True)
        ]
    )
    recordings = [one.recording for one in heard]
    fit = fit_logistic(
        np.column_stack([design - design.mean(axis=0), np.ones(len(design))]),
        [row.is_fake for row in recordings],
        source_weights(recordings),
        non_negative=(True, True, True, False, False),
    )
    return Blend(imported=gain * fit.coefficients[0], host=fit.coefficients[1])


def highest(scored: Iterable[tuple[Recording, float]]) -> dict[Recording, float]:
    return dict(sorted(scored, key=lambda pair: pair[1]))


class Support(NamedTuple):
    """How much the real audio can show."""

    full_voices: int
    """Different voices with enough speech to stand for a call."""
    median_speech_s: float

    @classmethod
    def of(cls, heard: Sequence[Heard], hop_s: float) -> "Support":
        speech_s = highest((one.recording, len(one.outputs) * hop_s) for one in heard if not one.recording.is_fake)
        full = {voice_of(row) for row, duration_s in speech_s.items() if duration_s >= LEAST_SPEECH_S}
        return cls(len(full), float(np.median(list(speech_s.values()))))

    @property
    def is_provisional(self) -> bool:
        return self.full_voices < LEAST_CALLS


def safe_tail(peaks: Iterable[float], support: Support, standing: Tail) -> Tail:
    """Of real recordings. `standing` is the host's, below which too small a set cannot take the bar."""
    tail = cautious_tail(np.array(list(peaks)))
    # A call has more chances of a high score than a short clip has.
    tail.start += tail.scale * math.log(max(1, 2 * LEAST_SPEECH_S / support.median_speech_s))
    return higher_tail([tail, standing]) if support.is_provisional else tail


def shows_tail(answers: Mapping[Recording, float]) -> bool:
    """Whether enough real recordings were escalated for their answers alone to set a bar."""
    escalated = sum(map(math.isfinite, answers.values()))
    return escalated >= _LEAST_ESCALATED and escalated > TAIL_SHARE * len(answers) + 1


def _scaling(logits: Sequence[Floats]) -> tuple[float, float]:
    values = np.concatenate(logits)
    return _LOGIT_SPREAD / float(values.std()), float(values.mean())
