"""`earwitness bench`."""

import asyncio
import platform
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import onnxruntime
import structlog
from pydantic import BaseModel
from rich.progress import Progress

from earwitness import terminal
from earwitness.benchmark.baseline import title
from earwitness.benchmark.capacity import Capacity, find_capacity
from earwitness.benchmark.screening import SCREENING, Timing, time_screening
from earwitness.benchmark.trial import BASELINES, Load, LoadTrial, run_trial
from earwitness.parallel import usable_cores
from earwitness.runtime.local_nats import INSTALL_HINT, find_nats_server
from earwitness_core.settings import Settings

log = structlog.get_logger()

_SCREENING_SHARE = 0.4
"""Of the whole path's CPU time, roughly. It only places the first trial."""


class Benchmark(BaseModel):
    machine: str
    cores: int
    threads: int
    timings: dict[str, Timing]
    speed_up: float
    """Batched screening's throughput over XLS-R's in float32."""
    int8_speed_up: float
    capacity: Capacity | None = None
    baseline_capacity: Capacity | None = None
    int8_baseline_capacity: Capacity | None = None


def hold(load: Load, as_json: bool, settings: Settings) -> int:
    with terminal.progress_bars() as progress:
        trial = asyncio.run(_attempt(load, settings, progress))
    if as_json:
        print(trial.model_dump_json())
    else:
        _show_trial(trial)
    return 0 if trial.sustained else 1


def search(duration_s: float, load: Load | None, as_json: bool, settings: Settings) -> None:
    """Without a `load`, only screening is timed."""
    if load and not find_nats_server():
        log.warning(f"without nats-server, only screening is timed; {INSTALL_HINT}")
        load = None
    with terminal.progress_bars() as progress:
        bar = progress.add_task("timing screening", total=None)
        # In a process of its own, so that XLS-R's gigabytes do not count against the trials.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            timings = pool.submit(time_screening, duration_s, settings).result()
        progress.remove_task(bar)
        result = Benchmark(
            machine=f"{platform.machine()}, ONNX Runtime {onnxruntime.__version__}",
            cores=usable_cores(),
            threads=settings.screen.threads,
            timings=timings,
            speed_up=timings[SCREENING].times_real_time / timings[title("float32")].times_real_time,
            int8_speed_up=timings[SCREENING].times_real_time / timings[title("int8")].times_real_time,
        )

        def capacity(load: Load, cpu_ms_per_stream: float) -> Capacity:
            async def attempt(streams: int) -> LoadTrial:
                return await _attempt(load._replace(streams=streams), settings, progress)

            first = int(1000 * result.cores / cpu_ms_per_stream)
            return asyncio.run(find_capacity(attempt, first, result.cores))

        if load:
            result.capacity = capacity(load, timings[SCREENING].cpu_ms_per_audio_s / _SCREENING_SHARE)
            result.baseline_capacity, result.int8_baseline_capacity = (
                capacity(load._replace(layout=layout), timings[title(precision)].cpu_ms_per_audio_s)
                for layout, precision in BASELINES.items()
            )
    if as_json:
        print(result.model_dump_json())
    else:
        _show(result, settings)


async def _attempt(load: Load, settings: Settings, progress: Progress) -> LoadTrial:
    name = f"{load.streams} streams" + (f" on {title(BASELINES[load.layout])}" if load.layout in BASELINES else "")
    bar = progress.add_task(f"{name} for {load.duration_s} s", total=None)
    trial = await run_trial(load, settings)
    progress.remove_task(bar)
    outcome = "sustained" if trial.sustained else f"NOT sustained: {'; '.join(trial.failures)}"
    log.info(f"{name}: {outcome}", p95_ms=trial.latency_ms["p95"], cores=round(sum(trial.cpu_cores.values()), 2))
    return trial


def _show(result: Benchmark, settings: Settings) -> None:
    say = terminal.out.print
    say(f"{result.machine}, cores: {result.cores}, threads: {result.threads}, batch: {settings.screen.batch_size}")
    say(f"{'':<30}{'CPU ms per audio second':>25}{'times real time':>18}", style="bold")
    for name, timing in result.timings.items():
        say(f"{name:<30}{timing.cpu_ms_per_audio_s:>25.2f}{timing.times_real_time:>18.1f}")
    names = title("float32"), title("int8")
    for name, speed_up in zip(names, (result.speed_up, result.int8_speed_up), strict=True):
        say(f"Screening has {speed_up:.0f} times the throughput of {name} (random weights, no overlap).")
    if not (result.capacity and result.baseline_capacity and result.int8_baseline_capacity):
        return
    baselines = dict(zip(names, (result.baseline_capacity, result.int8_baseline_capacity), strict=True))
    for name, capacity in {"Earwitness": result.capacity, **baselines}.items():
        say(f"\n{name}", style="bold")
        _show_trial(capacity.best or capacity.trials[-1])
        for trial in capacity.trials:
            if trial.failures:
                say(terminal.printable(f"{trial.streams} streams failed: {'; '.join(trial.failures)}"))
    ours = result.capacity.streams
    say(f"\nThis machine sustains {ours} live streams.", style="bold")
    for name, capacity in baselines.items():
        theirs = f"{capacity.streams}: a ratio of {ours / capacity.streams:.0f}" if capacity.streams else "none"
        say(f"With {name} it sustains {theirs}.")


def _show_trial(trial: LoadTrial) -> None:
    def listed(values: dict[str, int]) -> str:
        return ", ".join(f"{name} {value}" for name, value in values.items())

    say = terminal.out.print
    outcome = "sustained" if trial.sustained else "NOT sustained"
    say(f"{trial.streams} streams for {trial.duration_s} s, in {trial.calls} calls: {outcome}")
    for failure in trial.failures:
        say(terminal.printable(f"  {failure}"))
    say(f"Last sample to score, ms: {listed(trial.latency_ms)}")
    say(f"Seconds of audio: {trial.audio_s:.0f}, {trial.not_analysed_s:.0f} skipped, {trial.unaccounted_s:.0f} unknown")
    say(f"Investigations: {trial.investigations}, and {trial.missed_investigations} missed")
    say(f"Escalation to answer, ms: {listed(trial.investigation_ms)}")
    say(
        "Confirmed: "
        + ", ".join(f"{found} of {total} {kind} calls" for kind, (found, total) in trial.confirmed.items())
    )
    say(f"{'':<14}{'CPU cores':>10}{'ms per audio s':>16}{'peak MB':>10}", style="bold")
    rows = {name: (cores, max(trial.memory_mb[name])) for name, cores in trial.cpu_cores.items()}
    for name, (cores, peak_mb) in (rows | {"all": (sum(trial.cpu_cores.values()), trial.peak_memory_mb)}).items():
        say(f"{name:<14}{cores:>10.2f}{1000 * cores / trial.streams:>16.2f}{peak_mb:>10}")
