"""Opens the model that the settings name."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError

from earwitness_core.errors import ModelError
from earwitness_core.settings import Settings
from workers.investigate.allm.card import ADAPTER_FILE, PROJECTOR_FILE, Card
from workers.investigate.allm.chat import one_line
from workers.investigate.allm.local.generation import LocalModel
from workers.investigate.allm.local.network import Network, fastest_dtype


def open_local(card: Card, adapter: Path | None, settings: Settings) -> LocalModel:
    device = torch.device(settings.investigate.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ModelError("investigate.device is cuda, but torch finds no GPU for the language model")
    torch.set_num_threads(settings.investigate.threads)
    with loading(card):
        name, network = _name(card, adapter), _load(card, adapter, fastest_dtype(device)).to(device)
    return LocalModel(name, network, settings.allm.max_tokens, settings.investigate.threads)


@contextmanager
def loading(card: Card) -> Iterator[None]:
    """Hides the libraries' progress output, and turns any failure into one line."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"the language model {card.base} cannot be loaded: {one_line(error)}") from error


def _name(card: Card, adapter: Path | None) -> str:
    """It changes with the trained weights, since the weight of a model's opinions is stored under its name."""
    base = Path(card.base).name
    if adapter is None:
        return base
    files = (ADAPTER_FILE, PROJECTOR_FILE) if card.kind == "small" else (ADAPTER_FILE,)
    return f"{base}-{hashlib.sha256(b''.join((adapter / file).read_bytes() for file in files)).hexdigest()[:12]}"


def _load(card: Card, adapter: Path | None, dtype: torch.dtype) -> Network:
    if card.kind == "small":
        from workers.investigate.allm.local.small import SmallNetwork

        assert adapter
        small = SmallNetwork(card.base, str(card.encoder))
        small.projector.load(adapter / PROJECTOR_FILE)
        small.merge_adapter(adapter)
        small.cast_bases(dtype)
        return small
    from workers.investigate.allm.local.omni import OmniNetwork

    omni = OmniNetwork(card.base, dtype)
    if adapter:
        omni.merge_adapter(adapter)
    return omni
