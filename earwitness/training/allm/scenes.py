"""Training scenes: the composer's, made as varied as real investigations are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from earwitness.training.corpus.channels import Rng, coloured_noise, g711, handset, mix
from earwitness.training.corpus.composer import Composer, Composite, Condition, Part
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import SAMPLE_RATE, Samples, seconds
from workers.investigate.allm.tooldf.compact import MOST_COMPONENTS
from workers.investigate.components import Component

_CONDITIONS: tuple[Condition, ...] = ("single", "single", "C1", "C1", "C2", "C2", "C2", "C3", "C3", "C3")
_TALK_SHARE, _SEQUEL_SHARE, _CROP_SHARE, _TELEPHONE_SHARE, _NOISE_SHARE = 0.16, 0.06, 0.3, 0.12, 0.15
_LEAST_PART_S = 0.5


@dataclass(frozen=True)
class Scene:
    audio: Samples
    parts: list[Part]
    """The voices in order of time, then the backgrounds."""


class Scenes:
    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._composer = Composer(recordings, snr_db=(-1.0, 13.0))

    def draw(self, number: int) -> Scene:
        rng = np.random.default_rng([number, *b"scene"])
        scene = _joined(self._composites(rng), rng)
        if rng.random() < _CROP_SHARE:
            scene = _cropped(scene, rng)
        audio = scene.audio
        if rng.random() < _NOISE_SHARE:
            audio = mix(audio, coloured_noise(len(audio), rng), rng.uniform(28, 50))
        if rng.random() < _TELEPHONE_SHARE:
            audio = g711(handset(audio, rng))
        return Scene(audio, scene.parts[:MOST_COMPONENTS])

    def _composites(self, rng: Rng) -> list[Composite]:
        if rng.random() < _TALK_SHARE:
            turns = [self._compose("splice", rng) for _ in range(rng.choice([1, 1, 1, 2]))]
            return [replace(turn, voice=_paused(turn, rng)) for turn in turns]
        count = 2 if rng.random() < _SEQUEL_SHARE else 1
        return [self._compose(_CONDITIONS[rng.integers(len(_CONDITIONS))], rng) for _ in range(count)]

    def _compose(self, condition: Condition, rng: Rng) -> Composite:
        return self._composer.compose(condition, int(rng.integers(2**31)))


def _paused(talk: Composite, rng: Rng) -> Samples:
    """Speech that stops for a while between its ends."""
    voice = talk.voice.copy()
    for _ in range(rng.integers(3)):
        start = int(rng.uniform(0.2, 0.6) * len(voice))
        voice[start : start + int(min(rng.uniform(0.3, 2) * SAMPLE_RATE, 0.2 * len(voice)))] *= 0.003
    return voice


def _joined(composites: list[Composite], rng: Rng) -> Scene:
    """One after another. Neighbours of one content become one part, as a pause does not end a component."""
    pieces: list[Samples] = []
    layers: dict[bool, list[Part]] = {True: [], False: []}
    for composite in composites:
        offset_s = seconds(sum(map(len, pieces)))
        for part in composite.parts:
            content, start_s, end_s = part.component
            layer, fake = layers[part.component.is_voice], part.fake
            if layer and layer[-1].component.content == content:
                earlier = layer.pop()
                start_s, fake = earlier.component.start_s - offset_s, fake or earlier.fake
            layer.append(Part(Component(content, start_s + offset_s, end_s + offset_s), fake, part.source))
        pieces += [composite.audio, np.zeros(int(rng.uniform(0, 1.5) * SAMPLE_RATE), np.float32)]
    return Scene(np.concatenate(pieces[:-1]), layers[True] + layers[False])


def _cropped(scene: Scene, rng: Rng) -> Scene:
    """An investigation starts and ends anywhere, often in the middle of a word."""
    duration_s = seconds(len(scene.audio))
    length_s = min(duration_s, max(2.0, rng.uniform(0.4, 1) * duration_s))
    from_s = rng.uniform(0, duration_s - length_s)
    parts = []
    for part in scene.parts:
        content, start_s, end_s = part.component
        inside = Component(content, max(0.0, start_s - from_s), min(length_s, end_s - from_s))
        if 0 < inside.duration_s < _LEAST_PART_S:
            return scene  # too brief to name, and too long to call absent
        if inside.duration_s > 0:
            parts.append(replace(part, component=inside))
    first = int(from_s * SAMPLE_RATE)
    return Scene(scene.audio[first : first + int(length_s * SAMPLE_RATE)], parts) if parts else scene
