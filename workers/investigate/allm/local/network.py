"""What generation and training need from a model in this process."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from safetensors.torch import load_file
from torch import Tensor, nn

from earwitness_core.errors import ModelError
from workers.investigate.allm.card import ADAPTER_FILE
from workers.investigate.allm.chat import Part

_PEFT_PREFIX = "base_model.model."


class Network(nn.Module, ABC):
    """A decoder that reads embeddings, and a way of turning prompts with audio into them."""

    tokenizer: Any
    reply_end: str
    """What closes a reply in a transcript."""
    lora_targets: str
    """A pattern for the names of the decoder's linear layers."""

    @property
    @abstractmethod
    def decoder(self) -> Any: ...

    @property
    @abstractmethod
    def head(self) -> nn.Linear: ...

    @abstractmethod
    def embed_prompt(self, system: str | None, prompt: Sequence[Part]) -> Tensor:
        """All that comes between one reply and the next. The first prompt of a chat brings the system text."""

    def tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def embed(self, tokens: Sequence[int]) -> Tensor:
        table = self.decoder.get_input_embeddings()
        embeddings: Tensor = table(torch.tensor(tokens, dtype=torch.long, device=table.weight.device))
        return embeddings

    def read(self, text: str) -> Tensor:
        return self.embed(self.tokens(text))

    def add_lora(self, rank: int, alpha: float) -> Any:
        """Changes this network in place, and returns what saves the adapter."""
        return get_peft_model(self, LoraConfig(r=rank, lora_alpha=alpha, target_modules=self.lora_targets))

    def merge_adapter(self, folder: Path) -> None:
        """peft alone would pass over weights whose names it does not know, and leave the model untuned."""
        saved = load_file(folder / ADAPTER_FILE)
        weights = {self.layer_name(key.removeprefix(_PEFT_PREFIX)): values for key, values in saved.items()}
        layers = {name.rpartition(".lora_")[0] for name in weights}
        if strangers := layers - {name for name, _ in self.named_modules()}:
            raise ModelError(f"{folder}: the adapter is for another model, which has a layer {min(strangers)!r}")
        config = LoraConfig.from_pretrained(str(folder))
        config.task_type, config.target_modules = None, "|".join(map(re.escape, layers))
        config.base_model_name_or_path = None
        adapted = get_peft_model(self, config)
        set_peft_model_state_dict(adapted, {_PEFT_PREFIX + name: values for name, values in weights.items()})
        adapted.merge_and_unload()

    def layer_name(self, saved_name: str) -> str:
        return saved_name


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Without hardware support, bfloat16 is far slower than float32."""
    return torch.bfloat16 if device.type == "cuda" or torch.cpu._is_avx512_bf16_supported() else torch.float32
