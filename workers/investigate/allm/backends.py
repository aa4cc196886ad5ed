"""Chooses the back end, and the way of speaking to it, from the settings."""

from pathlib import Path

from earwitness_core.settings import AllmSettings, Settings
from workers.investigate.allm.card import BUNDLED, CARD_FILE, Card, read_card
from workers.investigate.allm.chat import Redact
from workers.investigate.allm.orchestrator import AllmOrchestrator
from workers.investigate.allm.tooldf.compact import Compact
from workers.investigate.allm.tooldf.hermes import Hermes
from workers.investigate.allm.tooldf.prompts import system_text


def open_orchestrator(settings: Settings, redact: Redact | None = None) -> AllmOrchestrator:
    if settings.allm.url:
        from workers.investigate.allm.endpoint import Endpoint

        return AllmOrchestrator(
            Endpoint(settings.allm, redact), Hermes(system_text(settings.allm)), settings, compares=True
        )
    from workers.investigate.allm.local.loading import open_local

    card, adapter = _chosen(settings.allm)
    if card.kind == "small":
        return AllmOrchestrator(open_local(card, adapter, settings), Compact(), settings, compares=False)
    dialect = Hermes(system_text(settings.allm))  # a wrong path shows before the long load
    return AllmOrchestrator(open_local(card, adapter, settings), dialect, settings, compares=True)


def _chosen(settings: AllmSettings) -> tuple[Card, Path | None]:
    folder = Path(settings.model) if settings.model else BUNDLED
    if settings.model and (settings.adapter or not (folder / CARD_FILE).exists()):
        base = str(folder) if folder.is_dir() else settings.model
        return Card(kind="omni", base=base), settings.adapter
    return read_card(folder), folder
