"""Times screening alone beside the papers' expert, in one process, with the same runtime and threads."""

import time
from collections.abc import Callable

import numpy as np
from pydantic import BaseModel

from earwitness.benchmark import baseline
from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE, Stages
from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.messages import Clip
from earwitness_core.settings import Settings
from streamer.clipping.context import ContextBuilder
from streamer.clipping.windowing import Windower, new_connection
from streamer.media.decode import read_mono

SCREENING = "screening"
_ROUNDS = 3


class Timing(BaseModel):
    cpu_ms_per_audio_s: float
    times_real_time: float


def time_screening(duration_s: float, settings: Settings) -> dict[str, Timing]:
    speech = np.concatenate([read_mono(REAL_SAMPLE), read_mono(SYNTHETIC_SAMPLE)])
    size, screener = settings.screen.batch_size, Stages(settings).screener
    framing = screener.manifest.framing
    clip_samples = max(SAMPLE_RATE, framing.hop_samples)

    def screening(audio: Samples) -> tuple[Callable[[], object], int]:
        """All that a screen worker computes: from the bytes of each clip to the bytes of its score."""
        clips = Windower(new_connection("bench"), "auto").push(audio[:, None])
        messages = [clip.encode() for clip in ContextBuilder(framing).add(clips)]

        def work() -> list[bytes]:
            return [score.encode() for score in screener.screen(list(map(Clip.decode, messages)), range(len(messages)))]

        return work, len(audio)

    def expert(precision: baseline.Precision) -> tuple[Callable[[], object], int]:
        session = baseline.open_baseline(precision, settings.screen.threads)
        return lambda: session.run(None, {"clips": speech[None, : baseline.WINDOW_SAMPLES]}), baseline.WINDOW_SAMPLES

    contenders = {
        SCREENING: screening(np.resize(speech, size * clip_samples)),
        "screening, one clip at a time": screening(speech[clip_samples : 2 * clip_samples]),
        "screening, silence": screening(np.zeros(size * clip_samples, np.float32)),
        **{baseline.title(precision): expert(precision) for precision in baseline.GRAPHS},
    }
    totals = {name: np.zeros(3) for name in contenders}
    # In turns, so that a busy moment on the machine falls on all alike.
    for name in [*contenders] * _ROUNDS:
        totals[name] += _time(*contenders[name], duration_s / _ROUNDS)
    return {
        name: Timing(cpu_ms_per_audio_s=1000 * cpu_s / audio_s, times_real_time=audio_s / wall_s)
        for name, (audio_s, cpu_s, wall_s) in totals.items()
    }


def _time(work: Callable[[], object], samples: int, duration_s: float) -> tuple[float, float, float]:
    """Seconds of audio, of CPU and of wall clock, after one call to warm up."""
    work()
    calls, cpu, wall = 0, time.process_time(), time.perf_counter()
    while not calls or time.perf_counter() - wall < duration_s:
        work()
        calls += 1
    return calls * samples / SAMPLE_RATE, time.process_time() - cpu, time.perf_counter() - wall
