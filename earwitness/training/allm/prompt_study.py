"""`earwitness evaluate --prompt`: what the model's opinion of the nearest exemplars adds to the expert."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from rich import box
from rich.table import Table

from earwitness import terminal
from earwitness.evaluation import metrics
from earwitness.isolation import isolated
from earwitness.training.allm.asking import Asking, reasons, show_reasons
from earwitness.training.corpus.composer import read_recording
from earwitness.training.corpus.manifest import Recording
from earwitness_core.errors import InputError, OrchestratorError
from earwitness_core.results import Opinion, ScanFailure
from earwitness_core.settings import Settings
from workers.investigate.allm.iclad.case import Prompt
from workers.investigate.components import Component
from workers.investigate.tools import NoSignalError


class Outcome(NamedTuple):
    fake: bool
    log_odds: float
    unfamiliar: bool
    opinion: Opinion | OrchestratorError


class Figures(BaseModel):
    """Macro-F1."""

    count: int
    expert: float
    opinion: float
    """The model's label alone. A reply that is not valid is wrong."""
    routed: float
    """As in the paper: the model's label for unfamiliar audio, and the expert's for the rest."""
    weighted: float
    """As in an alert: the opinion moves the score of unfamiliar audio as far as it has proved right."""


class PromptReport(BaseModel):
    model: str
    prompt: Prompt
    asked: int
    valid: int
    invalid: dict[str, int]
    groups: dict[str, Figures]
    failures: list[ScanFailure]


def run(recordings: Sequence[Recording], prompt: Prompt, as_json: bool, settings: Settings) -> int:
    report = measure(Asking(settings), recordings, prompt)
    if as_json:
        print(report.model_dump_json())
    else:
        _show(report)
    return 2 if report.failures else 0


def measure(asking: Asking, recordings: Sequence[Recording], prompt: Prompt) -> PromptReport:
    results = list(asking.each(partial(_examine, asking, prompt), recordings, "comparing"))
    failures = [result for result in results if isinstance(result, ScanFailure)]
    if not (outcomes := [result for result in results if isinstance(result, Outcome)]):
        raise InputError(f"no recording could be compared: {failures[0].source}: {failures[0].error}")
    groups = {"all": outcomes, "unfamiliar": [one for one in outcomes if one.unfamiliar]}
    replies = [one.opinion for one in outcomes]
    return PromptReport(
        model=asking.orchestrator.name,
        prompt=prompt,
        asked=len(replies),
        valid=sum(isinstance(reply, Opinion) for reply in replies),
        invalid=reasons(replies),
        groups={name: _figures(members) for name, members in groups.items() if members},
        failures=failures,
    )


def _examine(asking: Asking, prompt: Prompt, recording: Recording) -> Outcome | ScanFailure:
    def examine() -> Outcome:
        tools = asking.stages.toolkit.open(read_recording(recording))
        whole = Component(recording.domain, 0, tools.duration_s)
        try:
            log_odds = tools.detect(whole, on_stem=False).log_odds
        except NoSignalError as error:
            raise InputError(str(error)) from error
        opinion = asking.attempt(partial(asking.comparison.opinion, tools, whole, prompt))
        if opinion is None:
            raise InputError(f"the bank has too few {recording.domain} exemplars with audio; see earwitness adapt")
        return Outcome(recording.is_fake, log_odds, tools.out_of_distribution(whole), opinion)

    return isolated(recording.path, examine)


def _figures(outcomes: Sequence[Outcome]) -> Figures:
    fake, expert, opinion, routed, weighted = np.array([_answers(one) for one in outcomes]).T
    return Figures(
        count=len(outcomes),
        expert=metrics.macro_f1(fake, expert),
        opinion=metrics.macro_f1(fake, opinion),
        routed=metrics.macro_f1(fake, routed),
        weighted=metrics.macro_f1(fake, weighted),
    )


def _answers(outcome: Outcome) -> tuple[bool, ...]:
    fake, log_odds, unfamiliar, opinion = outcome
    said, moved = (opinion.label == "fake", opinion.log_odds) if isinstance(opinion, Opinion) else (not fake, 0.0)
    return fake, log_odds > 0, said, said if unfamiliar else log_odds > 0, log_odds + unfamiliar * moved > 0


def _show(report: PromptReport) -> None:
    for failure in report.failures:
        terminal.show_error(f"{failure.source}: {failure.error}")
    terminal.out.print(f"{terminal.printable(report.model)}, {report.prompt} prompt")
    terminal.out.print(f"{report.valid} of {report.asked} replies were valid")
    show_reasons(report.invalid)
    table = Table("macro-F1", *Figures.model_fields, box=box.SIMPLE_HEAD)
    for name, figures in report.groups.items():
        count, *scores = figures.model_dump().values()
        table.add_row(name, str(count), *(f"{score:.3f}" for score in scores))
    terminal.out.print(table)
