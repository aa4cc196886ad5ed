"""Neural codecs. Their decoders are of the kind that synthetic voices speak through."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy import signal

from earwitness.training.corpus.channels import Codec, Rng
from earwitness_core.audio import SAMPLE_RATE, Samples

_MIMI, _MIMI_RATE = "kyutai/mimi", 24_000
_LYRA_FRAME = 320


def mimi() -> Codec:
    from transformers import MimiModel

    model = MimiModel.from_pretrained(_MIMI).eval()

    @torch.no_grad()
    def code(audio: Samples, rng: Rng) -> Samples:
        wave = torch.from_numpy(signal.resample_poly(audio, _MIMI_RATE, SAMPLE_RATE))[None, None]
        decoded = model(wave, num_quantizers=int(rng.choice([8, 16, 32]))).audio_values[0, 0].numpy()
        return np.asarray(signal.resample_poly(decoded, SAMPLE_RATE, _MIMI_RATE)[: len(audio)], np.float32)

    return code


def lyra(files: Sequence[Path]) -> Codec:
    """Lyra v2 at 3.2, 6 or 9.2 kbit/s, from its encoder, quantiser and decoder."""
    from ai_edge_litert.interpreter import Interpreter

    encoder, quantiser, decoder = (Interpreter(str(file), num_threads=1) for file in files)
    encode, decode = encoder.get_signature_runner(), decoder.get_signature_runner()
    quantise, restore = quantiser.get_signature_runner("encode"), quantiser.get_signature_runner("decode")

    def code(audio: Samples, rng: Rng) -> Samples:
        stages, frames = np.array(rng.choice([16, 30, 46]), np.int32), []
        # The networks keep their state, and the silence flushes the previous recording out of it.
        lead = 5 * _LYRA_FRAME
        for frame in np.pad(audio, (lead, -len(audio) % _LYRA_FRAME)).reshape(-1, 1, _LYRA_FRAME):
            indices = quantise(input_frames=encode(input_audio=frame)["output_0"], num_quantizers=stages)["output_0"]
            frames.append(decode(input_audio=restore(encoding_indices=indices)["output_0"])["output_0"][0])
        return np.concatenate(frames)[lead : lead + len(audio)]

    return code
