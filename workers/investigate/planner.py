"""The orchestrator of fixed rules: each component goes to its expert, on a stem where it overlaps another."""

from collections.abc import Sequence
from contextlib import suppress

from workers.investigate.components import Component
from workers.investigate.orchestrator import Direction
from workers.investigate.tools import Detection, NoSignalError, Toolbox

_LEAST_OVERLAP = 0.3
"""Of a component's length. With less, separating harms the rest more than it helps that part."""
_SHORTEST_SPLICE_S, _LEAST_REST_S = 0.6, 1.0


class Planner:
    name = "planner"

    def direct(self, tools: Toolbox) -> Direction:
        components = tools.components()
        follow(tools, components)
        return Direction(components)


def is_overlapped(component: Component, components: Sequence[Component]) -> bool:
    shared_s = sum(component.overlap_s(other) for other in components if other.is_voice != component.is_voice)
    return shared_s > 0 and shared_s >= _LEAST_OVERLAP * component.duration_s


def needs_separation(components: Sequence[Component]) -> bool:
    return any(is_overlapped(component, components) for component in components)


def follow(tools: Toolbox, components: Sequence[Component], scene: Sequence[Component] = ()) -> None:
    """`scene` is all that is heard, if `components` are only some of it."""
    for component in components:
        with suppress(NoSignalError):
            tools.detect(component, is_overlapped(component, scene or components))


def search_turns(tools: Toolbox) -> list[Detection]:
    """Looks inside each stretch of speech already examined for a few synthetic words, and scores what it finds."""
    found = []
    for whole in [detection for detection in tools.detections if detection.component.content == "speech"]:
        turn, on_stem = whole.component, whole.stem != "mixture"
        run = tools.locate(turn, on_stem)
        if run and _SHORTEST_SPLICE_S <= run.duration_s <= turn.duration_s - _LEAST_REST_S:
            with suppress(NoSignalError):
                found.append(tools.detect(run, on_stem, searched_s=turn.duration_s))
    return found
