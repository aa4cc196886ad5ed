"""Demucs as the separator. It needs the `demucs` extra, and downloads its weights when first used."""

import threading

import numpy as np
import torch
from demucs.apply import apply_model
from demucs.audio import convert_audio
from demucs.pretrained import get_model

from earwitness_core.audio import SAMPLE_RATE, Samples, rms
from earwitness_core.errors import ModelError
from earwitness_core.settings import InvestigateSettings
from workers.onnx_session import first_line
from workers.scene import Scene, Stems


class DemucsSeparator:
    def __init__(self, settings: InvestigateSettings) -> None:
        self.name, self._device, self._lock = settings.demucs_model, settings.device, threading.Lock()
        if self._device == "cuda" and not torch.cuda.is_available():
            raise ModelError("investigate.device is cuda, but PyTorch finds no GPU for Demucs")
        try:
            self._model = get_model(settings.demucs_model, settings.demucs_dir).to(self._device).eval()
        except Exception as error:  # it passes on the errors of its downloader and of torch
            raise ModelError(f"Demucs {self.name} cannot be loaded: {first_line(error)}") from error

    def separate(self, audio: Samples, scene: Scene) -> Stems:
        model, level = self._model, np.float32(rms(audio) + 1e-9)
        mixture = convert_audio(torch.from_numpy(audio / level)[None], SAMPLE_RATE, model.samplerate, 2)
        try:
            with self._lock, torch.inference_mode():
                # Random shifts would make the same audio score differently.
                sources = apply_model(model, mixture[None], shifts=0, device=self._device)[0]
        except RuntimeError as error:
            raise ModelError(f"Demucs {self.name} failed: {first_line(error)}") from error
        vocals = convert_audio(sources[model.sources.index("vocals")].cpu(), model.samplerate, SAMPLE_RATE, 1)
        voice = np.pad(vocals[0].numpy(), (0, 2))[: len(audio)] * level
        return Stems(voice, audio - voice)
