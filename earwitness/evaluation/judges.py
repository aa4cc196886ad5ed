"""Which model each of an evaluation's figures belongs to."""

from typing import NamedTuple

from earwitness.stages import Stages
from earwitness_core.vocabulary import Content


class Judges(NamedTuple):
    scores: str
    """The model that scores all of the audio."""
    confirms: str | None
    """Another, that hears only what the first escalates."""


def judges_of(stages: Stages, content: Content) -> Judges:
    imported, outside = stages.imported, stages.outside_expert
    scores = imported.host if imported else stages.manifest.id
    if imported and content == "speech" and imported.role != "confirm":
        scores = imported.name if imported.role == "screen" else f"{imported.name} fused with {imported.host}"
    return Judges(scores, outside.name if outside and content in outside.contents else None)
