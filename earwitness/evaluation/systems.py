"""The four ways of using the tools that the composite benchmark compares. Each returns log odds: above 0 is fake."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from earwitness_core.vocabulary import CONTENTS
from workers.investigate.components import Component
from workers.investigate.planner import follow
from workers.investigate.tools import NoSignalError, Toolbox
from workers.models.tool_calibration import ToolCalibration


def mixture_features(tools: Toolbox) -> np.ndarray:
    """The mean and the peak of the frame network's "anything fake" output, and the screening experts' mean."""
    windows = tools.windows(Component("speech", 0, tools.duration_s))
    if not windows:
        return np.zeros(3)
    anything = [window.frames[:, len(CONTENTS)].mean() for window in windows]
    return np.array([np.mean(anything), np.max(anything), np.mean([window.scored.llrs for window in windows])])


def single_expert(tools: Toolbox, calibration: ToolCalibration) -> float:
    return calibration.single_expert(mixture_features(tools))


def always_separate(tools: Toolbox, calibration: ToolCalibration) -> float:
    """With no understanding of the scene, every expert hears the whole of its stem."""
    tools.detections.clear()
    for content in CONTENTS:
        with suppress(NoSignalError):
            tools.detect(Component(content, 0, tools.duration_s), on_stem=True)
    return tools.strongest - calibration.always_separate_threshold


def routed(tools: Toolbox, components: Sequence[Component]) -> float:
    """The planner, given the components that it heard, or the oracle, given the true ones."""
    tools.detections.clear()
    follow(tools, components)
    return tools.log_odds
