"""What an import found."""

from pathlib import Path

from pydantic import BaseModel

from earwitness.evaluation.report import Estimate
from earwitness_core.results import ScanFailure
from workers.models.imported import Imported


class ImportReport(BaseModel):
    """Every figure is of the calibration audio."""

    folder: Path
    imported: Imported
    real: int
    fake: int
    eer: Estimate
    """Of the imported model alone."""
    host_eer: Estimate
    fused_eer: Estimate | None
    budget: float
    bar: float
    """The log odds that confirm, at that budget."""
    real_over_bar: Estimate
    fake_over_bar: Estimate
    """To confirm, the host must also escalate them."""
    is_provisional: bool
    window_ms: float
    hop_s: float
    notes: list[str]
    failures: list[ScanFailure]
