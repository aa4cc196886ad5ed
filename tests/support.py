import asyncio
import json
import subprocess
import sys

import av
import numpy as np

from tests.manifests import scripted_manifest

FRAMING = scripted_manifest().framing
COMMAND = [sys.executable, "-m", "earwitness"]


def write_audio(path, audio, codec="pcm_s16le", rate=16_000, video=False, tags=()):
    frames = np.ascontiguousarray(audio, np.float32).reshape(len(audio), -1)
    layout = "mono" if frames.shape[1] == 1 else "stereo"
    with av.open(str(path), "w") as container:
        picture = container.add_stream("mpeg4", 1, width=32, height=32) if video else None
        stream = container.add_stream(codec, rate, layout=layout)
        stream.codec_context.bit_rate = 96_000
        stream.metadata.update(tags)
        if picture:
            container.mux(picture.encode(av.VideoFrame(32, 32, "yuv420p")) + picture.encode(None))
        for start in range(0, len(frames), 4000):
            frame = av.AudioFrame.from_ndarray(frames[start : start + 4000].reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = 16_000, start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def cli(*arguments, command=COMMAND, has_bug=False, **options):
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert ("an internal error" in done.stdout + done.stderr) == has_bug, done.stdout + done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


async def until(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while not (value := await condition()):
            await asyncio.sleep(0.05)
    return value


def music(samples, seed=0):
    """Plucked chords over a drum, at unit level."""
    rng, beat = np.random.default_rng(seed), 4000
    time_s, audio = np.arange(4 * beat) / 16_000, np.zeros(samples + 4 * beat)
    for count, start in enumerate(range(0, samples, beat)):
        root = 110 * 2 ** ((0, 5, 7, 3)[count // 8 % 4] / 12)
        for pitch in root * 2 ** (rng.choice([0, 7, 12, 16, 19, 24], 3, replace=False) / 12):
            for partial in range(1, 9):
                decay = np.exp(-time_s * (2 + partial))
                audio[start : start + 4 * beat] += np.sin(2 * np.pi * pitch * partial * time_s) * decay / partial
        audio[start : start + 800] += rng.normal(0, 0.4, 800) * np.exp(-np.arange(800) / 150)
    return (audio[:samples] / audio[:samples].std()).astype(np.float32)


def over_chords(voice, snr_db):
    return voice + music(len(voice)) * np.float32(voice.std() * 10 ** (-snr_db / 20))


def write_list(folder, real, synthetic, splits=("test",)):
    """A manifest with both labels of every content. Only the speech is what it claims to be."""
    rows = ["path,label,split,domain,source,generator"]
    for label, voice in (("real", real), ("fake", synthetic)):
        for number, piece in enumerate(np.array_split(voice, 6)):
            bed = 0.05 * music(len(piece), number + 10 * (label == "fake"))
            for domain, audio in (("speech", piece), ("singing", piece[::-1]), ("music", bed), ("sound", bed[::-1])):
                name = write_audio(folder / f"{domain}-{label}{number}.wav", audio).name
                rows.append(f"{name},{label},{splits[number % len(splits)]},{domain},source{number},tts{number}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder / "manifest.csv"
