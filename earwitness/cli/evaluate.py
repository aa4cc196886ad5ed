"""`earwitness evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rich import box
from rich.table import Table

from earwitness import terminal
from earwitness.adaptation.calls import for_each
from earwitness.cli.comparison import show_comparison
from earwitness.evaluation.feed import measure_feed
from earwitness.evaluation.judges import judges_of
from earwitness.evaluation.report import Detection, DomainReport, Report, build_report
from earwitness.evaluation.trials import Treatment, Trial, TrialRunner
from earwitness.monitor import Monitor
from earwitness.stages import Stages
from earwitness.training.corpus.manifest import Recording
from earwitness.training.corpus.selection import Selection
from earwitness_core.errors import InputError
from earwitness_core.results import ScanFailure
from earwitness_core.settings import BankSettings, Settings
from earwitness_core.vocabulary import LegChoice
from workers.models.manifest import load_manifest

_WORST_GROUPS = 12


def run(
    selection: Selection,
    treatment: Treatment,
    plot: Path | None,
    as_json: bool,
    systems: Mapping[str, Settings],
    track: str | None = None,
    leg: LegChoice | None = None,
) -> int:
    """Several `systems` are shown side by side, under their names."""
    if plot:
        from earwitness.evaluation.det_plot import write_det_plot  # a missing extra shows before the long run
    pool, recordings = selection.read()
    if selection.split is None and any(row.split == "train" for row in pool):
        terminal.err.print("note: this includes the train split; choose another with --split")
    for settings in systems.values():
        load_manifest(settings.screen.model_dir)  # and so does a mistyped folder
    reports = {}
    for name, settings in systems.items():
        monitor = Monitor(settings)
        trials, failures = _scan(TrialRunner(monitor, pool, treatment, track, leg), recordings)
        reports[name] = build_report(trials, failures, treatment.channel, partial(judges_of, monitor.stages))
        if as_json:
            print(reports[name].model_dump_json(), flush=True)
        elif len(systems) == 1:
            _show(reports[name])
        if plot:
            write_det_plot(trials, plot)
    if len(systems) > 1 and not as_json:
        show_comparison(reports)
    return 2 if any(report.failures for report in reports.values()) else 0


def with_model(settings: Settings, model: str, empty_bank: Path) -> Settings:
    """The model as it came, without a site's exemplars, bars or outside expert, which belong to another."""
    changes = {
        "screen": settings.screen.model_copy(update={"model_dir": None if model == "bundled" else Path(model)}),
        "investigate": settings.investigate.model_copy(update={"expert": None}),
        "bank": BankSettings(dir=empty_bank),
    }
    return settings.model_copy(update=changes)


def check_screening_study(settings: Settings) -> None:
    """For a study that never asks the model that confirms, and would pass off the screen's figures as its own."""
    stages = Stages(settings)
    if stages.imported and stages.imported.role == "confirm":
        raise InputError(f"this study measures screening, in which {stages.imported.name} takes no part")
    if expert := settings.investigate.expert:
        terminal.err.print(f"note: these figures are of {stages.manifest.id}; {expert.model} takes no part in them")


def _scan(runner: TrialRunner, recordings: Sequence[Recording]) -> tuple[list[Trial], list[ScanFailure]]:
    outcomes = for_each(recordings, lambda place: runner.run(place, recordings[place]), "scanning")
    return [one for one in outcomes if isinstance(one, Trial)], [
        one for one in outcomes if isinstance(one, ScanFailure)
    ]


def feed(
    selection: Selection,
    treatment: Treatment,
    hours: float,
    as_json: bool,
    settings: Settings,
    track: str | None,
    leg: LegChoice | None,
) -> int:
    """`--where` chooses among the fakes alone."""
    pool, chosen = selection.read()
    real = [row for row in replace(selection, where=()).read()[1] if not row.is_fake]
    monitor = Monitor(settings)
    hear = partial(TrialRunner(monitor, pool, treatment, track, leg).heard, rng=np.random.default_rng(0))
    report = measure_feed(monitor, real, [row for row in chosen if row.is_fake], hours * 3600, hear)
    if as_json:
        print(report.model_dump_json())
        return 0
    terminal.out.print(
        f"A feed of {report.duration_s / 3600:.2f} h, from {report.distinct_real_s / 3600:.2f} h of real recordings; "
        f"the first fake starts at {report.first_fake_s / 60:.0f} min"
    )
    for name, caught in (("fakes", report.fakes), ("earlier ones", report.early), ("later ones", report.late)):
        terminal.out.print(f"  {caught.count} {name}: confirmed {caught.confirmed}")
    terminal.out.print(f"  confirmed incidents in the real audio: {report.false_incidents}")
    return 0


def _show(report: Report) -> None:
    for failure in report.failures:
        terminal.show_error(f"{failure.source}: {failure.error}")
    for domain, figures in report.domains.items():
        terminal.out.print(f"{domain}, {report.channel} (95% intervals in brackets)", style="bold")
        _show_domain(figures)
    if report.content_macro_f1 is not None:
        terminal.out.print(f"content type, macro-F1: {report.content_macro_f1:.3f}")
    if report.failures:
        terminal.out.print(f"{len(report.failures)} recordings could not be scanned, and are in none of these figures")


def _show_detection(whose: str, found: Detection | None) -> None:
    terminal.out.print(terminal.printable(f"  {whose}"))
    if found:
        terminal.out.print(f"    EER {found.eer}; caught at 1% false alarms {found.caught_at_1_percent}")
        terminal.out.print(
            f"    macro-F1 {found.macro_f1:.3f}; calibration error {found.calibration_error:.3f}; "
            f"Cllr {found.log_loss_bits:.3f}"
        )
        if found.eer_on_sources_with_both_labels is not None:
            terminal.out.print(f"    EER on the sources with both labels {found.eer_on_sources_with_both_labels:.1%}")


def _show_domain(figures: DomainReport) -> None:
    if confirmer := figures.confirmed_by:
        _show_detection(f"{confirmer} alone, on every recording", figures.confirmer_detection)
        _show_detection(
            f"scored by {figures.scored_by}, with {confirmer} only on what that escalates", figures.detection
        )
    else:
        _show_detection(f"scored by {figures.scored_by}", figures.detection)
    for label, outcomes in (("real", figures.real), ("fake", figures.fake)):
        if outcomes:
            terminal.out.print(
                f"  {outcomes.count} {label}: called real {outcomes.called_real}; uncertain {outcomes.uncertain}"
            )
            terminal.out.print(
                f"    confirmed fake {outcomes.confirmed}{_after(outcomes.median_confirmed_after_s)}; "
                f"suspected {outcomes.suspected}{_after(outcomes.median_suspected_after_s)}"
            )
    for column, groups in figures.by.items():
        table = Table(
            f"{column}, hardest first", "real", "fake", "EER", "called fake", "real suspected", box=box.SIMPLE_HEAD
        )
        for name, group in sorted(groups.items(), key=lambda item: -(item[1].eer or item[1].called_fake))[
            :_WORST_GROUPS
        ]:
            eer = "" if group.eer is None else f"{group.eer:.1%}"
            suspected = str(group.real_outcomes.suspected) if group.real_outcomes else ""
            counts = str(group.real), str(group.fake)
            table.add_row(terminal.printable(name), *counts, eer, f"{group.called_fake:.1%}", suspected)
        if len(groups) > _WORST_GROUPS:
            table.caption = f"--json lists all {len(groups)}"
        if groups:
            terminal.out.print(table)


def _after(median_s: float | None) -> str:
    return "" if median_s is None else f", after a median {median_s:.1f} s"
