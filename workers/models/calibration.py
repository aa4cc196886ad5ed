"""Turns logits into odds, and a false-alarm budget into a threshold."""

import hashlib
import math
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from earwitness_core.errors import ModelError, describe_invalid
from earwitness_core.vocabulary import Band, Content

BUNDLED_MODEL_DIR = Path(__file__).parents[1] / "weights"
CALIBRATION_FILE = "calibration.json"

BUDGET_PERIOD_S = 3600
"""A budget covers one leg, or each hour of judged audio in a longer one."""
BRIEF_S, REFERENCE_S = 8, 40
"""About the longest development clip, and the length of a development stream."""
TAIL_SHARE = 0.1

Stored = TypeVar("Stored", bound=BaseModel)


class Line(BaseModel):
    slope: float
    bias: float


class Tail(BaseModel):
    """How high real development audio scores at its peak."""

    start: float
    """The log odds that TAIL_SHARE of it exceeds."""
    scale: float
    """Above that, the share falls by a factor of e for each `scale`."""

    def threshold(self, share: float) -> float:
        return max(0.0, self.start + self.scale * math.log(TAIL_SHARE / share))


class ExpertCalibration(BaseModel):
    lines: dict[Band, Line]
    brief: Tail
    stream: Tail
    real_below: float
    keeps_budget: bool
    """Whether development data was enough to show that it can. If not, the expert raises no alerts."""

    def threshold(self, budget: float, judged_s: float, ended: bool = False) -> float:
        """The bar follows the number of tries that chance gets: few in a brief recording, more as a stream goes on."""
        if ended and judged_s <= BRIEF_S:
            return self.brief.threshold(budget)
        # A try is a new voice, and voices recur, so tries grow more slowly than time.
        tries = math.sqrt(min(max(judged_s, REFERENCE_S), BUDGET_PERIOD_S) / REFERENCE_S)
        return max(self.brief.threshold(budget), self.stream.threshold(budget / tries))


class Calibration(BaseModel):
    format_version: Literal[1] = 1
    model: str
    half_weight_s: float
    """The seconds at which a stretch earns half the log odds that a long one would."""
    experts: dict[Content, ExpertCalibration]

    def log_odds(self, mean_evidence: float, duration_s: float) -> float:
        return mean_evidence * saturation(duration_s, self.half_weight_s)


def saturation(duration_s: float, half_weight_s: float) -> float:
    """Clips of one voice share the expert's error on that voice, so more of them add less and less."""
    return duration_s / (duration_s + half_weight_s)


def probability(log_odds: float) -> float:
    return round(0.5 + 0.5 * math.tanh(log_odds / 2), 6)


def network_name(path: Path) -> str:
    return f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"


def load_calibration(model_dir: Path | None) -> Calibration:
    return read_model_file(Calibration, (model_dir or BUNDLED_MODEL_DIR) / CALIBRATION_FILE)


def read_model_file(kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path} cannot be loaded: {error.strerror}") from error
    except ValidationError as error:
        raise ModelError(f"{path} cannot be loaded: {describe_invalid(error)}") from error
