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
from workers.models.onnx_session import first_line
from workers.models.scene import Scene, Stems


class DemucsSeparator:
    def __init__(self, settings: InvestigateSettings) -> None:
        self.name, self._device, self._lock = settings.demucs_model, settings.device, threading.Lock()
        self._threads, folder = settings.threads, settings.demucs_dir
        if self._device == "cuda" and not torch.cuda.is_available():
            cause = "finds no GPU" if torch.version.cuda else "is the CPU build"
            raise ModelError(f"investigate.device is cuda, but PyTorch {torch.__version__} {cause}")
        if folder and not folder.is_dir():  # Demucs would exit the process
            raise ModelError(f"investigate.demucs_dir: {folder} is not a folder")
        try:
            # Without the prefix, Demucs hides the hub's error and fetches a pickle from another host.
            self._model = get_model(self.name if folder else f"hf://{self.name}", folder).to(self._device).eval()
        except Exception as error:  # it passes on the errors of its downloader and of torch
            raise ModelError(f"Demucs {self.name} cannot be loaded: {first_line(error)}") from error
        if "vocals" not in self._model.sources:
            raise ModelError(f"Demucs {self.name} separates {', '.join(self._model.sources)}, but not vocals")
        if self._device == "cuda":  # so that the first incident neither waits for CUDA nor finds it broken
            self._voice(np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32))

    def separate(self, audio: Samples, scene: Scene) -> Stems:
        level = np.float32(rms(audio) + 1e-9)
        voice = self._voice(audio / level) * level
        return Stems(voice, audio - voice)

    def _voice(self, audio: Samples) -> Samples:
        model = self._model
        try:
            with self._lock, torch.inference_mode():
                torch.set_num_threads(self._threads)  # each calling thread has its own count
                mixture = convert_audio(
                    torch.from_numpy(audio)[None].to(self._device), SAMPLE_RATE, model.samplerate, model.audio_channels
                )
                # Random shifts would make the same audio score differently.
                sources = apply_model(model, mixture[None], shifts=0)[0]
                voice = convert_audio(sources[model.sources.index("vocals")], model.samplerate, SAMPLE_RATE, 1).cpu()
        except RuntimeError as error:
            raise ModelError(f"Demucs {self.name} failed: {first_line(error)}") from error
        if not voice.isfinite().all():
            raise ModelError(f"Demucs {self.name} gave samples that are not finite")
        return np.pad(voice[0].numpy(), (0, 2))[: len(audio)]  # each resampling rounds the length down
