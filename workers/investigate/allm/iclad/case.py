"""A clip and its nearest exemplars, and what a model makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from earwitness_core.vocabulary import Label
from workers.investigate.allm.chat import Clip

Prompt = Literal["simple", "knowledge", "pairwise"]
"""The exemplars come with their labels alone; with cues to attend to; or with their rationales too."""


class Rationale(NamedTuple):
    for_real: str = ""
    for_fake: str = ""
    reconciliation: str = ""


@dataclass(frozen=True)
class Example:
    clip: Clip
    label: Label
    rationale: Rationale | None = None


@dataclass(frozen=True)
class Case:
    clip: Clip
    examples: Sequence[Example]
    """As many real as fake."""
