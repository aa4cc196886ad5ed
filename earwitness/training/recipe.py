"""What a training run does, as a YAML file."""

from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from earwitness_core.errors import SettingsError, describe_invalid
from earwitness_core.settings import Section

RECIPES = Path(__file__).with_name("recipes")
TOOL_KINDS = {"scene", "frames"}

Shape = TypeVar("Shape", bound=Section)


class Member(Section):
    """One network. Members are trained apart, and the screening model averages all but the tools."""

    kind: Literal["spectral", "whisper", "scene", "frames", "xlsr-aasist"]
    pretrained: str = ""
    """A Hugging Face id or a folder, for the kinds that start from one."""
    steps: PositiveInt
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat
    muon: bool = True


class Recipe(Section):
    members: list[Member]
    shards: PositiveInt = 1
    first_shards: PositiveInt = 1
    """Training starts on this many, and gains one at each checkpoint."""
    pieces_per_shard: PositiveInt = 3000
    checkpoint_steps: PositiveInt = 500
    channels: bool = True
    resynthesis: float = 0.04
    int8: bool = True
    references: PositiveInt = 4000
    composites: Annotated[int, Field(ge=2)] = 200
    """Of each condition, for calibrating the tools."""

    @model_validator(mode="after")
    def _tools_come_together(self) -> Self:
        kinds = {member.kind for member in self.members}
        if not kinds or (kinds & TOOL_KINDS and not kinds >= {"spectral", *TOOL_KINDS}):
            raise ValueError("members are needed, and scene and frames go together with a spectral one")
        return self


def load_recipe(name_or_file: str) -> Recipe:
    return read_recipe(Recipe, RECIPES, name_or_file)


def read_recipe(shape: type[Shape], folder: Path, name_or_file: str) -> Shape:
    named = folder / f"{name_or_file}.yaml"
    path = named if named.exists() else Path(name_or_file)
    try:
        return shape.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise SettingsError(f"{path}: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        raise SettingsError(f"{path}: {describe_invalid(error)}") from error
