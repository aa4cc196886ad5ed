"""Every setting, with its default and its limits."""

from earwitness_core.settings.allm import AllmSettings
from earwitness_core.settings.console import ConsoleSettings
from earwitness_core.settings.ingest import AudioSettings, IngestSettings
from earwitness_core.settings.investigation import BankSettings, InvestigateSettings, OutsideExpertSettings, Signature
from earwitness_core.settings.running import LogSettings, NatsSettings, ScreenSettings, TrackSettings
from earwitness_core.settings.section import Section

__all__ = [
    "AllmSettings",
    "AudioSettings",
    "BankSettings",
    "ConsoleSettings",
    "IngestSettings",
    "InvestigateSettings",
    "LogSettings",
    "NatsSettings",
    "OutsideExpertSettings",
    "ScreenSettings",
    "Section",
    "Settings",
    "Signature",
    "TrackSettings",
]


class Settings(Section):
    nats: NatsSettings = NatsSettings()
    audio: AudioSettings = AudioSettings()
    ingest: IngestSettings = IngestSettings()
    screen: ScreenSettings = ScreenSettings()
    track: TrackSettings = TrackSettings()
    investigate: InvestigateSettings = InvestigateSettings()
    allm: AllmSettings = AllmSettings()
    bank: BankSettings = BankSettings()
    console: ConsoleSettings = ConsoleSettings()
    log: LogSettings = LogSettings()
