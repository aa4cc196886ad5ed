"""Training clips that come from no repository: our own synthetic voices, and Asterisk's recorded telephone prompts."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from earwitness.training.corpus import voices
from earwitness.training.corpus.build import CLIP_S, SHORTEST_CLIP_S, trim_silence, write_audio
from earwitness.training.corpus.manifest import Recording, write_manifest
from earwitness_core.audio import SAMPLE_RATE
from streamer.media.decode import read_mono

_PIPER_SENTENCES, _KOKORO_SENTENCES, _PROMPTS_PER_VOICE = 25, 2, 60
_NOT_SPEECH = ("silence", "beep", "tone", "monkey")


def build_extras(out: Path, kokoro_styles: Path | None, asterisk_sounds: Path | None) -> int:
    out.mkdir(parents=True, exist_ok=True)
    recordings: list[Recording] = []
    for name in voices.PIPER_VOICES:
        recordings += _spoken(out, "piper", name, voices.piper_voice(name), _PIPER_SENTENCES)
    for name, voice in voices.kokoro_voices(kokoro_styles) if kokoro_styles else ():
        recordings += _spoken(out, "kokoro", name, voice, _KOKORO_SENTENCES)
    for folder in sorted(asterisk_sounds.glob("*_*_*")) if asterisk_sounds else ():
        recordings += islice(_prompts(out, folder), _PROMPTS_PER_VOICE)
    write_manifest(out / "manifest.csv", recordings)
    return len(recordings)


def _spoken(out: Path, generator: str, name: str, voice: voices.Voice, count: int) -> Iterator[Recording]:
    for index in range(count):
        path = out / f"{generator}-{name}-{index}.wav"
        if not path.exists():
            write_audio(path, trim_silence(voice(voices.sentence(np.random.default_rng([index, *name.encode()])))))
        yield Recording(path, "fake", "train", kind="tts", generator=generator, source=f"own/{generator}", speaker=name)


def _prompts(out: Path, folder: Path) -> Iterator[Recording]:
    for file in sorted([*folder.glob("*.g722"), *folder.glob("*.wav")]):
        if file.stat().st_size and not any(word in file.name for word in _NOT_SPEECH):
            audio = trim_silence(read_mono(file, CLIP_S))
            if len(audio) >= SHORTEST_CLIP_S * SAMPLE_RATE:
                path = out / f"{folder.name}-{file.stem}.wav"
                write_audio(path, audio)
                yield Recording(path, "real", "train", kind="recording", source="asterisk/prompts", speaker=folder.name)
