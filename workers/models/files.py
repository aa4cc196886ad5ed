"""Reading a model folder's files."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from earwitness_core.errors import ModelError, describe_invalid

BUNDLED_MODEL_DIR = Path(__file__).parents[1] / "weights"

Json = dict[str, Any]
Stored = TypeVar("Stored", bound=BaseModel)


def network_name(path: Path) -> str:
    return f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"


def read_model_file(kind: type[Stored], path: Path, from_version_1: Callable[[Json], Json]) -> Stored:
    try:
        stored = json.loads(path.read_bytes())
        return kind.model_validate(from_version_1(stored) if stored["format_version"] == 1 else stored)
    except OSError as error:
        raise ModelError(f"{path} cannot be loaded: {error.strerror}") from error
    except ValidationError as error:
        raise ModelError(f"{path} cannot be loaded: {describe_invalid(error)}") from error
    except KeyError as error:
        raise ModelError(f"{path} cannot be loaded: {error} is missing") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} cannot be loaded: it is not the JSON of a model folder ({error})") from error


def write_model_file(stored: BaseModel, path: Path) -> None:
    path.write_text(stored.model_dump_json(indent=1) + "\n")
