"""`earwitness import`."""

import shlex
from pathlib import Path

from earwitness import terminal
from earwitness.importing.calibration_set import public_set
from earwitness.importing.folder import SETTINGS_FILE
from earwitness.importing.report import ImportReport
from earwitness.importing.run import Plan, import_model
from earwitness.importing.source import Source
from earwitness.training.corpus.manifest import Recording
from earwitness.training.corpus.selection import Selection
from earwitness_core.audio import seconds
from earwitness_core.errors import InputError
from earwitness_core.settings import Settings


def run(
    source: Source,
    selection: Selection | None,
    clones: Path | None,
    out: Path,
    plan: Plan,
    as_json: bool,
    settings: Settings,
) -> int:
    own = _own_audio(selection) if selection else None
    report = import_model(source, lambda: own or public_set(clones), out, plan, settings)
    if as_json:
        print(report.model_dump_json())
    else:
        for failure in report.failures:
            terminal.show_error(f"{failure.source}: {failure.error}")
        terminal.out.print("\n".join(map(terminal.printable, _lines(report))))
    return 2 if report.failures else 0


def _own_audio(selection: Selection) -> list[Recording]:
    recordings = selection.read()[1]
    if selection.split is None and any(row.split == "test" for row in recordings):
        raise InputError("the list has a test split, which calibration would spoil; choose the rows with --split")
    return recordings


def _lines(report: ImportReport) -> list[str]:
    imported, signature = report.imported, report.imported.signature
    cost = f"A window takes {report.window_ms:.0f} ms"
    if imported.role != "confirm":
        cost += f", so one thread screens at most {1000 * report.hop_s / report.window_ms:.0f} streams"
    heard = f"{seconds(signature.input_samples):g} s" + ", standardised" * signature.standardise
    return [
        f"{imported.name} hears {heard}, and gives {signature.output} "
        f"whose last column means {signature.positive}. {cost}.",
        f"On the {report.real} real and {report.fake} fake calibration recordings (95% intervals in brackets):",
        f"  EER of {imported.name} alone: {report.eer}",
        f"  EER of {imported.host} alone: {report.host_eer}",
        *([f"  EER of the two fused: {report.fused_eer}"] if report.fused_eer else []),
        f"  over the bar of {report.bar:.2f} log odds: fake {report.fake_over_bar}; real {report.real_over_bar}",
        f"The bar for a budget of {report.budget:.2%} is extrapolated; this audio shows only the interval above.",
        *(f"note: {note}" for note in report.notes),
        f"{imported.detector} is in {report.folder}. To use it:",
        f"  earwitness serve --config {shlex.quote(str(report.folder / SETTINGS_FILE))}",
    ]
