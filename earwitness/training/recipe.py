"""What a training run does, as a YAML file."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from earwitness.training.corpus.manifest import Recording
from earwitness_core.errors import SettingsError, describe_invalid
from earwitness_core.settings import Section

RECIPES = Path(__file__).with_name("recipes")
TOOL_KINDS = {"scene", "frames"}

Shape = TypeVar("Shape", bound=Section)
Share = Annotated[float, Field(ge=0, le=1)]
LONGEST_WINDOW_S = 4


class Member(Section):
    """One network. Members are trained apart, and the screening model averages all but the tools."""

    kind: Literal["spectral", "whisper", "scene", "frames", "xlsr-aasist"]
    pretrained: str = ""
    """A Hugging Face id or a folder, for the kinds that start from one."""
    layers: PositiveInt = 2
    """How many of Whisper's to keep."""
    tuning_rate: NonNegativeFloat = 0
    """The learning rate of Whisper's own layers. With none, they are frozen."""
    start: Path | None = None
    """Weights that an earlier run saved, relative to the recipe. Their steps count towards `steps`."""
    steps: PositiveInt
    batch_size: PositiveInt = 32
    """For a screening network, in seconds of audio."""
    learning_rate: PositiveFloat
    muon: bool = True
    decay_share: Share = 0.6
    """The last share of the steps, over which the rate falls to zero. With none, a run can be extended."""
    average_steps: PositiveInt = 1
    """A screening network's weights are averaged over about this many steps."""
    windows_s: Annotated[list[Annotated[int, Field(ge=1, le=LONGEST_WINDOW_S)]], Field(min_length=1)] = [1]
    """Steps take the length of their clips from these in turn."""
    stem_every: PositiveInt = 1
    """The spectral network's first layers learn at one step in this many."""
    hard_speakers: NonNegativeFloat = 0
    """A real speaker is drawn in proportion to this power of their mean score."""

    @model_validator(mode="after")
    def _options_suit_the_kind(self) -> Self:
        if self.kind not in ("spectral", "whisper") and (self.start or self.windows_s != [1]):
            raise ValueError("start and windows_s are for a spectral or whisper member")
        if self.batch_size < max(self.windows_s):
            raise ValueError("batch_size is less than the longest window")
        return self


class Emphasis(Section):
    """Rows of a label whose `column` matches are drawn `factor` times as often. The label keeps its share."""

    label: Literal["real", "fake"]
    column: str
    match: re.Pattern[str]
    factor: PositiveFloat

    @model_validator(mode="after")
    def _column_exists(self) -> Self:
        if self.column not in {field.name for field in fields(Recording)}:
            raise ValueError(f"a manifest has no column {self.column!r}")
        return self

    def factor_for(self, row: Recording) -> float:
        return self.factor if row.label == self.label and self.match.search(str(getattr(row, self.column))) else 1.0


class Recipe(Section):
    members: list[Member]
    shards: PositiveInt = 1
    first_shards: PositiveInt = 1
    shard_steps: PositiveInt = 500
    """Training starts on `first_shards`, gains one at this interval, and keeps the newest `shards`."""
    passes: PositiveInt = 1
    """How often each shard is trained on, since rendering one costs more than learning from it."""
    pieces_per_shard: PositiveInt = 3000
    checkpoint_steps: PositiveInt = 500
    dev_steps: NonNegativeInt = 0
    """How often to measure a screening network on the dev sets, if at all."""
    channels: bool = True
    calls: Share = 0
    """The share of speech that passes through a call's whole chain, which needs other projects' files."""
    copies: dict[Literal["fargan", "lyra", "mimi"], PositiveInt] = {}
    """How many real recordings each neural codec or vocoder turns into fakes."""
    emphasis: list[Emphasis] = []
    resynthesis: float = 0.04
    comb_windows: NonNegativeInt = 0
    """How many training clips the evidence of spectral combs is fitted on. With none, the model does not use it."""
    int8: bool = True
    references: PositiveInt = 4000
    """How many development clips the router compares with."""
    episodes: NonNegativeInt = 6000
    """How many made-up sites the comparator learns from."""
    composites: Annotated[int, Field(ge=2)] = 200
    """Of each condition, for calibrating the tools."""

    @model_validator(mode="after")
    def _tools_come_together(self) -> Self:
        kinds = {member.kind for member in self.members}
        if not kinds or (kinds & TOOL_KINDS and not kinds >= {"spectral", "frames"}):
            raise ValueError("members are needed, scene needs frames, and frames needs a spectral one")
        return self


def load_recipe(name_or_file: str) -> Recipe:
    recipe, folder = read_recipe(Recipe, RECIPES, name_or_file), Path(name_or_file).parent
    members = [one.model_copy(update={"start": one.start and folder / one.start}) for one in recipe.members]
    return recipe.model_copy(update={"members": members})


def _with_base(stated: object, folder: Path) -> object:
    """`base` names a shipped recipe, which supplies the fields that this one leaves out."""
    if not isinstance(stated, dict) or not (base := folder / f"{stated.get('base')}.yaml").exists():
        return stated
    return yaml.safe_load(base.read_bytes()) | {name: value for name, value in stated.items() if name != "base"}


def read_recipe(shape: type[Shape], folder: Path, name_or_file: str) -> Shape:
    named = folder / f"{name_or_file}.yaml"
    path = named if named.exists() else Path(name_or_file)
    try:
        return shape.model_validate(_with_base(yaml.safe_load(path.read_bytes()), folder))
    except yaml.YAMLError as error:
        raise SettingsError(f"{path}: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        raise SettingsError(f"{path}: {describe_invalid(error)}") from error
