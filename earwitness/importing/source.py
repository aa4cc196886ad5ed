"""Finds what a folder or a hub repository offers. Only JSON, safetensors and ONNX files are ever fetched or read."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.errors import ModelError
from workers.models.files import Json
from workers.models.hub import find_graph, model_folder

CONFIG_FILE, PREPROCESSOR_FILE = "config.json", "preprocessor_config.json"
SAFETENSORS = "model*.safetensors"
_CLASSIFIERS = ("ForSequenceClassification", "ForAudioClassification")
_ACCEPTED = "Earwitness takes a transformers audio classifier in safetensors, or an ONNX file"


@dataclass(frozen=True)
class Source:
    """The model as the user declares it. What is None is read from its files."""

    model: str
    file: str | None = None
    revision: str | None = None
    window_s: float | None = None
    pre_emphasis: float = 0.0
    standardise: bool | None = None
    real_label: str | None = None

    @property
    def name(self) -> str:
        path = Path(self.model)
        return path.stem if path.is_file() else path.resolve().name if path.is_dir() else self.model


@dataclass(frozen=True)
class Found:
    kind: Literal["transformers", "onnx"]
    path: Path
    """The classifier's folder, or the graph's file."""
    config: Json
    preprocessor: Json
    revision: str | None


def find(source: Source) -> Found:
    path = Path(source.model)
    if path.is_file() and path.suffix != ".onnx":
        raise ModelError(f"{path} is not an .onnx file, and is not opened. {_ACCEPTED}")
    if not path.exists() and (path.suffix == ".onnx" or path.is_absolute() or source.model.startswith(".")):
        raise ModelError(f"{path}: there is no such file or folder")
    folder = (
        path.parent if path.is_file() else model_folder(source.model, source.revision, [CONFIG_FILE, PREPROCESSOR_FILE])
    )
    config, preprocessor = _read_json(folder / CONFIG_FILE), _read_json(folder / PREPROCESSOR_FILE)
    if (rate := preprocessor.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise ModelError(f"{source.name} takes audio at {rate} Hz, and Earwitness has {SAMPLE_RATE} Hz")
    # The hub's cache names a folder after its commit. Further files must come from the same one.
    revision = None if path.exists() else folder.name
    if not path.is_file() and not source.file:
        objection = _objection(config)
        if not objection and any(model_folder(source.model, revision, [SAFETENSORS]).glob(SAFETENSORS)):
            return Found("transformers", folder, config, preprocessor, revision)
        if not any(model_folder(source.model, revision, ["*.onnx"]).rglob("*.onnx")):
            objection = objection or "it has no model.safetensors, and pickled weights can run code when opened"
            raise ModelError(f"{source.name} cannot be imported: {objection}. {_ACCEPTED}")
    return Found("onnx", find_graph(source.model, source.file, revision, "--file"), config, preprocessor, revision)


def _objection(config: Json) -> str | None:
    """Why transformers should not load it, if there is a reason."""
    if not config:
        return f"it has no {CONFIG_FILE} and no .onnx file"
    if "auto_map" in config:
        return "it needs code of its own, which is never run"
    architectures = list(map(str, config.get("architectures") or ["model of no stated architecture"]))
    return None if architectures[0].endswith(_CLASSIFIERS) else f"it is a {architectures[0]}, and not a classifier"


def _read_json(path: Path) -> Json:
    try:
        stored = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ModelError(f"{path} is not JSON: {error}") from error
    if not isinstance(stored, dict):
        raise ModelError(f"{path} is not a JSON object")
    return stored
