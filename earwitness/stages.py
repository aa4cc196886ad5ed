"""Builds the stages from settings, each when first needed."""

from functools import cached_property
from pathlib import Path

from earwitness_core.settings import Settings
from streamer.media.decode import read_mono
from workers.bank.exemplars import ExemplarBank
from workers.investigate.orchestrator import Orchestrator
from workers.investigate.planner import Planner
from workers.investigate.stage import Investigator
from workers.investigate.tools import Toolkit
from workers.models.calibration import BUNDLED_MODEL_DIR
from workers.models.experts import Experts
from workers.models.outside_expert import OutsideExpert
from workers.models.router import Router
from workers.models.scene import Separator
from workers.models.tool_calibration import TOOLS_FILE
from workers.screen.scorer import Scorer
from workers.screen.stage import Screener

SAMPLES = Path(__file__).with_name("samples")
REAL_SAMPLE, SYNTHETIC_SAMPLE = SAMPLES / "real.flac", SAMPLES / "synthetic.flac"


class Stages:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def experts(self) -> Experts:
        return Experts(self.settings.screen)

    @cached_property
    def router(self) -> Router:
        return Router(self.experts.model_dir)

    @cached_property
    def bank(self) -> ExemplarBank:
        listens = self.settings.investigate.orchestrator == "allm"
        return ExemplarBank(self.experts, self.router, self.settings.bank, keep_audio=listens)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.experts, self.router, self.bank)

    @cached_property
    def screener(self) -> Screener:
        return Screener(self.scorer)

    @cached_property
    def toolkit(self) -> Toolkit:
        """A model folder that holds only a screening network uses the bundled tools."""
        settings, folder = self.settings.investigate, self.experts.model_dir
        separator: Separator | None = None
        if settings.separator == "demucs":
            from workers.models.demucs_separator import DemucsSeparator

            separator = DemucsSeparator(settings)
        return Toolkit(
            self.scorer, folder if (folder / TOOLS_FILE).exists() else BUNDLED_MODEL_DIR, settings, separator
        )

    @cached_property
    def orchestrator(self) -> Orchestrator:
        if self.settings.investigate.orchestrator == "planner":
            return Planner()
        from workers.investigate.allm import open_orchestrator

        return open_orchestrator(self.settings)

    @cached_property
    def investigator(self) -> Investigator:
        outside, settings = None, self.settings.investigate
        if settings.expert:
            outside = OutsideExpert(settings.expert, settings.threads, settings.device)
            outside.check_polarity(read_mono(REAL_SAMPLE), read_mono(SYNTHETIC_SAMPLE))
        return Investigator(self.toolkit, self.orchestrator, outside)
