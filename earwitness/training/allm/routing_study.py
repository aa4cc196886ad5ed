"""`earwitness evaluate --composites N --orchestrator allm`: how well the model directs the tools."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from rich import box
from rich.table import Table

from earwitness import terminal
from earwitness.evaluation import events, metrics, systems
from earwitness.evaluation.composites import MIXED
from earwitness.training.allm.asking import Asking, reasons, show_reasons
from earwitness.training.corpus.composer import Composer, Composite, Condition
from earwitness.training.corpus.manifest import Recording
from earwitness_core.errors import OrchestratorError
from earwitness_core.settings import Settings
from earwitness_core.vocabulary import Content
from workers.investigate.components import Component
from workers.investigate.planner import needs_separation


class Route(NamedTuple):
    separates: bool
    experts: frozenset[Content]

    @classmethod
    def of(cls, components: Sequence[Component], separates: bool) -> Self:
        return cls(separates, frozenset(component.content for component in components))


@dataclass(frozen=True)
class Attempt:
    route: Route | None
    """None if the trajectory did not parse."""
    components: list[Component]
    is_right: bool


@dataclass(frozen=True)
class Outcome:
    condition: Condition
    fake: bool
    oracle: Attempt
    planner: Attempt
    allm: Attempt
    failure: OrchestratorError | None
    elapsed_s: float
    cpu_s: float


class Match(BaseModel):
    """The shares that agree with the oracle."""

    separation: float
    experts: float
    both: float


class SystemReport(BaseModel):
    match: Match
    macro_f1: dict[str, float]
    """Strict: a trajectory that does not parse is a wrong answer."""
    mean_macro_f1: float
    event_f1: float


class RoutingReport(BaseModel):
    model: str
    count: int
    parsed: float
    failures: dict[str, int]
    systems: dict[str, SystemReport]
    swapped: Match
    """The audio is all that the model is given, so its route for the next composite is the route that it takes when
    that audio is swapped in."""
    chance: Match
    """Of the oracle's own routes, shuffled."""
    median_s: float
    median_cpu_s: float


def run(recordings: Sequence[Recording], count: int, seed: int, as_json: bool, settings: Settings) -> int:
    composer = Composer(recordings, seed)
    composer.check()
    asking, keys = Asking(settings), list(product(MIXED, range(count)))
    outcomes = list(asking.each(lambda key: examine(asking, composer.compose(*key)), keys, "composites"))
    report = build_report(outcomes, asking.orchestrator.name)
    if as_json:
        print(report.model_dump_json())
    else:
        _show(report)
    return 0


def examine(asking: Asking, composite: Composite) -> Outcome:
    tools, began, began_cpu = asking.stages.toolkit.open(composite.audio), time.monotonic(), time.process_time()
    driven = asking.attempt(partial(asking.orchestrator.drive, tools))
    elapsed_s, cpu_s = time.monotonic() - began, time.process_time() - began_cpu
    if isinstance(driven, OrchestratorError):
        allm, failure = Attempt(None, [], False), driven
    else:
        route = Route.of(driven.scored, tools.is_separated)
        allm, failure = Attempt(route, driven.scored, tools.is_fake == composite.is_fake), None

    def planned(components: list[Component]) -> Attempt:
        is_right = (systems.routed(tools, components) > 0) == composite.is_fake
        return Attempt(Route.of(components, needs_separation(components)), components, is_right)

    oracle, planner = planned([part.component for part in composite.parts]), planned(tools.components())
    return Outcome(composite.condition, composite.is_fake, oracle, planner, allm, failure, elapsed_s, cpu_s)


def build_report(outcomes: Sequence[Outcome], model: str) -> RoutingReport:
    shuffled = [outcomes[place] for place in np.random.default_rng(0).permutation(len(outcomes))]
    truths = [one.oracle.route for one in outcomes]
    kinds = list(dict.fromkeys(truths))
    return RoutingReport(
        model=model,
        count=len(outcomes),
        parsed=float(np.mean([one.failure is None for one in outcomes])),
        failures=reasons([one.failure for one in outcomes]),
        systems={name: _system_report(outcomes, name) for name in ("allm", "planner", "oracle")},
        swapped=_match([(shuffled[at - 1].oracle.route, one.allm.route) for at, one in enumerate(shuffled)]),
        chance=_match(
            list(product(kinds, kinds)), [truths.count(a) * truths.count(b) for a, b in product(kinds, kinds)]
        ),
        median_s=float(np.median([one.elapsed_s for one in outcomes])),
        median_cpu_s=float(np.median([one.cpu_s for one in outcomes])),
    )


def _system_report(outcomes: Sequence[Outcome], name: str) -> SystemReport:
    attempts: list[Attempt] = [getattr(one, name) for one in outcomes]
    fake, right = np.array([(one.fake, attempt.is_right) for one, attempt in zip(outcomes, attempts, strict=True)]).T
    conditions = np.array([one.condition for one in outcomes])
    f1 = {str(kind): metrics.macro_f1(fake[conditions == kind], (fake == right)[conditions == kind]) for kind in MIXED}
    pairs = [(one.oracle, attempt) for one, attempt in zip(outcomes, attempts, strict=True)]
    return SystemReport(
        match=_match([(true.route, taken.route) for true, taken in pairs]),
        macro_f1=f1,
        mean_macro_f1=float(np.mean(list(f1.values()))),
        event_f1=events.event_f1([(true.components, taken.components) for true, taken in pairs]),
    )


def _match(pairs: Sequence[tuple[Route | None, Route | None]], weights: list[int] | None = None) -> Match:
    agreed = [
        (true.separates == taken.separates, true.experts == taken.experts, true == taken)
        if true and taken
        else (0, 0, 0)
        for true, taken in pairs
    ]
    return Match(**dict(zip(Match.model_fields, np.average(agreed, axis=0, weights=weights), strict=True)))


def _show(report: RoutingReport) -> None:
    terminal.out.print(f"{terminal.printable(report.model)}: {report.parsed:.1%} of {report.count} trajectories parse")
    show_reasons(report.failures)
    table = Table("", "separation", "experts", "both", "event F1", *MIXED, "mean", box=box.SIMPLE_HEAD, padding=0)
    for name, system in report.systems.items():
        figures = (system.event_f1, *system.macro_f1.values(), system.mean_macro_f1)
        table.add_row(name, *_shares(system.match), *(f"{100 * figure:.1f}" for figure in figures))
    table.add_row("swapped audio", *_shares(report.swapped))
    table.add_row("chance", *_shares(report.chance))
    table.caption = "agreement with the oracle; event F1; strict macro-F1"
    terminal.out.print(table)
    terminal.out.print(f"The median trajectory, with its tools, took {report.median_s:.1f} s.")


def _shares(match: Match) -> list[str]:
    return [f"{share:.1%}" for share in match.model_dump().values()]
