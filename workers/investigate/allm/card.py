"""The file that says what a trained model's folder holds."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from earwitness_core.errors import ModelError, describe_invalid

BUNDLED = Path(__file__).parents[2] / "weights" / "allm"
CARD_FILE, ADAPTER_FILE, PROJECTOR_FILE = "allm.json", "adapter_model.safetensors", "projector.safetensors"


class Card(BaseModel):
    format_version: Literal[1] = 1
    kind: Literal["small", "omni"]
    base: str
    """The language model, or Qwen2.5-Omni: a Hugging Face id or a folder."""
    encoder: str | None = None


def read_card(folder: Path) -> Card:
    try:
        return Card.model_validate_json((folder / CARD_FILE).read_bytes())
    except OSError as error:
        raise ModelError(f"{folder / CARD_FILE}: it cannot be opened: {error.strerror}") from error
    except ValidationError as error:
        raise ModelError(f"{folder / CARD_FILE}: {describe_invalid(error)}") from error
