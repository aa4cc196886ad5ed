"""Several models' evaluations, side by side."""

from collections.abc import Mapping

from rich import box
from rich.table import Table

from earwitness import terminal
from earwitness.evaluation.report import DomainReport, Report


def show_comparison(reports: Mapping[str, Report]) -> None:
    for name, report in reports.items():
        for failure in report.failures:
            terminal.show_error(f"{failure.source}: {failure.error}; it is not in the figures of {name}")
    channel = next(iter(reports.values())).channel
    for domain in dict.fromkeys(domain for report in reports.values() for domain in report.domains):
        columns = {name: _column(one.domains[domain]) for name, one in reports.items() if domain in one.domains}
        terminal.out.print(f"{domain}, {channel} (95% intervals in brackets)", style="bold")
        table = Table("", box=box.SIMPLE_HEAD)
        for name in columns:
            table.add_column(terminal.printable(name), overflow="fold")
        for row in dict.fromkeys(row for column in columns.values() for row in column):
            if any(cells := [terminal.printable(column.get(row, "")) for column in columns.values()]):
                table.add_row(row, *cells)
        terminal.out.print(table)


def _column(figures: DomainReport) -> dict[str, str]:
    """A model that only confirms is ranked by its own scores, since a scan's are mostly the screen's."""
    column = {"scored by": figures.scored_by, "confirmed by": figures.confirmed_by or ""}
    if found := figures.confirmer_detection or figures.detection:
        whose = f" ({figures.confirmed_by} alone)" if figures.confirmed_by else ""
        column |= {"EER": f"{found.eer}{whose}", "caught at 1%": f"{found.caught_at_1_percent}{whose}"}
    for label, outcomes in (("fake", figures.fake), ("real", figures.real)):
        if outcomes:
            column |= {
                f"{label} recordings": str(outcomes.count),
                "  confirmed" if label == "fake" else "  falsely confirmed": str(outcomes.confirmed),
                "  suspected" if label == "fake" else "  falsely suspected": str(outcomes.suspected),
                "  falsely called real" if label == "fake" else "  called real": str(outcomes.called_real),
            }
    return column
