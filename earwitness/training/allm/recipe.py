"""What a trajectory training run does, as a YAML file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from earwitness.training.recipe import read_recipe
from earwitness_core.settings import Section
from workers.investigate.allm.card import Card

RECIPES = Path(__file__).with_name("recipes")
Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(Section):
    kind: Literal["small", "omni"]
    base: str
    """The language model, or Qwen2.5-Omni: a Hugging Face id or a folder."""
    encoder: str = "openai/whisper-tiny"
    scenes: PositiveInt
    epochs: PositiveFloat
    batch_size: PositiveInt
    max_tokens: PositiveInt = 4096
    """A longer trajectory is cut."""
    pass_tokens: PositiveInt = 4096
    """A batch goes through the model in passes of about this many tokens."""
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    lora_rank: PositiveInt
    lora_alpha: PositiveFloat
    checkpoint_steps: PositiveInt = 50
    whole_share: Share = 1.0
    """The other trajectories end after their first reply, which holds all that depends on the audio."""
    projector_steps: NonNegativeInt = 0
    """Before the rest, the small model's projector learns alone to name what it hears."""

    @model_validator(mode="before")
    @classmethod
    def _without_retired_keys(cls, given: object) -> object:
        """A recipe that was written for 0.2.0 may hold them."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if key not in ("cue_share", "exemplars")}

    @property
    def steps(self) -> int:
        return max(1, round(self.scenes * self.epochs / self.batch_size))

    @property
    def card(self) -> Card:
        return Card(kind=self.kind, base=self.base, encoder=self.encoder if self.kind == "small" else None)


def load_recipe(name_or_file: str) -> Recipe:
    return read_recipe(Recipe, RECIPES, name_or_file)
