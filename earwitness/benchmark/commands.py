"""Times start-up, `scan` and the Python API: `python -m earwitness.benchmark.commands`."""

import statistics
import subprocess
import sys
import wave
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from earwitness.benchmark.callers import read_pieces
from earwitness.stages import REAL_SAMPLE
from earwitness_core.audio import SAMPLE_RATE, to_pcm16
from earwitness_core.errors import EarwitnessError

_SHORT_S, _REPEATS = 2, 7
# A small process starts each command, since a child inherits its parent's peak memory.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
_API = """
import sys, wave, numpy, earwitness
audio = numpy.frombuffer(wave.open(sys.argv[1]).readframes(2**29), "<i2")
"""
_API_USES = {
    "scan(array)": "earwitness.scan(audio, 16000)",
    "feed() in 20 ms blocks": """
stream = earwitness.Monitor().stream("a", 16000)
for start in range(0, len(audio), 320): stream.feed(audio[start : start + 320])
stream.close()""",
}


def main(
    audio: Annotated[Path, typer.Option(exists=True, help="A file or folder to cut the inputs from.")] = REAL_SAMPLE,
    files: Annotated[int, typer.Option(min=0, help="How many short files to scan at once.")] = 10_000,
    minutes: Annotated[int, typer.Option(min=0, help="The length of the long file.")] = 60,
) -> None:
    """Prints wall-clock seconds, CPU seconds and peak memory, each of a new process."""
    pcm, program = b"".join(map(to_pcm16, read_pieces(audio))), ["-m", "earwitness"]
    with TemporaryDirectory(prefix="earwitness-") as scratch:
        folder, scan = Path(scratch), [*program, "scan", "--json"]
        _report("--help", [[*program, "--help"]] * _REPEATS)
        step_s = len(pcm) // (2 * SAMPLE_RATE * _REPEATS)
        tens = [_write(folder / f"{number}.wav", pcm, number * step_s, 10) for number in range(_REPEATS)]
        _report("scan of a 10 s file", [[*scan, file] for file in tens])
        if files:
            (many := folder / "many").mkdir()
            for number in range(files):
                _write(many / f"{number}.wav", pcm, number * _SHORT_S, _SHORT_S)
            _report(f"scan of {files} files of {_SHORT_S} s", [[*scan, str(many)]], files * _SHORT_S)
        if minutes:
            long = _write(folder / "long.wav", pcm, 0, 60 * minutes)
            _report(f"scan of {minutes} minutes", [[*scan, long]], 60 * minutes)
            part = _write(folder / "part.wav", pcm, 0, part_s := 10 * minutes)
            for name, code in _API_USES.items():
                _report(f"{name}, {part_s} s", [["-c", _API + code, part]], part_s)


def _write(path: Path, pcm: bytes, start_s: int, length_s: int) -> str:
    """Goes round when the audio runs out, a sample later each time, so that no window repeats exactly."""
    size = 2 * SAMPLE_RATE
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for second in range(start_s, start_s + length_s):
            lap, place = divmod(second, len(pcm) // size)
            at = place * size + 2 * (lap % SAMPLE_RATE)
            file.writeframesraw(pcm[at : at + size].ljust(size, b"\0"))
    return str(path)


def _report(name: str, runs: Sequence[Sequence[str]], audio_s: int = 0) -> None:
    wall_s, cpu_s, peak_mb = zip(*map(_run, runs), strict=True)
    middle_s = statistics.median(wall_s)
    detail = f"{audio_s / middle_s:.0f} times real time" if audio_s else f"slowest {max(wall_s):.2f} s"
    print(
        f"{name:<34}{middle_s:>8.2f} s{statistics.median(cpu_s):>9.2f} CPU s{max(peak_mb):>6.0f} MB  {detail}",
        flush=True,
    )


def _run(arguments: Sequence[str]) -> tuple[float, float, float]:
    done = subprocess.run([sys.executable, "-c", _MEASURE, *arguments], capture_output=True, text=True, check=True)
    if done.stderr:
        raise EarwitnessError(done.stderr.splitlines()[-1])
    wall_s, cpu_s, peak = map(float, done.stdout.split())
    return wall_s, cpu_s, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


if __name__ == "__main__":
    typer.run(main)
