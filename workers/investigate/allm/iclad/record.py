"""The weight of each model's opinions, measured on held-out exemplars. It is kept beside the site's bank."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from earwitness_core.errors import ModelError, describe_invalid
from earwitness_core.vocabulary import Content, Label
from workers.investigate.allm.iclad.case import Prompt

_FILE = "opinions.json"
MOST_WEIGHT = 2.0


class OpinionWeight(BaseModel):
    said: dict[str, Label | None] = {}
    """By exemplar id. None stands for a reply that was not valid."""
    weight: Annotated[float, Field(ge=0, le=MOST_WEIGHT)] = 0.0
    """The log odds by which an opinion moves a score."""


class Record(BaseModel):
    format_version: Literal[1] = 1
    trials: dict[str, OpinionWeight] = {}

    def trial(self, model: str, prompt: Prompt, encoder: str, content: Content) -> OpinionWeight:
        """A weight holds for one model and prompt, beside one expert."""
        return self.trials.setdefault(f"{model}/{prompt}/{encoder}/{content}", OpinionWeight())

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / _FILE).read_bytes())
        except FileNotFoundError:
            return cls()
        except OSError as error:
            raise ModelError(f"{folder / _FILE}: it cannot be opened: {error.strerror}") from error
        except ValidationError as error:
            raise ModelError(f"{folder / _FILE}: {describe_invalid(error)}") from error

    def write(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = (folder / _FILE).with_suffix(".partial")
        partial.write_text(self.model_dump_json(), encoding="utf-8")
        partial.replace(folder / _FILE)
