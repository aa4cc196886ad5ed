"""The small model: Whisper's encoder, a projector, and a small language model with LoRA."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from workers.investigate.allm.chat import Clip, Part
from workers.investigate.allm.local.audio_encoder import SLOT_WORDS, Encoder, Projector, projector_inputs
from workers.investigate.allm.local.network import Network
from workers.investigate.allm.segments import clock


class SmallNetwork(Network):
    """Its transcript has no role markers: the grammar ends each reply, and they would be a third of the tokens."""

    reply_end = ""
    lora_targets = r"language\.model\.layers\..*_proj"

    def __init__(self, language_model: str, encoder: str) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(language_model)
        self.language = AutoModelForCausalLM.from_pretrained(language_model, dtype=torch.float32)
        self.encoder = Encoder(encoder)
        words = [torch.stack([self.read(word).mean(0) for word in slot]) for slot in SLOT_WORDS]
        self.projector = Projector(self.encoder.width, torch.stack(words).detach())

    @property
    def decoder(self) -> Any:
        return self.language.model

    @property
    def head(self) -> nn.Linear:
        head: nn.Linear = self.language.lm_head
        return head

    def cast_bases(self, dtype: torch.dtype) -> None:
        """Only the weights: rounding the rotary frequencies too would move every position."""
        for weights in (*self.language.parameters(), *self.encoder.parameters()):
            weights.data = weights.data.to(dtype)

    def embed_prompt(self, system: str | None, prompt: Sequence[Part]) -> Tensor:
        parts = prompt if system is None else [self.tokenizer.bos_token + system, *prompt]
        return torch.cat([self._hear(part) if isinstance(part, Clip) else self.read(part) for part in parts])

    def _hear(self, clip: Clip) -> Tensor:
        """Each stretch's tokens stand between its times, written as text, so that the model can quote them."""
        assert clip.segments
        features, like = self.encoder.features(clip), self.projector.mean
        tokens, _ = self.projector(*(values.to(like) for values in projector_inputs(clip.segments, features)))
        first, *ends = (self.read(clock(tick)) for tick in clip.segments.ticks)
        stretches = zip(tokens.to(self.decoder.dtype), ends, strict=True)
        return torch.cat([first, *(piece for stretch in stretches for piece in stretch)])
