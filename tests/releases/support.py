"""What writing a release's stores and reading them have in common."""

import hashlib
import io
import os
import subprocess
import tarfile
import wave
from pathlib import Path

import numpy as np

from streamer.media.decode import read_mono

HERE = Path(__file__).parent
COMMITS = {"0.1.0": "94f8087", "0.2.0": "3e1dceb"}
MOST_DAYS = 3650
"""The longest retention, so that what was stored is not too old to show."""
MODIFIED_NS = 1_700_000_000 * 10**9


def extract(release, path, folder):
    """Unpacks a part of the release's commit, so a shallow clone will not do."""
    archive = subprocess.check_output(["git", "archive", f"{COMMITS[release]}:{path}"], cwd=HERE.parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def write_recordings(folder):
    """The same bytes on every run, from the samples that both releases came with."""
    samples = extract("0.2.0", "earwitness/samples", folder / "samples")
    real, synthetic = (read_mono(samples / f"{name}.flac") for name in ("real", "synthetic"))
    cuts = {"real": (real, 0, 6), "fake": (synthetic, 0, 8), "call": (synthetic, 0, 14)}
    for number in range(3):
        cuts[f"labelled/real/{number}"] = (real, 2 * number, 2 * number + 2)
        cuts[f"labelled/fake/{number}"] = (synthetic, 2 * number, 2 * number + 2)
    cuts["watched/archived"] = cuts["real"]
    for name, (audio, start_s, end_s) in cuts.items():
        (path := folder / f"{name}.wav").parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(np.round(audio[start_s * 16_000 : end_s * 16_000] * 32768).astype("<i2").tobytes())
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
    return folder


def sent_file_subject(path):
    """Where 0.2.0 noted that a watched file was sent. It depends on the folder, which differs from run to run."""
    return "$KV.earwitness_files." + hashlib.sha256(ascii(str(path.resolve())).encode()).hexdigest()[:20]
