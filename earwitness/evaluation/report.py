"""The figures of an evaluation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from earwitness.evaluation import metrics
from earwitness.evaluation.judges import Judges
from earwitness.evaluation.trials import Trial
from earwitness_core.results import ScanFailure
from earwitness_core.vocabulary import Content

_Scoring = Callable[[Trial], float | None]


class Estimate(BaseModel):
    value: float
    interval: metrics.Interval

    @classmethod
    def of_share(cls, count: int, total: int) -> Self:
        return cls(value=count / total, interval=metrics.wilson_interval(count, total))

    def __str__(self) -> str:
        return f"{self.value:.1%} [{self.interval[0]:.1%}, {self.interval[1]:.1%}]"


class Detection(BaseModel):
    eer: Estimate
    caught_at_1_percent: Estimate
    macro_f1: float
    """With a score of 0.5 or more taken as fake."""
    calibration_error: float
    log_loss_bits: float
    eer_on_sources_with_both_labels: float | None


class Outcomes(BaseModel):
    """Shares of the recordings of one label."""

    count: int
    called_real: Estimate
    uncertain: Estimate
    suspected: Estimate
    confirmed: Estimate
    median_suspected_after_s: float | None
    median_confirmed_after_s: float | None


class Group(BaseModel):
    real: int
    fake: int
    eer: float | None
    """A group with one label is measured against all recordings of the other."""
    called_fake: float
    real_outcomes: Outcomes | None


class DomainReport(BaseModel):
    scored_by: str
    detection: Detection | None
    """Of the scans' scores. They are those of `scored_by`, but for the few that `confirmed_by` raised."""
    confirmed_by: str | None
    confirmer_detection: Detection | None
    """Of `confirmed_by` alone, on every recording."""
    real: Outcomes | None
    fake: Outcomes | None
    uncertain: float
    by: dict[str, dict[str, Group]]


class Report(BaseModel):
    channel: str
    models: list[str]
    content_macro_f1: float | None
    domains: dict[str, DomainReport]
    failures: list[ScanFailure]


def build_report(
    trials: Sequence[Trial], failures: list[ScanFailure], channel: str, judges: Callable[[Content], Judges]
) -> Report:
    domains = grouped(trials, lambda trial: trial.recording.domain)
    truth, heard = (
        np.array([trial.recording.domain for trial in trials]),
        np.array([trial.result.content or "" for trial in trials]),
    )
    return Report(
        channel=channel,
        models=sorted({model for trial in trials for model in trial.result.models}),
        content_macro_f1=metrics.macro_f1(truth, heard) if len(domains) > 1 else None,
        domains={
            domain: _domain_report(members, judges(members[0].recording.domain)) for domain, members in domains.items()
        },
        failures=failures,
    )


def grouped(trials: Sequence[Trial], key: Callable[[Trial], str]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return {name: members for name, members in sorted(groups.items()) if name}


def _scan_score(trial: Trial) -> float | None:
    return trial.result.score


def truth_and_scores(
    trials: Sequence[Trial], score_of: _Scoring = _scan_score
) -> tuple[metrics.Truth, metrics.Scores] | None:
    """None unless both labels occur. A recording with no signal counts as undecided, not as left out."""
    fake = np.array([trial.recording.is_fake for trial in trials], bool)
    scores = np.array([0.5 if score is None else score for score in map(score_of, trials)])
    return (fake, scores) if 0 < fake.sum() < len(fake) else None


def _domain_report(trials: list[Trial], judges: Judges) -> DomainReport:
    labels = grouped(trials, lambda trial: trial.recording.label)

    def by(column: str) -> dict[str, Group]:
        return {
            name: _group(members, labels)
            for name, members in grouped(trials, lambda trial: getattr(trial.recording, column)).items()
        }

    return DomainReport(
        scored_by=judges.scores,
        detection=_detection(trials),
        confirmed_by=judges.confirms,
        confirmer_detection=_detection(trials, lambda trial: trial.outside_score) if judges.confirms else None,
        real=_outcomes(labels.get("real", [])),
        fake=_outcomes(labels.get("fake", [])),
        uncertain=float(np.mean([trial.result.verdict == "uncertain" for trial in trials])),
        by={column: by(column) for column in ("source", "generator", "channel", "vendor", "language", "sex", "age")},
    )


def _detection(trials: list[Trial], score_of: _Scoring = _scan_score) -> Detection | None:
    if (labelled := truth_and_scores(trials, score_of)) is None:
        return None
    fake, scores = labelled

    def estimate(metric: Callable[[metrics.Truth, metrics.Scores], float]) -> Estimate:
        sources = [trial.recording.source for trial in trials]
        return Estimate(value=metric(fake, scores), interval=metrics.source_interval(metric, fake, scores, sources))

    paired = [
        members
        for members in grouped(trials, lambda trial: trial.recording.source).values()
        if truth_and_scores(members)
    ]
    return Detection(
        eer=estimate(metrics.equal_error_rate),
        caught_at_1_percent=estimate(metrics.caught_at),
        macro_f1=metrics.macro_f1(fake, scores >= 0.5),
        calibration_error=metrics.calibration_error(fake, scores),
        log_loss_bits=metrics.log_loss_bits(fake, scores),
        eer_on_sources_with_both_labels=_eer([trial for members in paired for trial in members], score_of),
    )


def _outcomes(trials: list[Trial]) -> Outcomes | None:
    if not trials:
        return None

    def share(count: int) -> Estimate:
        return Estimate.of_share(count, len(trials))

    delays = [trial.suspected_after_s for trial in trials if trial.suspected_after_s is not None]
    confirmations = [trial.confirmed_after_s for trial in trials if trial.confirmed_after_s is not None]
    return Outcomes(
        count=len(trials),
        called_real=share(sum(trial.result.verdict == "real" for trial in trials)),
        uncertain=share(sum(trial.result.verdict == "uncertain" for trial in trials)),
        suspected=share(len(delays)),
        confirmed=share(len(confirmations)),
        median_suspected_after_s=float(np.median(delays)) if delays else None,
        median_confirmed_after_s=float(np.median(confirmations)) if confirmations else None,
    )


def _group(members: list[Trial], labels: dict[str, list[Trial]]) -> Group:
    fakes = sum(trial.recording.is_fake for trial in members)
    others = labels.get("real", []) if fakes == len(members) else labels.get("fake", []) if not fakes else []
    return Group(
        real=len(members) - fakes,
        fake=fakes,
        eer=_eer(members + others),
        called_fake=float(np.mean([trial.result.verdict == "fake" for trial in members])),
        real_outcomes=_outcomes([trial for trial in members if not trial.recording.is_fake]),
    )


def _eer(trials: list[Trial], score_of: _Scoring = _scan_score) -> float | None:
    labelled = truth_and_scores(trials, score_of)
    return metrics.equal_error_rate(*labelled) if labelled else None
