"""What every audio language model offers, wherever it runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from earwitness_core.audio import Samples
from earwitness_core.errors import OrchestratorError
from workers.investigate.allm.segments import Segments

Redact = Callable[[Samples], Samples]
"""Removes from audio what may not leave this process."""


@dataclass(eq=False)
class Clip:
    audio: Samples
    segments: Segments | None = None
    """Given when the model is to say what happens when."""
    features: Samples | None = None
    """Kept by the small model when it first hears the clip."""


Part = str | Clip


class Exchange(NamedTuple):
    prompt: Sequence[Part]
    reply: str


@dataclass(frozen=True)
class Dialogue:
    system: str
    exchanges: Sequence[Exchange]


@dataclass(frozen=True)
class Form:
    """What a reply must look like. Each back end enforces the part that it can; replies are validated anyway."""

    pattern: str | None = None
    schema: dict[str, Any] | None = None
    stop: tuple[str, ...] = ()
    guess: Callable[[str], str] | None = None
    """The likely whole reply, given its start. A right guess saves time, and no guess changes the reply."""


class OutageError(OrchestratorError):
    """The endpoint is away or overloaded, so other requests would fail too."""


class Deadline:
    def __init__(self, allowed_s: float) -> None:
        self._allowed_s, self._end = allowed_s, time.monotonic() + allowed_s

    def left_s(self) -> float:
        """Raises if no time is left."""
        if (left_s := self._end - time.monotonic()) <= 0:
            raise self.missed()
        return left_s

    def extend(self, extra_s: float) -> None:
        self._end += extra_s

    def missed(self) -> OrchestratorError:
        return OrchestratorError(f"the language model did not finish within {self._allowed_s:g} s")


class Chat(Protocol):
    def ask(self, prompt: Sequence[Part], form: Form) -> str:
        """The reply to `prompt`, given all that was said before. Raises OrchestratorError if there is no whole one."""


class AudioLanguageModel(Protocol):
    name: str

    def chat(self, system: str, deadline: Deadline) -> Chat:
        """May be called from several threads; each chat belongs to one."""


def one_line(error: Exception) -> str:
    """A library's message, short enough for an alert."""
    return " ".join(str(error).split())[:300]
