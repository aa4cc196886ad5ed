"""Compares the GPU's scores with the CPU's, then measures how many live streams the GPU can screen.

Usage: python scripts/check-gpu.py [AUDIO...]. It exits with 1 if the scores disagree, and 2 if it cannot run.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import Annotated

import numpy as np
import typer

from earwitness.runtime.framing import source_framing
from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE, Stages
from earwitness.terminal import show_error
from earwitness_core.audio import from_pcm16, seconds
from earwitness_core.config import load_settings
from earwitness_core.errors import EarwitnessError, InputError
from earwitness_core.messages import Clip
from earwitness_core.settings import Settings
from streamer.clipping.clips import read_clips
from streamer.clipping.context import ContextBuilder
from streamer.clipping.windowing import new_connection
from streamer.media.decode import Decoder
from workers.models import gate
from workers.models.gpu import cuda
from workers.models.imported_detector import ImportedDetector
from workers.models.onnx_detector import NETWORK_FILE, OUTPUTS, OnnxDetector

# In the speech expert's logits. int8's rounding alone moves a clip by about 0.05, either way.
_MOST_DIFFERENCE, _MOST_LEAN = 0.5, 0.04
_LEAST_SIMILARITY = 0.99


def main(
    audio: Annotated[list[Path] | None, typer.Argument(help="Files to score; the bundled samples if none.")] = None,
    config: Annotated[str, typer.Option(help="A profile or a YAML file.")] = "gpu",
    workers: Annotated[int, typer.Option(min=1, help="Screening processes that share the GPU.")] = 1,
    duration: Annotated[float, typer.Option(min=0.1, help="Seconds to measure for.")] = 20,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Run the GPU's graph on the CPU.")] = False,
) -> None:
    try:
        settings = load_settings(config)
        clips = _clips(audio or [REAL_SAMPLE, SYNTHETIC_SAMPLE], settings)
        agrees = _compare(settings, clips, rehearse)
        _measure(settings, clips, rehearse, workers, duration)
    except EarwitnessError as error:
        show_error(str(error))
        raise typer.Exit(2) from error
    raise typer.Exit(int(not agrees))


def _clips(paths: list[Path], settings: Settings) -> list[Clip]:
    """Only those with signal, since silence never reaches the network."""
    context = ContextBuilder(source_framing(settings))
    every = context.add(clip for path in paths for clip in read_clips(Decoder(path), new_connection("check"), "mix"))
    clips = [clip for clip in every if clip.kind == "audio" and gate.inspect(from_pcm16(clip.pcm)[None])[0][0]]
    if not clips:
        raise InputError("the audio holds no second of signal")
    return clips


def _stages(settings: Settings, device: str) -> Stages:
    return Stages(settings.model_copy(update={"screen": settings.screen.model_copy(update={"device": device})}))


def _host(detector: OnnxDetector | ImportedDetector) -> OnnxDetector:
    return detector.host if isinstance(detector, ImportedDetector) else detector


def _gpu_stages(settings: Settings, rehearse: bool) -> Stages:
    stages = _stages(settings, "cpu" if rehearse else "cuda")
    if rehearse:
        from workers.models.gpu.batches import FixedBatches

        path, screen = stages.model_dir / NETWORK_FILE, settings.screen
        _host(stages.experts.detector).forward = FixedBatches(path, OUTPUTS, screen.batch_size, screen.threads, "cpu")
    return stages


def _compare(settings: Settings, clips: list[Clip], rehearse: bool) -> bool:
    framing = source_framing(settings)
    audio = np.stack([framing.window_to(from_pcm16(clip.pcm), len(clip.pcm) // 2) for clip in clips])
    on_gpu = _gpu_stages(settings, rehearse).experts.detector
    gpu = on_gpu.run(audio)
    network = _stages(settings, "cpu").experts.detector
    parts = [network.run(audio[start : start + 16]) for start in range(0, len(audio), 16)]
    differences = gpu.logits[:, 0] - np.concatenate([part.logits[:, 0] for part in parts])
    similarity = (
        (gpu.synthesis_embeddings * np.concatenate([part.synthesis_embeddings for part in parts])).sum(axis=1).min()
    )
    worst, lean = np.abs(differences).max(), differences.mean()
    allowed_lean = _MOST_LEAN + 2 * differences.std() / np.sqrt(len(clips))
    agrees = bool(worst <= _MOST_DIFFERENCE and abs(lean) <= allowed_lean and similarity >= _LEAST_SIMILARITY)
    device = "The GPU's graph, run on the CPU," if rehearse else cuda.prepare_cuda()
    print(f"{device} against the CPU, on {len(clips)} clips: {'agrees' if agrees else 'DISAGREES'}")
    print(f"  speech logit: off by {np.abs(differences).mean():.3f} on average, {worst:.3f} at most")
    print(f"  lean towards fake: {lean:+.3f}; lowest similarity of embeddings: {similarity:.4f}")
    if not rehearse:
        left = cuda.operators_on_cpu(_host(on_gpu).forward.shapes[-1].session)
        print(f"  operators left on the CPU: {', '.join(sorted(left)) or 'none'}")
    return agrees


def _measure(settings: Settings, clips: list[Clip], rehearse: bool, workers: int, duration_s: float) -> None:
    size = settings.screen.batch_size
    batch = [clips[place % len(clips)].encode() for place in range(size)]
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        ready = manager.Barrier(workers)
        jobs = [pool.submit(_time_batches, settings, batch, rehearse, ready, duration_s) for _ in range(workers)]
        times = [job.result() for job in jobs]
    streams = sum(size * seconds(clips[0].samples) / np.mean(taken) for taken in times)
    slow_ms = 1000 * np.percentile(np.concatenate(times), 95)
    print(f"Screens {streams:,.0f} streams with {workers} worker(s); a batch of {size} takes {slow_ms:.0f} ms (p95)")


def _time_batches(
    settings: Settings, batch: list[bytes], rehearse: bool, ready: Barrier, duration_s: float
) -> list[float]:
    """From the clips' bytes to their scores' bytes."""
    try:
        screener = _gpu_stages(settings, rehearse).screener
    finally:
        ready.wait()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < duration_s:
        for score in screener.screen([Clip.decode(payload) for payload in batch], range(len(batch))):
            score.encode()
        marks.append(time.perf_counter())
    return list(np.diff(marks))


if __name__ == "__main__":
    typer.run(main)
