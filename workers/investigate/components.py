"""The parts of a scene: what kind of audio is heard, and when."""

from typing import NamedTuple

from earwitness_core.vocabulary import VOICES, Content


class Component(NamedTuple):
    content: Content
    start_s: float
    end_s: float

    @property
    def is_voice(self) -> bool:
        return self.content in VOICES

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    def overlap_s(self, other: "Component") -> float:
        return max(0.0, min(self.end_s, other.end_s) - max(self.start_s, other.start_s))
