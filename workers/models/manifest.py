"""A detector's manifest: its id, its window and hop, its calibration, and every other constant tied to its weights."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from earwitness_core.audio import LONGEST_WINDOW_S, SAMPLE_RATE, Framing
from earwitness_core.vocabulary import BANDS, CONTENTS, MUSICAL, Content
from workers.models.calibration import ExpertCalibration, saturation
from workers.models.combs import Combs
from workers.models.files import BUNDLED_MODEL_DIR, read_model_file
from workers.models.migrations import CALIBRATION_FILE, manifest_from_version_1

MANIFEST_FILE = "detector.json"
COMPARATOR_INPUTS = 9

_StretchSeconds = Annotated[float, Field(gt=0, le=48)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Tracking(_Part):
    shortest_stretch_s: _StretchSeconds
    """No shorter stretch clears a voice."""
    words_s: _StretchSeconds | None = None
    """No shorter stretch raises an alert, since real speech has odd bursts. If null, it is `shortest_stretch_s`."""
    shortest_recording_s: _StretchSeconds
    """The same for a leg that ends with less than that."""
    longest_stretch_s: _StretchSeconds
    song_stretch_s: tuple[_StretchSeconds, _StretchSeconds] = (15, 45)
    """The shortest and longest for singing and music, where one held note can look like a decoder's tones."""
    verdict_stretch_s: _StretchSeconds
    """A leg's score is the mean of the odds of its stretches of this length."""
    growing_s: _StretchSeconds
    """A run grows while this much of its latest audio leans synthetic."""
    calm_s: _StretchSeconds
    """A run ends when this much of it leans real."""
    unfamiliar_s: _StretchSeconds
    """This much out-of-distribution audio in a row may be escalated."""
    rise_log_odds: PositiveFloat
    """What a run must gain before it is investigated again."""
    outlier_llr: float
    """One clip with this score makes a brief recording worth searching for a few synthetic words."""

    def stretch_s(self, content: Content) -> tuple[float, float]:
        """The shortest and the longest that can raise an alert."""
        if content in MUSICAL:
            return self.song_stretch_s
        return (content == "speech" and self.words_s) or self.shortest_stretch_s, self.longest_stretch_s


class Spans(_Part):
    typical_real_llr: float
    highest_divide_llr: float
    """However high a run scores, audio above this is not cut from its span."""


class Marks(_Part):
    """The log odds from which a timeline shows audio as doubtful, and as synthetic."""

    doubtful: PositiveFloat
    synthetic: PositiveFloat


class Layer(_Part):
    weights: list[list[float]]
    """A row for each input."""
    biases: list[float]


class SynthesisEmbedding(_Part):
    """The embedding that describes how audio was made. The router and the exemplars use it."""

    whitening_power: float
    near: float
    softness: PositiveFloat
    """A neighbour's vote grows by e for each `softness` of similarity, and at `near` it equals an abstention."""
    same_recording: float
    """The similarity from which audio repeats an exemplar."""
    exemplar_saturation: float
    """From an exemplar's log-likelihood ratio to its log odds."""
    default_vote: float
    """The weight of a site's exemplars, until `adapt` has both labels to fit its own."""
    comparator: list[Layer] = []
    """The network that weighs speech exemplars against each other. Without one, they vote by similarity alone."""

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        widths = [COMPARATOR_INPUTS, *(len(layer.biases) for layer in self.comparator)]
        shapes = [[len(row) for row in layer.weights] for layer in self.comparator]
        if self.comparator and (widths[-1] != 2 or shapes != [[out] * given for given, out in pairwise(widths)]):
            raise ValueError(f"the comparator's layers must lead from {COMPARATOR_INPUTS} inputs to 2 outputs")
        return self


class Manifest(_Part):
    format_version: Literal[2] = 2
    id: Annotated[str, Field(min_length=1, max_length=128)]
    window_s: Annotated[float, Field(ge=1, le=LONGEST_WINDOW_S)]
    """How much audio the detector hears at once."""
    hop_s: Annotated[float, Field(ge=0.2)]
    """How far one window lies from the next."""
    present_from: Annotated[float, Field(gt=0, lt=1)]
    """The probability from which a content counts as present."""
    half_weight_s: PositiveFloat
    """The length at which a stretch earns half the log odds that a long one would."""
    experts: dict[Content, ExpertCalibration]
    tracking: Tracking
    spans: Spans
    marks: Marks
    synthesis_embedding: SynthesisEmbedding | None
    """Without one, nothing is out of distribution and exemplars have no say."""
    combs: Combs | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.hop_s > self.window_s:
            raise ValueError("hop_s is longer than window_s, which would leave audio unheard")
        if self.hop_s > 1 and not self.hop_s.is_integer():
            raise ValueError("a hop_s above 1 must be a whole number")
        if set(self.experts) != set(CONTENTS) or any(set(one.lines) != set(BANDS) for one in self.experts.values()):
            raise ValueError(f"experts must hold {', '.join(CONTENTS)}, each with a line for {' and '.join(BANDS)}")
        if self.marks.doubtful >= self.marks.synthetic:
            raise ValueError("marks.doubtful must be below marks.synthetic")
        return self

    @property
    def framing(self) -> Framing:
        return Framing(round(self.window_s * SAMPLE_RATE), round(self.hop_s * SAMPLE_RATE))

    def log_odds(self, mean_llr: float, duration_s: float) -> float:
        return mean_llr * saturation(duration_s, self.half_weight_s)

    def screening_bar(self, content: Content, budget: float) -> float:
        """A budget is a share of real voices, so the bar is the same in any recording, at any time."""
        return self.experts[content].screening.bar(budget)

    def confirmation_bar(self, content: Content, budget: float) -> float | None:
        """None for an expert that may confirm nothing."""
        expert = self.experts[content]
        return (expert.confirmation or expert.screening).bar(budget) if expert.keeps_budget else None


def load_manifest(model_dir: Path | None) -> Manifest:
    folder = model_dir or BUNDLED_MODEL_DIR
    is_version_1 = (folder / CALIBRATION_FILE).exists() and not (folder / MANIFEST_FILE).exists()
    path = folder / (CALIBRATION_FILE if is_version_1 else MANIFEST_FILE)
    return read_model_file(Manifest, path, manifest_from_version_1)
