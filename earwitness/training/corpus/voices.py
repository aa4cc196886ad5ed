"""Fakes of our own, spoken by the open Piper and Kokoro models."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from piper.phonemize_espeak import EspeakPhonemizer
from scipy import signal

from earwitness_core.audio import SAMPLE_RATE, Samples

Voice = Callable[[str], Samples]

# en_US-john-medium is left out: the demo uses it, and must show a voice that training never heard.
PIPER_VOICES = ("en_US-ljspeech-medium", "en_GB-cori-high")
_KOKORO, _KOKORO_RATE = "onnx-community/Kokoro-82M-v1.0-ONNX", 24_000

_OPENINGS = (
    "Good morning, I am ringing because",
    "Sorry to trouble you, but",
    "My brother told me yesterday that",
    "According to the evening news,",
    "Could you check whether",
    "Nobody in the village believed that",
    "It seems rather odd that",
    "Please tell the manager that",
)
_ENDINGS = (
    "the parcel went to the wrong address.",
    "my card was refused twice on Thursday.",
    "the harbour bridge will close in June.",
    "four hundred pounds left the account.",
    "a thick fog covered the whole valley.",
    "she has changed her phone number again.",
    "the orchestra played without a conductor.",
    "our insurance runs out next month.",
)


def sentence(rng: np.random.Generator) -> str:
    return f"{rng.choice(_OPENINGS)} {rng.choice(_ENDINGS)}"


def piper_voice(name: str) -> Voice:
    locale, speaker, quality = name.split("-")
    stem = f"{locale[:2]}/{locale}/{speaker}/{quality}/{name}.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", file) for file in (stem, f"{stem}.json"))
    voice = PiperVoice.load(model, config)

    def speak(text: str) -> Samples:
        audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
        return _resampled(audio, voice.config.sample_rate)

    return speak


def kokoro_voices(styles: Path) -> Iterator[tuple[str, Voice]]:
    """One voice for each of Kokoro's `.bin` style files in the folder."""
    session = onnxruntime.InferenceSession(hf_hub_download(_KOKORO, "onnx/model.onnx"))
    vocabulary = json.loads(Path(hf_hub_download(_KOKORO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    phonemizer = EspeakPhonemizer()

    def speak(style: Samples, text: str) -> Samples:
        phonemes = [phoneme for phrase in phonemizer.phonemize("en-us", text) for phoneme in phrase]
        tokens = [0, *(vocabulary[phoneme] for phoneme in phonemes if phoneme in vocabulary), 0]
        inputs = {"input_ids": np.array([tokens]), "style": style[len(tokens)][None], "speed": np.ones(1, np.float32)}
        return _resampled(np.ravel(session.run(None, inputs)[0]), _KOKORO_RATE)

    for path in sorted(styles.glob("*.bin")):
        yield path.stem, partial(speak, np.fromfile(path, np.float32).reshape(-1, 256))


def _resampled(audio: np.ndarray, rate: int) -> Samples:
    return np.asarray(signal.resample_poly(audio, SAMPLE_RATE, rate), np.float32)
