"""What directs an investigation. It chooses the tools to call; the verdict comes from their results alone."""

from dataclasses import dataclass, field
from typing import Protocol

from earwitness_core.results import Opinion
from workers.investigate.components import Component
from workers.investigate.tools import Toolbox


@dataclass
class Direction:
    components: list[Component]
    """The scene as the orchestrator understood it."""
    trajectory: str | None = None
    opinion: Opinion | None = None
    notes: list[str] = field(default_factory=list)
    """Sentences for the explanation, about how the investigation went."""


class Orchestrator(Protocol):
    name: str

    def direct(self, tools: Toolbox) -> Direction:
        """May be called from several threads. After an OrchestratorError, the planner finishes the investigation."""
