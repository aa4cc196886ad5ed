"""DCASE's measures of whether components were found, with the right type and times."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from earwitness_core.vocabulary import CONTENTS
from workers.investigate.components import Component

Scenes = Sequence[tuple[Sequence[Component], Sequence[Component]]]
"""For each recording, its true components and those found."""
Counts = tuple[int, int]
"""Hits, and the true and the found together."""

COLLAR_S, OFFSET_SHARE = 0.2, 0.2


def event_f1(scenes: Scenes) -> float:
    return _macro_f1(scenes, _events)


def segment_f1(scenes: Scenes) -> float:
    """Over segments of one second."""
    return _macro_f1(scenes, _segments)


def _macro_f1(scenes: Scenes, count: Callable[[list[Component], list[Component]], Counts]) -> float:
    scores = []
    for content in CONTENTS:
        pairs = [[[one for one in side if one.content == content] for side in scene] for scene in scenes]
        if any(truth for truth, _ in pairs):
            hits, total = np.sum([count(*pair) for pair in pairs], axis=0)
            scores.append(2 * hits / total)
    return float(np.mean(scores))


def _events(truth: list[Component], found: list[Component]) -> Counts:
    """Components of one type never overlap, so each can match only one."""
    hits = sum(any(_matches(true, one) for one in found) for true in truth)
    return hits, len(truth) + len(found)


def _matches(true: Component, found: Component) -> bool:
    slack_s = max(COLLAR_S, OFFSET_SHARE * true.duration_s)
    return round(abs(found.start_s - true.start_s), 3) <= COLLAR_S and abs(found.end_s - true.end_s) <= slack_s


def _segments(truth: list[Component], found: list[Component]) -> Counts:
    true, said = (
        {second for one in side for second in range(int(one.start_s), math.ceil(one.end_s))} for side in (truth, found)
    )
    return len(true & said), len(true) + len(said)
