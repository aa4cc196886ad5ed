"""Turns the probabilities of each frame's content into components."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from earwitness_core.audio import Samples
from earwitness_core.vocabulary import BACKGROUNDS, VOICES, Content
from workers.investigate.components import Component
from workers.models.scene import Scene
from workers.models.spectrogram import FRAME_S
from workers.models.tool_calibration import Segmentation

_LONGEST_PAUSE_S, _SHORTEST_S = 2.0, 0.5
_SURE = 0.01


def find_components(scene: Scene, kinds: Samples, duration_s: float, fitted: Segmentation) -> list[Component]:
    """Voices in order of time, then backgrounds.

    The scene says when each layer is there; `kinds`, of the same shape, is a second opinion on which content it is.
    """
    found, heard = [], scene.content_frames
    for contents, columns, costs in (
        (VOICES, slice(0, 2), fitted.voice),
        (BACKGROUNDS, slice(2, 4), fitted.background),
    ):
        active = heard[:, columns].sum(axis=1).clip(_SURE, 1 - _SURE)
        first_kind = (_log_ratio(heard[:, columns]) + _log_ratio(kinds[:, columns])) / 2
        is_active = _two_states(np.log(active / (1 - active)), costs.edge)
        frames = np.flatnonzero(is_active)
        # The kind is decided over the active frames alone, so that it carries across a pause.
        states = np.full(len(heard), -1)
        states[frames] = ~_two_states(first_kind[frames], costs.change, _pauses(frames))
        found += _joined(_runs(states, contents, duration_s))
    voices = [_trimmed(one, scene.voice_level, fitted.voice_range_db) for one in found if one.is_voice]
    backgrounds = [one for one in found if not one.is_voice]
    return voices + [one for one in backgrounds if not (voices and _is_noise_floor(one, scene, fitted.noise_floor_db))]


def _is_noise_floor(background: Component, scene: Scene, floor_db: float) -> bool:
    """Room noise and line hiss belong to the voice's recording, and separating them would only cost accuracy."""
    span = slice(round(background.start_s / FRAME_S), round(background.end_s / FRAME_S))
    return bool(scene.background_level[span].sum() < scene.level[span].sum() * 10 ** (floor_db / 10))


def _trimmed(voice: Component, level: Samples, range_db: float) -> Component:
    """The network's edges are blurred, and the separated voice's loudness is not."""
    first = round(voice.start_s / FRAME_S)
    own = level[first : round(voice.end_s / FRAME_S)]
    loud = first + np.flatnonzero(own >= own.max() * 10 ** (-range_db / 10))
    start_s, end_s = (round(float(frame) * FRAME_S, 2) for frame in (loud[0], loud[-1] + 1))
    return Component(voice.content, start_s, min(end_s, voice.end_s)) if end_s - start_s >= _SHORTEST_S else voice


def _log_ratio(pair: Samples) -> Samples:
    return np.asarray(np.log((pair[:, 0] + _SURE) / (pair[:, 1] + _SURE)))


def _pauses(frames: NDArray[np.intp]) -> NDArray[np.bool_]:
    return np.diff(frames, prepend=frames[:1]) > 1


def _two_states(log_odds: Samples, cost: float, cheap: NDArray[np.bool_] | None = None) -> NDArray[np.bool_]:
    """The Viterbi path. With two states, the lead of one over the other is all that needs carrying."""
    costs = np.full(len(log_odds), cost) if cheap is None else np.where(cheap, cost / 2, cost)
    leads, lead = [], 0.0
    for value, limit in zip(log_odds.tolist(), costs.tolist(), strict=True):
        lead = max(-limit, min(limit, lead)) + value
        leads.append(lead)
    path, state = np.zeros(len(leads), bool), lead > 0
    for place in reversed(range(len(leads))):
        path[place] = state
        if place and abs(leads[place - 1]) > costs[place]:
            state = leads[place - 1] > 0
    return path


def _runs(states: NDArray[np.int64], contents: tuple[Content, ...], duration_s: float) -> Iterator[Component]:
    edges = [0, *(np.flatnonzero(np.diff(states)) + 1), len(states)]
    for start, end in pairwise(edges):
        if start < end and states[start] >= 0:
            yield Component(
                contents[states[start]],
                round(float(start) * FRAME_S, 2),
                min(round(float(end) * FRAME_S, 2), duration_s),
            )


def _joined(runs: Iterator[Component]) -> list[Component]:
    components: list[Component] = []
    for run in runs:
        last = components[-1] if components else None
        if last and last.content == run.content and run.start_s - last.end_s <= _LONGEST_PAUSE_S:
            components[-1] = last._replace(end_s=run.end_s)
        else:
            components.append(run)
    return [component for component in components if component.duration_s >= _SHORTEST_S]
