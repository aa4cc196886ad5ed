"""transformers' feature extractors as networks, so that an exported graph takes plain waveforms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

from earwitness.training.layers import Spectrum, floored
from earwitness_core.audio import SAMPLE_RATE


def _standardised(clips: Tensor) -> Tensor:
    clips = clips - clips.mean(1, keepdim=True)
    return clips * torch.rsqrt(floored(clips.square().mean(1, keepdim=True), 1e-7))


class _Waveform(nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.standardises = extractor.do_normalize

    def forward(self, clips: Tensor) -> Tensor:
        return _standardised(clips) if self.standardises else clips


class _WhisperMel(nn.Module):
    mel: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.samples = extractor.n_samples
        self.spectrum = Spectrum(extractor.n_fft, extractor.hop_length, extractor.n_fft // 2 + 1)
        self.register_buffer("mel", torch.from_numpy(extractor.mel_filters).float())

    def forward(self, clips: Tensor) -> Tensor:
        real, imaginary = self.spectrum(functional.pad(clips, (0, self.samples - clips.shape[1])))
        log_mel = ((real.square() + imaginary.square())[:, :-1] @ self.mel).clamp(min=1e-10).log10()
        return torch.maximum(log_mel, log_mel.amax((1, 2), keepdim=True) - 8).transpose(1, 2) / 4 + 1


class _KaldiMel(nn.Module):
    """Of the Audio Spectrogram Transformer. All that Kaldi does to a frame before squaring it is one linear map."""

    FRAME, HOP, FFT, PRE_EMPHASIS = 400, 160, 512, 0.97
    basis: Tensor
    mel: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.frames = extractor.max_length
        self.mean: float = extractor.mean if extractor.do_normalize else 0
        self.spread: float = 2 * extractor.std if extractor.do_normalize else 1
        centred = torch.eye(self.FRAME, dtype=torch.float64) - 1 / self.FRAME
        emphasised = centred - self.PRE_EMPHASIS * torch.cat([centred[:, :1], centred[:, :-1]], 1)
        spectra = torch.fft.rfft(emphasised * torch.hann_window(self.FRAME, periodic=False), self.FFT)
        self.register_buffer("basis", torch.cat([spectra.real, spectra.imag], 1).T[:, None].float().contiguous())
        filters = mel_filter_bank(
            self.FFT // 2 + 1, extractor.num_mel_bins, 20, SAMPLE_RATE / 2, SAMPLE_RATE, None, "kaldi", True
        )
        self.register_buffer("mel", torch.from_numpy(filters).float().repeat(2, 1))

    def forward(self, clips: Tensor) -> Tensor:
        power = functional.conv1d(clips[:, None], self.basis, stride=self.HOP).square().transpose(1, 2)
        log_mel = (power @ self.mel).clamp(min=torch.finfo(torch.float32).eps).log()[:, : self.frames]
        return (functional.pad(log_mel, (0, 0, 0, self.frames - log_mel.shape[1])) - self.mean) / self.spread


FRONT_ENDS: dict[str, Callable[[Any], nn.Module]] = {
    "Wav2Vec2FeatureExtractor": _Waveform,
    "WhisperFeatureExtractor": _WhisperMel,
    "ASTFeatureExtractor": _KaldiMel,
}
