"""The composite benchmark: four systems on C1, C2 and C3, and the search for spliced words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from earwitness.evaluation import events, metrics, systems
from earwitness.evaluation.report import Estimate
from earwitness.training.corpus.composer import Composite, Condition
from workers.investigate.components import Component
from workers.investigate.planner import search_turns
from workers.investigate.tools import Detection, Toolkit

MIXED: tuple[Condition, ...] = ("C1", "C2", "C3")
SYSTEMS = ("single_expert", "always_separate", "planner", "oracle")
_LONG_STRETCH_S = 2.0
_RESAMPLES = 2000


@dataclass(frozen=True)
class Outcome:
    condition: Condition
    fake: bool
    log_odds: dict[str, float]
    truth: list[Component]
    found: list[Component]
    boundary_errors_s: list[float]
    """Two for each long synthetic stretch that the planner caught."""
    si_sdr_gain_db: float | None


class ConditionReport(BaseModel):
    count: int
    macro_f1: dict[str, float]
    event_f1: float
    segment_f1: float
    median_boundary_error_s: float | None


class SpliceReport(BaseModel):
    count: int
    caught: float
    real_splices_called_fake: float
    caught_without_search: float
    real_splices_called_fake_without_search: float
    median_boundary_error_s: float | None


class CompositeReport(BaseModel):
    conditions: dict[str, ConditionReport]
    mean_macro_f1: dict[str, float]
    planner_gain: dict[str, Estimate]
    """Over each other system, in mean macro-F1. The interval resamples composites."""
    splices: SpliceReport
    voice_si_sdr_gain_db: float
    separator: str


def examine(kit: Toolkit, composite: Composite) -> Outcome:
    tools, truth = kit.open(composite.audio), [part.component for part in composite.parts]
    found = tools.components()
    log_odds = {"planner": systems.routed(tools, found)}
    if composite.condition == "splice":
        log_odds["without_search"] = log_odds["planner"]
        search_turns(tools)
        log_odds["planner"] = tools.log_odds
    errors_s = _boundary_errors_s(composite, tools.culprits())
    if composite.condition in MIXED:
        log_odds["oracle"] = systems.routed(tools, truth)
        log_odds["single_expert"] = systems.single_expert(tools, kit.calibration)
        log_odds["always_separate"] = systems.always_separate(tools, kit.calibration)
    gain_db = None
    if composite.voice.any() and composite.background.any():
        after, before = (metrics.si_sdr_db(composite.voice, one) for one in (tools.separate().voice, composite.audio))
        gain_db = after - before
    return Outcome(composite.condition, composite.is_fake, log_odds, truth, found, errors_s, gain_db)


def _boundary_errors_s(composite: Composite, culprits: Sequence[Detection]) -> list[float]:
    """A background spans the whole clip, so only voices have boundaries to find."""
    errors_s = []
    for true in (part.component for part in composite.parts if part.fake and part.component.is_voice):
        blamed = [one.component for one in culprits if one.component.is_voice and one.component.overlap_s(true)]
        if blamed and true.duration_s >= _LONG_STRETCH_S:
            errors_s += [abs(blamed[0].start_s - true.start_s), abs(blamed[0].end_s - true.end_s)]
    return errors_s


def build_report(outcomes: Sequence[Outcome], separator: str) -> CompositeReport:
    groups = {name: [one for one in outcomes if one.condition == name] for name in MIXED}
    conditions = {name: _condition_report(members) for name, members in groups.items()}
    means = {name: float(np.mean([one.macro_f1[name] for one in conditions.values()])) for name in SYSTEMS}
    return CompositeReport(
        conditions={str(name): report for name, report in conditions.items()},
        mean_macro_f1=means,
        planner_gain={
            name: Estimate(value=means["planner"] - means[name], interval=_gain_interval([*groups.values()], name))
            for name in SYSTEMS
            if name != "planner"
        },
        splices=_splice_report([one for one in outcomes if one.condition == "splice"]),
        voice_si_sdr_gain_db=float(np.mean([one.si_sdr_gain_db for one in outcomes if one.si_sdr_gain_db is not None])),
        separator=separator,
    )


def _said_fake(outcomes: Sequence[Outcome], system: str) -> metrics.Truth:
    return np.array([one.log_odds[system] > 0 for one in outcomes])


def _f1_of(outcomes: Sequence[Outcome], system: str) -> Callable[[np.ndarray], float]:
    fake, said = np.array([one.fake for one in outcomes]), _said_fake(outcomes, system)
    return lambda rows: metrics.macro_f1(fake[rows], said[rows])


def _gain_interval(groups: list[list[Outcome]], other: str) -> metrics.Interval:
    rng, gains = np.random.default_rng(0), np.zeros(_RESAMPLES)
    for members in groups:
        ours, theirs = _f1_of(members, "planner"), _f1_of(members, other)
        gains += [ours(rows) - theirs(rows) for rows in rng.integers(len(members), size=(_RESAMPLES, len(members)))]
    low, high = np.percentile(gains / len(groups), [2.5, 97.5])
    return float(low), float(high)


def _condition_report(outcomes: list[Outcome]) -> ConditionReport:
    scenes = [(one.truth, one.found) for one in outcomes]
    return ConditionReport(
        count=len(outcomes),
        macro_f1={name: _f1_of(outcomes, name)(np.arange(len(outcomes))) for name in SYSTEMS},
        event_f1=events.event_f1(scenes),
        segment_f1=events.segment_f1(scenes),
        median_boundary_error_s=_median_error_s(outcomes),
    )


def _splice_report(outcomes: list[Outcome]) -> SpliceReport:
    fake = np.array([one.fake for one in outcomes])
    searched, whole = _said_fake(outcomes, "planner"), _said_fake(outcomes, "without_search")
    return SpliceReport(
        count=len(outcomes),
        caught=searched[fake].mean(),
        real_splices_called_fake=searched[~fake].mean(),
        caught_without_search=whole[fake].mean(),
        real_splices_called_fake_without_search=whole[~fake].mean(),
        median_boundary_error_s=_median_error_s(outcomes),
    )


def _median_error_s(outcomes: list[Outcome]) -> float | None:
    errors_s = [error_s for one in outcomes for error_s in one.boundary_errors_s]
    return float(np.median(errors_s)) if errors_s else None
