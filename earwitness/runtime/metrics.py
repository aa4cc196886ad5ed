"""Prometheus metrics of the workers, their queues and their stores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.errors import NotFoundError
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from earwitness_core.nats import queues, subjects
from earwitness_core.nats.presence import ROLES, Presence

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_WORKER = ["role", "worker"]
_STORES = {"clips": subjects.CLIPS, "evidence": subjects.EVIDENCE_STREAM, "alerts": subjects.ALERTS}


def worker_families(workers: Sequence[Presence]) -> Iterator[Metric]:
    def each(
        kind: type[GaugeMetricFamily | CounterMetricFamily],
        name: str,
        meaning: str,
        read: Callable[[Presence], float],
        role: str | None = None,
    ) -> Metric:
        family = kind(f"earwitness_{name}", meaning, labels=_WORKER)
        for worker in workers:
            if role in (None, worker.role):
                family.add_metric([worker.role, worker.worker_id], read(worker))
        return family

    alive = GaugeMetricFamily("earwitness_workers", "Workers that are alive.", labels=["role"])
    for role in ROLES:
        alive.add_metric([role], sum(worker.role == role for worker in workers))
    yield alive
    latency = HistogramMetricFamily(
        "earwitness_stage_seconds", "Time that a stage takes over a message.", labels=_WORKER
    )
    for worker in workers:
        latency.add_metric([worker.role, worker.worker_id], worker.latency.buckets(), worker.latency.sum_s)
    yield latency
    gauge, counter = GaugeMetricFamily, CounterMetricFamily
    yield each(counter, "stage_cpu_seconds", "CPU time of the stage's own thread.", lambda one: one.cpu_s)
    yield each(gauge, "screen_lag_seconds", "How long live clips wait.", lambda one: one.lag_s, "screen")
    yield each(gauge, "screen_kept_share", "Share of live audio analysed.", lambda one: one.kept_share, "screen")
    yield each(counter, "skipped_audio_seconds", "Audio skipped under overload.", lambda one: one.skipped_s, "screen")
    yield each(
        counter,
        "skipped_escalations",
        "Escalations skipped under overload.",
        lambda one: one.skipped_escalations,
        "investigate",
    )


async def queue_families(js: JetStreamContext) -> list[Metric]:
    waiting = GaugeMetricFamily("earwitness_queue_messages", "Messages that no worker has taken.", labels=["queue"])
    for role, count in (await queues.waiting(js)).items():
        waiting.add_metric([role], count)
    used = GaugeMetricFamily("earwitness_store_bytes", "Size of a store in NATS.", labels=["store"])
    limit = GaugeMetricFamily("earwitness_store_limit_bytes", "Size at which its oldest data goes.", labels=["store"])
    for store, stream in _STORES.items():
        with suppress(NotFoundError):
            info = await js.stream_info(stream)
            used.add_metric([store], info.state.bytes)
            if info.config.max_bytes and info.config.max_bytes > 0:
                limit.add_metric([store], info.config.max_bytes)
    return [waiting, used, limit]


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def render(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Collected(families))
