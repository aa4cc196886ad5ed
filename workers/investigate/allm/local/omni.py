"""Qwen2.5-Omni's thinker: the half that takes audio and writes text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, Qwen2_5OmniThinkerForConditionalGeneration, WhisperFeatureExtractor

from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.errors import ModelError
from workers.investigate.allm.chat import Clip, Part
from workers.investigate.allm.local.network import Network

_SAVED_LAYER = re.compile(r"^(?:thinker\.|model\.|language_model\.)*")


class OmniNetwork(Network):
    reply_end = "<|im_end|>"
    lora_targets = r"thinker\.model\.language_model\.layers\..*_proj"

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        if "<|audio_bos|>" not in self.tokenizer.get_vocab():
            raise ModelError(f"{name} is not a Qwen2.5-Omni model; serve other models behind allm.url")
        self.thinker, report = Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained(
            name, dtype=dtype, output_loading_info=True
        )
        if report["missing_keys"]:  # transformers would fill them with random numbers
            raise ModelError(f"{name} lacks some of Qwen2.5-Omni's weights, such as {min(report['missing_keys'])}")
        self._log_mel = WhisperFeatureExtractor.from_pretrained(name)

    @property
    def decoder(self) -> Any:
        return self.thinker.model.language_model

    @property
    def head(self) -> nn.Linear:
        head: nn.Linear = self.thinker.lm_head
        return head

    def layer_name(self, saved_name: str) -> str:
        """Adapters made with earlier versions of transformers, as ToolDF's was, nest the same layers differently."""
        inner = _SAVED_LAYER.sub("", saved_name)
        return f"thinker.model.{'language_model.' if inner.startswith('layers.') else ''}{inner}"

    def embed_prompt(self, system: str | None, prompt: Sequence[Part]) -> Tensor:
        text = "" if system is None else f"<|im_start|>system\n{_plain(system)}<|im_end|>"
        text += "\n<|im_start|>user\n"
        pieces = []
        for part in prompt:
            if isinstance(part, Clip):
                pieces += [self.read(text + "<|audio_bos|>"), self._hear(part)]
                text = "<|audio_eos|>"
            else:
                text += _plain(part)
        return torch.cat([*pieces, self.read(text + "<|im_end|>\n<|im_start|>assistant\n")])

    @torch.no_grad()
    def _hear(self, clip: Clip) -> Tensor:
        audio = np.pad(clip.audio, (0, max(0, SAMPLE_RATE // 10 - len(clip.audio))))
        mel = self._log_mel(audio, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt").input_features
        mel = mel.to(self.thinker.device, self.thinker.dtype)
        heard: Tensor = self.thinker.get_audio_features(mel, torch.ones_like(mel[:, 0]).long()).last_hidden_state
        return heard


def _plain(text: str) -> str:
    """Text such as a stored rationale cannot open a turn of its own."""
    return text.replace("<|", "< |")
