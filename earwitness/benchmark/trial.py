"""One trial: a number of live calls through ingest, NATS and the workers, each a real process."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import psutil
import structlog
from nats.js import JetStreamContext
from pydantic import BaseModel, computed_field

from earwitness.benchmark.baseline import Precision
from earwitness.benchmark.callers import Call, Speech, place_calls, plan_calls
from earwitness.benchmark.deployment import Deployment, deployment, free_port
from earwitness.benchmark.observer import Observer, Reasons
from earwitness.benchmark.usage import Usage
from earwitness.parallel import usable_cores
from earwitness.runtime.own_nats import own_nats
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import connect
from earwitness_core.settings import Settings

log = structlog.get_logger()

Layout = Literal["workers", "serve", "baseline", "baseline-int8"]
"""A process for each stage; all in one `serve`; or a process for each stage, with XLS-R screening."""
BASELINES: dict[Layout, Precision] = {"baseline": "float32", "baseline-int8": "int8"}

LATENCY_LIMIT_MS = 300
BASELINE_LATENCY_LIMIT_MS = 3000
"""One window of XLS-R takes longer than the usual limit, so it only has to keep up."""

_SETTLE_S = 150
_LEAD_S = 0.5
_COPIED: dict[str, Any] = {
    **dict.fromkeys(("audio", "screen", "track", "investigate", "allm", "bank"), True),
    "nats": {"clip_retention_s", "clip_store_mb", "evidence_store_mb", "audio_on_disk"},
}


class Load(NamedTuple):
    streams: int
    duration_s: int
    speech: Speech
    layout: Layout = "workers"
    call_s: int | None = None


class LoadTrial(BaseModel):
    streams: int
    duration_s: int
    calls: int
    failures: list[str] = []
    """Why it was not sustained."""
    latency_ms: dict[str, int]
    """From the moment a clip's last sample is spoken until a subscriber has its score."""
    audio_s: float
    not_analysed_s: float
    unaccounted_s: float
    """Neither analysed nor reported as not analysed, by the time the trial gave up waiting."""
    analysed_share: tuple[float, float]
    """Of the worst and the best served call."""
    investigations: int
    missed_investigations: int
    investigation_ms: dict[str, int]
    """From the escalation of suspicious audio to its answer."""
    confirmed: dict[str, tuple[int, int]]
    """For the real and the synthetic calls: how many had a confirmed incident, and of how many."""
    cpu_cores: dict[str, float]
    peak_memory_mb: int
    memory_mb: dict[str, list[int]]
    left_behind: dict[str, int]
    """Messages still in the stores that should be empty once every call has ended."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sustained(self) -> bool:
        return not self.failures


async def run_trial(load: Load, settings: Settings) -> LoadTrial:
    key = settings.allm.api_key
    variables = {"EARWITNESS_ALLM_API_KEY": key.get_secret_value()} if key else None
    async with own_nats() as server, AsyncExitStack() as stack:
        running = stack.enter_context(deployment(server.url, variables))
        ports = _start_parts(running, load, settings)
        await running.ready()
        async with connect(server.url) as client:
            await _consumers_exist(client.jetstream())
            calls = plan_calls(load.streams, load.duration_s, load.call_s, time.monotonic() + _LEAD_S)
            observer, usage = Observer(calls), Usage(_processes(running))
            await observer.listen(client)
            with suppress(TimeoutError, psutil.Error):
                async with asyncio.timeout(calls[-1].began_at + calls[-1].length_s - time.monotonic() + _SETTLE_S):
                    all_up_at = calls[load.streams - 1].began_at
                    watching = usage.watch(all_up_at, calls[-load.streams].began_at + calls[0].length_s)
                    await asyncio.gather(place_calls(calls, load.speech, ports), watching)
                    while len(observer.accounts) < len(calls):
                        await asyncio.sleep(0.1)
            for part in running.parts:
                part.check()
                troubles = {entry["event"]: entry for entry in part.logged() if entry.get("level") != "info"}
                for event, entry in troubles.items():
                    log.warning(f"{part.name}: {event}", at=entry.get("timestamp"), cause=entry.get("cause"))
            left_behind = await _left_behind(client.jetstream())
    return _report(load, calls, observer, usage, left_behind, settings)


def _start_parts(running: Deployment, load: Load, settings: Settings) -> list[int]:
    """Returns the AudioSocket ports. The numbers of processes follow the stages' shares of the work."""
    cores, is_whole = usable_cores(), load.layout == "serve"
    config = settings.model_dump(mode="json", include=_COPIED, exclude={"allm": {"api_key"}}, exclude_defaults=True)
    ports = [free_port() for _ in range(1 if is_whole else max(1, cores // 4))]
    for port in ports:
        ingest = {"audiosocket": {"listen": port}, "max_connections": 2 * load.streams + 100}
        command = "serve" if is_whole else "ingest"
        running.start(command, [command, "--http", "127.0.0.1:0"], config | {"ingest": ingest})
    if precision := BASELINES.get(load.layout):
        lanes = {"screen": config.get("screen", {}) | {"lanes": min(cores, 64), "batch_size": 4}}
        running.start("screen", [precision], config | lanes, "earwitness.benchmark.baseline_worker")
    counts = {"screen": -(-cores // 4), "track": min(cores // 8, subjects.PARTITIONS), "investigate": cores // 4}
    for role in {"workers": counts, "serve": []}.get(load.layout, ["track", "investigate"]):
        for _ in range(max(1, counts[role])):
            running.start_worker(role, config)
    return ports


def _processes(running: Deployment) -> list[tuple[str, int]]:
    servers = [child for child in psutil.Process().children() if child.name() == "nats-server"]
    return [
        ("callers", os.getpid()),
        *(("nats", server.pid) for server in servers),
        *((part.name, part.process.pid) for part in running.parts),
    ]


async def _consumers_exist(js: JetStreamContext) -> None:
    """A worker is ready once it has its models; it then takes a moment to join its queues."""
    async with asyncio.timeout(_SETTLE_S):
        for stream, count in ((subjects.CLIPS, 1), (subjects.TRACKING, subjects.PARTITIONS), (subjects.ESCALATIONS, 1)):
            while (await js.stream_info(stream)).state.consumer_count < count:
                await asyncio.sleep(0.1)


async def _left_behind(js: JetStreamContext) -> dict[str, int]:
    await asyncio.sleep(0.5)  # the last end event comes just before its acknowledgement
    streams = {
        "legs": subjects.bucket_stream(subjects.LIVE_LEGS),
        "scores": subjects.TRACKING,
        "escalations": subjects.ESCALATIONS,
    }
    return {name: (await js.stream_info(stream)).state.messages for name, stream in streams.items()}


def _report(
    load: Load, calls: Sequence[Call], observer: Observer, usage: Usage, left_behind: dict[str, int], settings: Settings
) -> LoadTrial:
    lengths_s = np.array([call.length_s for call in calls])
    analysed_s, not_analysed_s = np.array([observer.accounts.get(call.stream_id, (0, 0)) for call in calls]).T
    latency_ms, investigation_ms = map(_percentiles, (observer.score_latencies_s, observer.investigation_latencies_s))
    limit_ms = BASELINE_LATENCY_LIMIT_MS if load.layout in BASELINES else LATENCY_LIMIT_MS
    kinds = {"real": False, "synthetic": True}
    ids = {kind: {call.stream_id for call in calls if call.is_synthetic == kinds[kind]} for kind in kinds}
    trial = LoadTrial(
        streams=load.streams,
        duration_s=load.duration_s,
        calls=len(calls),
        latency_ms=latency_ms,
        audio_s=lengths_s.sum(),
        not_analysed_s=not_analysed_s.sum(),
        unaccounted_s=(lengths_s - analysed_s - not_analysed_s).clip(0).sum(),
        analysed_share=(round((analysed_s / lengths_s).min(), 3), round((analysed_s / lengths_s).max(), 3)),
        investigations=observer.investigations,
        missed_investigations=observer.reasons.missed.total(),
        investigation_ms=investigation_ms,
        confirmed={kind: (len(ids[kind] & observer.confirmed), len(ids[kind])) for kind in kinds},
        cpu_cores=usage.cores,
        peak_memory_mb=usage.peak_mb,
        memory_mb=usage.memory_mb,
        left_behind=left_behind,
    )
    trial.failures = failures_of(trial, limit_ms, round(1000 * settings.investigate.max_lag_s), observer.reasons)
    return trial


def failures_of(trial: LoadTrial, score_limit_ms: int, answer_limit_ms: int, reasons: Reasons) -> list[str]:
    score_ms, answer_ms = trial.latency_ms["p95"], trial.investigation_ms["p95"]
    checks = {
        f"{trial.not_analysed_s:g} s of audio were not analysed{_because(reasons.gaps)}": trial.not_analysed_s > 0,
        f"{trial.unaccounted_s:g} s of audio were never accounted for": trial.unaccounted_s > 0,
        f"{trial.missed_investigations} investigations were missed{_because(reasons.missed)}": (
            trial.missed_investigations > 0
        ),
        f"5% of scores took {score_ms} ms or more, against a limit of {score_limit_ms}": score_ms > score_limit_ms,
        f"5% of answers took {answer_ms} ms or more, against a limit of {answer_limit_ms}": answer_ms > answer_limit_ms,
    }
    return [failure for failure, has_failed in checks.items() if has_failed]


def _because(notes: Counter[str]) -> str:
    return f" ({'; '.join(note for note, _ in notes.most_common())})" if notes else ""


def _percentiles(durations_s: Sequence[float]) -> dict[str, int]:
    levels = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    return {name: round(1000 * float(np.percentile(durations_s or [0], level))) for name, level in levels.items()}
