"""`earwitness evaluate --composites`, `--splices`, `--adaptation` and `--calibration`."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

from rich import box
from rich.table import Table

from earwitness import terminal
from earwitness.adaptation.calls import Hearing, read_site
from earwitness.adaptation.examples import site_examples
from earwitness.adaptation.replay import Replayer
from earwitness.evaluation.adaptation import measure_adaptation
from earwitness.evaluation.composites import MIXED, SYSTEMS, CompositeReport, Outcome, build_report, examine
from earwitness.evaluation.site_bars import measure_site_bars
from earwitness.evaluation.splices import measure_splices
from earwitness.isolation import isolated
from earwitness.monitor import Monitor
from earwitness.parallel import ordered_map, usable_cores
from earwitness.stages import Stages
from earwitness.training.corpus.composer import Composer, Condition
from earwitness.training.corpus.manifest import Recording
from earwitness_core.errors import InputError
from earwitness_core.results import ScanFailure
from earwitness_core.settings import Settings
from earwitness_core.vocabulary import LegChoice


def composites(recordings: Sequence[Recording], count: int, seed: int, as_json: bool, settings: Settings) -> int:
    composer, kit = Composer(recordings, seed), Stages(settings).toolkit
    composer.check()
    conditions: list[Condition] = [*MIXED, "splice"]
    keys = list(product(conditions, range(count)))

    def attempt(key: tuple[Condition, int]) -> Outcome | ScanFailure:
        return isolated(f"{key[0]} composite {key[1]}", lambda: examine(kit, composer.compose(*key)))

    with terminal.progress_bars() as progress:
        results = list(progress.track(ordered_map(attempt, keys, usable_cores()), len(keys), description="composites"))
    outcomes, failures = [result for result in results if isinstance(result, Outcome)], _show_failures(results)
    if lacking := sorted(set(conditions) - {outcome.condition for outcome in outcomes}):
        raise InputError(f"every {lacking[0]} composite failed")
    report = build_report(outcomes, kit.separator.name)
    if as_json:
        print(report.model_dump_json())
    else:
        _show_composites(report)
    return 2 if failures else 0


def splices(recordings: Sequence[Recording], count: int, seed: int, as_json: bool, settings: Settings) -> int:
    report = measure_splices(Monitor(settings), Composer(recordings, seed), count)
    if as_json:
        print(report.model_dump_json())
        return 0
    table = Table("confirmed [95%]", "synthetic words", "real words", box=box.SIMPLE_HEAD)
    for name, row in (("short files", report.short_files), ("streams", report.streams)):
        table.add_row(name, *(str(caught.confirmed) for caught in (row.synthetic, row.real)))
    terminal.out.print(table)
    terminal.out.print(f"other confirmed incidents in {report.streams_s / 60:.0f} min: {report.other_incidents}")
    return 0


def adaptation(recordings: Sequence[Recording], as_json: bool, settings: Settings, leg: LegChoice | None) -> int:
    if len(contents := {row.domain for row in recordings}) > 1:
        raise InputError(f"choose one of {', '.join(sorted(contents))} with --domain")
    stages = Stages(settings)
    hearing = Hearing(settings.audio, leg or settings.ingest.legs)
    site = read_site(recordings, hearing)
    results = [*site.failures, *site_examples(stages.bank, site.calls, hearing)]
    report = measure_adaptation(stages, contents.pop(), [result for result in results if isinstance(result, list)])
    failures = _show_failures(results)
    if as_json:
        print(report.model_dump_json())
    else:
        table = Table(f"EER, {report.content}", *next(iter(report.eer.values())), box=box.SIMPLE_HEAD)
        for name, row in report.eer.items():
            table.add_row(name, *(f"{eer:.1%}" for eer in row.values()))
        terminal.out.print(table)
        router = report.router
        errors = ("none" if one is None else f"{one:.1%}" for one in (router.error_on_flagged, router.error_on_others))
        terminal.out.print(
            f"the router flags {router.flagged:.1%}; the expert errs on {next(errors)} of that, "
            f"and {next(errors)} of the rest"
        )
    return 2 if failures else 0


def calibration(recordings: Sequence[Recording], as_json: bool, settings: Settings, leg: LegChoice | None) -> int:
    if any(row.split == "train" for row in recordings):
        raise InputError("the sites must be held out from training; choose another split with --split")
    hearing = Hearing(settings.audio, leg or settings.ingest.legs)
    replayer = Replayer(Stages(settings), hearing)
    site = read_site([row for row in recordings if row.domain == "speech" and not row.is_fake], hearing)
    report = measure_site_bars(replayer, replayer.screen(site.calls), settings.track)
    failures = _show_failures([*site.failures, *replayer.failures])
    if as_json:
        print(report.model_dump_json())
    else:
        table = Table("site", "calls", "", "budget", "of real calls [95%]", "kept", box=box.SIMPLE_HEAD)
        for one in report.sites:
            for row in (*one.budgets, one.suspicion):
                alarms = f"{row.false_alarms:.1%} [{row.interval[0]:.1%}, {row.interval[1]:.1%}]"
                name, kept = terminal.printable(one.site), "yes" if row.is_kept else "NO"
                state = "suspected" if row is one.suspicion else "confirmed"
                table.add_row(name, str(one.real_calls), state, f"{row.budget:.1%}", alarms, kept)
        terminal.out.print(f"Bars fitted to {report.fitted_calls} real calls, on the others; {report.draws} draws")
        terminal.out.print(table)
        if largest := Counter(report.too_small).most_common(3):
            sizes = ", ".join(f"{terminal.printable(name)} ({calls})" for name, calls in largest)
            terminal.out.print(f"{len(report.too_small)} sites have too few calls, such as {sizes}.", markup=False)
    return 2 if failures else 0


def _show_failures(results: Sequence[object]) -> list[ScanFailure]:
    failures = [result for result in results if isinstance(result, ScanFailure)]
    for failure in failures:
        terminal.show_error(f"{failure.source}: {failure.error}")
    return failures


def _show_composites(report: CompositeReport) -> None:
    rows = report.conditions.values()
    table = Table("macro-F1", *report.conditions, "mean", "planner's gain [95%]", box=box.SIMPLE_HEAD)
    for system in SYSTEMS:
        figures = [*(row.macro_f1[system] for row in rows), report.mean_macro_f1[system]]
        gain = report.planner_gain.get(system)
        versus = (
            f"{100 * gain.value:+.1f} [{100 * gain.interval[0]:+.1f}, {100 * gain.interval[1]:+.1f}]" if gain else ""
        )
        table.add_row(system.replace("_", " "), *(f"{100 * figure:.1f}" for figure in figures), versus)
    table.add_section()
    table.add_row("event F1", *(f"{row.event_f1:.3f}" for row in rows))
    table.add_row("segment F1", *(f"{row.segment_f1:.3f}" for row in rows))
    table.add_row("median boundary error", *(_seconds(row.median_boundary_error_s) for row in rows))
    terminal.out.print(table)
    splices = report.splices
    terminal.out.print(
        f"splices: {splices.caught:.1%} caught, and {splices.real_splices_called_fake:.1%} of real-to-real ones called "
        f"fake; without the search, {splices.caught_without_search:.1%} and "
        f"{splices.real_splices_called_fake_without_search:.1%}; "
        f"median boundary error {_seconds(splices.median_boundary_error_s)}"
    )
    terminal.out.print(f"{report.separator} improves the voice's SI-SDR by {report.voice_si_sdr_gain_db:.1f} dB")


def _seconds(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f} s"
