"""Builds the stages from settings, each when first needed."""

from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

from earwitness_core.audio import Samples
from earwitness_core.errors import SettingsError
from earwitness_core.settings import Settings
from streamer.clipping.keypad import without_keys
from streamer.media.decode import read_mono
from workers.bank.bars_in_force import BarsInForce
from workers.bank.exemplars import ExemplarBank
from workers.bank.folder import site_folder
from workers.bank.voices.earlier import EarlierPrints
from workers.bank.voices.enrolled import VoiceFolder
from workers.bank.voices.known import KnownVoices
from workers.investigate.listener import Listener
from workers.investigate.orchestrator import Orchestrator
from workers.investigate.planner import Planner
from workers.investigate.stage import Investigator
from workers.investigate.tools import Toolkit
from workers.models.detector import Detector
from workers.models.experts import Experts
from workers.models.files import BUNDLED_MODEL_DIR
from workers.models.imported import Imported, load_imported
from workers.models.imported_detector import ImportedDetector
from workers.models.manifest import Manifest, load_manifest
from workers.models.onnx_detector import OnnxDetector
from workers.models.outside_expert import OutsideExpert
from workers.models.router import Router
from workers.models.scene import Separator
from workers.models.voice import VoiceEncoder, load_voice_encoder
from workers.screen.scorer import Scorer
from workers.screen.stage import Screener

SAMPLES = Path(__file__).with_name("samples")
REAL_SAMPLE, SYNTHETIC_SAMPLE = SAMPLES / "real.flac", SAMPLES / "synthetic.flac"


class Stages:
    def __init__(self, settings: Settings, detector: Detector | None = None) -> None:
        """`detector` takes the place of the model folder's network. The folder's manifest must name it."""
        self.settings, self._detector = settings, detector
        self.model_dir = settings.screen.model_dir or BUNDLED_MODEL_DIR

    @cached_property
    def bars(self) -> BarsInForce:
        return BarsInForce(load_manifest(self.model_dir), site_folder(self.settings.bank))

    @cached_property
    def manifest(self) -> Manifest:
        return self.bars.manifest

    @cached_property
    def imported(self) -> Imported | None:
        return load_imported(self.model_dir)

    @cached_property
    def experts(self) -> Experts:
        manifest, screen = self.manifest, self.settings.screen
        if self.imported and not self._detector:
            return Experts(ImportedDetector(self.model_dir, self.imported, screen), manifest)
        return Experts(self._detector or OnnxDetector(self.model_dir, screen), manifest)

    @cached_property
    def router(self) -> Router:
        return Router(self.model_dir, self.manifest.synthesis_embedding)

    @cached_property
    def bank(self) -> ExemplarBank:
        listens = self.settings.investigate.orchestrator == "allm"
        return ExemplarBank(self.experts, self.router, self.model_dir, self.settings.bank, keep_audio=listens)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.experts, self.router, self.bank)

    @cached_property
    def screener(self) -> Screener:
        return Screener(self.scorer)

    @cached_property
    def toolkit(self) -> Toolkit:
        settings = self.settings.investigate
        separator: Separator | None = None
        if settings.separator == "demucs":
            from workers.models.demucs_separator import DemucsSeparator

            separator = DemucsSeparator(settings)
        return Toolkit(self.scorer, self.model_dir, settings, separator)

    @cached_property
    def orchestrator(self) -> Orchestrator:
        if self.settings.investigate.orchestrator == "planner":
            return Planner()
        from workers.investigate.allm import open_orchestrator

        return open_orchestrator(self.settings, self.redact)

    def redact(self, audio: Samples) -> Samples:
        """For audio that goes to an endpoint. A scan's own has not passed through a source's keypad blanking."""
        return without_keys(audio[:, None])[:, 0] if self.settings.audio.blank_keypad_tones else audio

    @cached_property
    def voice_encoder(self) -> VoiceEncoder | None:
        settings = self.settings.investigate
        return load_voice_encoder(self.model_dir, settings.threads) if settings.voiceprints else None

    @cached_property
    def listener(self) -> Listener:
        encoder, retention = self.voice_encoder, timedelta(days=self.settings.nats.alert_retention_days)
        if encoder:
            encoder.changes(np.zeros(1, np.float32))  # a network that cannot load fails now, not mid-call
        earlier = EarlierPrints(encoder, retention.total_seconds()) if encoder else None
        return Listener(KnownVoices(encoder, VoiceFolder(self.settings.bank)), earlier)

    @cached_property
    def outside_expert(self) -> OutsideExpert | None:
        settings, imported = self.settings.investigate, self.imported
        if imported and imported.role == "confirm":
            if settings.expert:
                raise SettingsError(f"{imported.name} in {self.model_dir} already confirms; remove investigate.expert")
            network = imported.open_network(self.model_dir, settings.threads, settings.device)
            return OutsideExpert(network, imported.lines, self.manifest.half_weight_s)
        if not settings.expert:
            return None
        declared = OutsideExpert.declared(settings.expert, settings.threads, settings.device)
        declared.check_polarity(read_mono(REAL_SAMPLE), read_mono(SYNTHETIC_SAMPLE))
        return declared

    @cached_property
    def investigator(self) -> Investigator:
        return Investigator(self.toolkit, self.orchestrator, self.outside_expert, self.listener)
