"""Finds a third party's model, on disk or on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

from earwitness_core.errors import ModelError
from workers.models.onnx_session import first_line


def model_folder(model: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """The folder of that name, or else a copy of the repository's files that match the patterns."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download  # slow to import, and most runs never need it

    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise ModelError(f"{model} is not a local path, and cannot be downloaded: {first_line(error)}") from error


def find_graph(model: str, file: str | None, revision: str | None, file_option: str) -> Path:
    """`file_option` is where the user can name a file."""
    if Path(model).is_file() or Path(model).suffix == ".onnx":
        return Path(model)
    folder = model_folder(model, revision, [f"{file or '*.onnx'}*"])
    files = [folder / file] if file else sorted(folder.rglob("*.onnx"))
    if len(files) != 1:
        raise ModelError(f"{model} holds {len(files)} .onnx files; name one in {file_option}")
    return files[0]
