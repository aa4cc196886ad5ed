"""The pieces of a trajectory, apart from how a model spells them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal, Protocol

from earwitness_core.vocabulary import Label
from workers.investigate.allm.chat import Clip, Form, Part
from workers.investigate.components import Component

SEPARATOR: Final = "separator"
Call = Component | Literal["separator"]
"""A component stands for its content's expert, on its span."""


@dataclass(frozen=True)
class Result:
    call: Call
    prediction: Label | None = None
    score: float | None = None
    """The probability of fake."""
    error: str | None = None


@dataclass(frozen=True)
class Turn:
    """One reply. It holds calls or an answer, never both."""

    text: str
    calls: Sequence[Call] = ()
    answer: Label | None = None
    invented_result: bool = False
    """The model went on to write a tool's result itself. `text` ends before that."""


class Dialect(Protocol):
    """How one kind of model is prompted and read, and how its training trajectories are written."""

    system: str

    def opening(self, clip: Clip) -> list[Part]: ...

    def form(self, clip: Clip, said: str, results: Sequence[Result]) -> Form:
        """What may follow the text and the results so far."""

    def parse(self, reply: str, is_first: bool) -> Turn:
        """Raises OrchestratorError, and nothing else, whatever the reply."""

    def write_thought(self, clip: Clip, calls: Sequence[Call]) -> str:
        """The audio understanding and the plan. Nothing in them depends on authenticity."""

    def write_call(self, clip: Clip, call: Call, separated: bool) -> str: ...

    def write_results(self, results: Sequence[Result]) -> str: ...

    def write_ending(self, results: Sequence[Result]) -> str:
        """The description of the evidence, and the answer."""


def components_of(calls: Sequence[Call]) -> list[Component]:
    return [call for call in calls if isinstance(call, Component)]


def answer_to(results: Sequence[Result]) -> Label:
    return "fake" if any(result.prediction == "fake" for result in results) else "real"
