"""Settings of the investigation and the exemplar bank."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from earwitness_core.settings.section import NameOrPath, Seconds, Section
from earwitness_core.vocabulary import Content, Device, Orchestration


class Signature(Section):
    """How to feed and read an ONNX detector that takes a batch of 16 kHz waveforms of one length."""

    input_samples: Annotated[int, Field(ge=1_600, le=960_000)]
    pre_emphasis: Annotated[float, Field(ge=0, lt=1)] = 0.0
    standardise: bool = False
    output: Literal["logits", "probabilities"] = "logits"
    positive: Literal["real", "fake"]
    """What the output's last column stands for."""


class OutsideExpertSettings(Signature):
    model: NameOrPath
    """An .onnx file, a folder, or a Hugging Face repository id."""
    file: str | None = None
    revision: str | None = None
    contents: list[Content] = ["speech"]
    slope: Annotated[float, Field(gt=0)] = 1.0
    bias: float = 0.0


class InvestigateSettings(Section):
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    expert: OutsideExpertSettings | None = None
    orchestrator: Orchestration = "planner"
    separator: Literal["bundled", "demucs"] = "bundled"
    demucs_model: str = "htdemucs"
    demucs_dir: Path | None = None
    device: Device = "cpu"
    voiceprints: bool = True
    """Without them, no voice is recognised, and an incident may hold several."""
    max_lag_s: Seconds = 15
    """An escalation that has waited this long goes to the planner, or is skipped if as much work waits behind it."""


class BankSettings(Section):
    dir: Path | None = None
    review_retention_days: Annotated[float, Field(ge=0.001, le=3650)] = 90
    adapt_retention_days: Annotated[float, Field(ge=0.001, le=3650)] | None = None
