"""Real speakers and synthetic voices that training never heard. Keep them out of it, and tune nothing on them.

`python -m tests.accuracy.speakers` speaks the committed Piper clips again. It needs the `voices` extra.
"""

import subprocess
from pathlib import Path

import numpy as np

from earwitness_core.audio import from_pcm16, to_pcm16
from streamer.media.decode import read_mono
from streamer.media.resample import Resampler
from tests.support import write_audio

LENGTH_S = 12
CODEC2, KTUBERLING = Path("/usr/share/codec2/raw"), Path("/usr/share/ktuberling/sounds")
PIPER_VOICE = "en_US-john-medium"
TEXTS = (
    "Hello, I am calling about the payment that left my account on Monday. I never asked for it, and I would like "
    "to have it back before the weekend. Could you also send a new card to my office, since I am away from home?",
    "The ferry service will be suspended from noon tomorrow, as strong winds are expected along the whole coast. "
    "Passengers who have already booked may travel on a later day, or ask for their money back at any ticket office.",
    "We walked up the hill just after sunrise, and the grass was still wet. From the top you could see the river, "
    "the old mill, and a line of geese flying south. Nobody said a word until it was time to go down for breakfast.",
)


def real_speakers():
    """Sentences from codec2-examples, all but one at 8 kHz; and wideband words from ktuberling-data."""
    speakers = {name: _read_8_khz(CODEC2 / f"{name}.raw") for name in ("hts1", "hts2", "ve9qrp", "vk5qi")}
    speakers["speech_orig"] = read_mono(CODEC2 / "speech_orig_16k.wav")
    for language in ("da", "de", "el", "en", "gl", "lt", "ru"):
        words = sorted((KTUBERLING / language).glob("*.ogg"))[:20]
        speakers[language] = np.concatenate([read_mono(word) for word in words])
    return _cut(speakers)


def synthetic_voices(folder):
    voices = {f"piper-{number}": read_mono(_piper_clip(number)) for number in range(len(TEXTS))}
    for number, name in enumerate(("awb", "kal16", "rms", "slt")):
        text, path = TEXTS[number % len(TEXTS)], folder / f"{name}.wav"
        subprocess.run(["flite", "-voice", name, "-t", text, "-o", path], check=True)
        voices[f"flite-{name}"] = read_mono(path)
    subprocess.run(["espeak-ng", "-w", folder / "espeak.wav", TEXTS[1]], check=True)
    return _cut(voices | {"espeak": read_mono(folder / "espeak.wav")})


def _read_8_khz(path):
    audio, resampler = from_pcm16(path.read_bytes())[: LENGTH_S * 8000, None], Resampler()
    return np.concatenate([*resampler.push_array(audio, 8000), *resampler.flush()])[:, 0]


def _cut(recordings):
    return {name: audio[: LENGTH_S * 16_000] for name, audio in recordings.items()}


def _piper_clip(number):
    return Path(__file__).with_name(f"{PIPER_VOICE}-{number}.flac")


if __name__ == "__main__":
    from earwitness.training.corpus.voices import piper_voice

    for number, audio in enumerate(map(piper_voice(PIPER_VOICE), TEXTS)):
        write_audio(_piper_clip(number), from_pcm16(to_pcm16(audio[: LENGTH_S * 16_000])), "flac")
