"""How the tools' networks are combined, and where the any-fake rule draws its line."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from earwitness_core.vocabulary import Content
from workers.models.calibration import read_model_file

TOOLS_FILE = "tools.json"


class Fusion(BaseModel):
    weights: list[float]
    bias: float

    def __call__(self, features: np.ndarray) -> float:
        return float(features @ self.weights + self.bias)


class ToolCalibration(BaseModel):
    format_version: Literal[1] = 1
    scene_model: str
    frame_model: str
    unmixed: dict[Content, Fusion]
    """Of the screening expert's evidence and the frame network's logit."""
    separated: dict[Content, Fusion]
    """Of those two on the stem, then on the mixture."""
    threshold: float
    per_component: float
    search: float
    """Log odds charged for each factor of e in the number of components, and of places that a search tried."""
    single_expert: Fusion
    always_separate_threshold: float
    """These two are for the systems that `evaluate` compares the planner with."""

    def bar(self, components: int) -> float:
        return self.threshold + self.per_component * math.log(max(1, components))


def load_tool_calibration(folder: Path) -> ToolCalibration:
    return read_model_file(ToolCalibration, folder / TOOLS_FILE)
