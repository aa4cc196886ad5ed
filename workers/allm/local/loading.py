"""Opens the model that the settings name."""

import hashlib
from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file

from earwitness_core.errors import ModelError
from earwitness_core.settings import Settings
from workers.allm.card import ADAPTER_FILE, PROJECTOR_FILE, Card
from workers.allm.local.generation import LocalModel
from workers.allm.local.network import Network, fastest_dtype


def open_local(card: Card, adapter: Path | None, settings: Settings) -> LocalModel:
    device = torch.device(settings.investigate.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ModelError("investigate.device is cuda, but torch finds no GPU for the language model")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(settings.investigate.threads)
    try:
        name = _name(card, adapter)
        network = _load(card, adapter, fastest_dtype(device)).to(device)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ModelError(f"the language model {card.base} cannot be loaded: {reason}") from error
    return LocalModel(name, network, settings.allm.max_tokens, settings.investigate.threads)


def _name(card: Card, adapter: Path | None) -> str:
    """It changes with the adapter, since what a model has proved about its opinions is kept under its name."""
    base = Path(card.base).name
    return f"{base}+{hashlib.sha256((adapter / ADAPTER_FILE).read_bytes()).hexdigest()[:12]}" if adapter else base


def _load(card: Card, adapter: Path | None, dtype: torch.dtype) -> Network:
    if card.kind == "small":
        from workers.allm.local.small import SmallNetwork

        assert adapter
        small = SmallNetwork(card.base, str(card.encoder))
        small.projector.load_state_dict(load_file(adapter / PROJECTOR_FILE))
        small.merge_adapter(adapter)
        small.cast_bases(dtype)
        return small
    from workers.allm.local.omni import OmniNetwork

    omni = OmniNetwork(card.base, dtype)
    if adapter:
        omni.merge_adapter(adapter)
    return omni
