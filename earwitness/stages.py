"""Builds the stages from settings, each when first needed."""

from functools import cached_property
from pathlib import Path

from earwitness_core.settings import Settings
from streamer.decode import read_mono
from workers.experts import Experts
from workers.investigate import Investigator
from workers.outside_expert import OutsideExpert
from workers.router import Router
from workers.screen import Screener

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
    def screener(self) -> Screener:
        return Screener(self.experts, self.router)

    @cached_property
    def investigator(self) -> Investigator:
        outside = None
        if self.settings.investigate.expert:
            outside = OutsideExpert(self.settings.investigate.expert, self.settings.investigate.threads)
            outside.check_polarity(read_mono(REAL_SAMPLE), read_mono(SYNTHETIC_SAMPLE))
        return Investigator(self.experts, self.router, outside)
