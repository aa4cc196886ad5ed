"""A clip and its nearest exemplars, and what a model makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

from earwitness_core.errors import OrchestratorError
from earwitness_core.vocabulary import Label
from workers.investigate.allm.chat import AudioLanguageModel, Clip, Deadline
from workers.investigate.allm.iclad.cues import Cues, Tally, tally

Prompt = Literal["simple", "knowledge", "pairwise"]
"""The exemplars come with their labels alone; with cues to attend to; or with their rationales too."""


class NoGroundsError(OrchestratorError):
    """The model was not asked, since it would have had nothing to go on."""


class Rationale(NamedTuple):
    for_real: str = ""
    for_fake: str = ""
    reconciliation: str = ""


@dataclass(frozen=True)
class Example:
    clip: Clip
    label: Label
    cues: Cues
    rationale: Rationale | None = None


@dataclass(frozen=True)
class Case:
    clip: Clip
    cues: Cues
    examples: Sequence[Example]
    """As many real as fake."""

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        real, fake = ([one.cues for one in self.examples if one.label == label] for label in ("real", "fake"))
        return tally(self.cues, real, fake)


class Reasoner(Protocol):
    """Both methods raise OrchestratorError for a reply that is not valid."""

    understands_words: bool

    def explain(self, model: AudioLanguageModel, case: Case, label: Label, deadline: Deadline) -> Rationale:
        """The offline phase: the case for each label, written blind, then reconciled with the true one."""

    def decide(
        self, model: AudioLanguageModel, case: Case, prompt: Prompt, deadline: Deadline
    ) -> tuple[Label, Rationale]:
        """The online phase."""
