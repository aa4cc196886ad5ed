"""The whole system's Prometheus metrics, read from the console at each scrape."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from earwitness.console.state import ConsoleState
from earwitness.console.wall import STATUSES
from earwitness.runtime.metrics import queue_families, worker_families
from earwitness_core.nats.bus import TRANSIENT


async def families(console: ConsoleState) -> list[Metric]:
    now, is_connected = time.time(), console.client.is_connected
    found = [_gauge("nats_connected", "Whether the console reaches NATS.", is_connected)]
    found += [
        *_streams(console, now),
        *_audio(console, now),
        *_alerts(console, now),
        *worker_families(console.workers or []),
    ]
    if is_connected:
        with suppress(*TRANSIENT):
            found += await queue_families(console.client.jetstream())
    return found


def _streams(console: ConsoleState, now: float) -> Iterator[Metric]:
    statuses = console.wall.statuses(now)
    counts = Counter(status for status, _ in statuses)
    lag_s = max((lag_s for status, lag_s in statuses if status not in ("stalled", "ended")), default=0)
    yield _gauges("streams", "Streams on the wall.", "status", {status: counts[status] for status in STATUSES})
    yield _gauge("lag_seconds", "How far the slowest running stream's scores are behind its audio.", lag_s)


def _audio(console: ConsoleState, now: float) -> Iterator[Metric]:
    vitals = console.vitals
    for name, meaning, total_s in (
        ("analysed", "that the experts scored", vitals.judged_s),
        ("no_signal", "that held only silence or tones", vitals.no_signal_s),
        ("not_analysed", "that was lost, damaged or skipped", vitals.not_analysed_s),
        ("out_of_distribution", "that was scored but flagged by the router", vitals.unfamiliar_s),
    ):
        yield CounterMetricFamily(f"earwitness_{name}_seconds", f"Audio {meaning}.", total_s)
    yield _gauge("out_of_distribution_ratio", "Its share over console.drift_minutes.", vitals.drift.rate(now))
    yield _gauge("drift", "Whether that share has stayed above console.drift_rate.", vitals.drift.is_drifting(now))


def _alerts(console: ConsoleState, now: float) -> Iterator[Metric]:
    vitals, (waiting, _) = console.vitals, console.wall.queue(now)
    yield _counters("escalations", "Stretches sent for investigation.", "reason", vitals.escalations)
    yield _counters("alerts", "Revisions of incidents.", "state", vitals.alerts)
    yield _gauge("incidents_awaiting_review", "Neither reviewed nor muted, within console.queue_hours.", waiting)
    posts = CounterMetricFamily(
        "earwitness_webhook_attempts", "This console's posts.", labels=["destination", "outcome"]
    )
    for labels, count in vitals.posts.items():
        posts.add_metric(labels, count)
    yield posts
    failing = {name: bool(health.failure) for name, health in vitals.destinations.items()}
    yield _gauges("webhook_failing", "Whether the latest post to it failed.", "destination", failing)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"earwitness_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(GaugeMetricFamily(f"earwitness_{name}", meaning, labels=[label]), values)


def _counters(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    return _filled(CounterMetricFamily(f"earwitness_{name}", meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
