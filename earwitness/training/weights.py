"""Float weights in a safetensors file, from which a run continues on any machine."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from earwitness_core.errors import InputError


def save_weights(path: Path, raw: nn.Module, averaged: nn.Module, steps: int) -> None:
    networks = nn.ModuleDict({"raw": raw, "averaged": averaged})
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in networks.state_dict().items()}
    save_file(tensors, path.with_suffix(".partial"), {"steps": str(steps)})
    path.with_suffix(".partial").replace(path)


def load_weights(path: Path, raw: nn.Module, averaged: nn.Module) -> None:
    try:
        nn.ModuleDict({"raw": raw, "averaged": averaged}).load_state_dict(load_file(path))
    except RuntimeError as error:
        raise InputError(f"{path}: it holds the weights of another network") from error


def steps_in(path: Path | None) -> int:
    """How long the weights have been trained."""
    if path is None:
        return 0
    try:
        with safe_open(path, "pt") as file:
            return int((file.metadata() or {})["steps"])
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{path}: it is missing, or was not written by 'earwitness train'") from error
