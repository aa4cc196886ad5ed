"""Each worker says that it is alive, and how it is doing, in a key that expires."""

import asyncio
import socket
import time
import uuid
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, get_args

from nats.js import JetStreamContext
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from earwitness_core.nats import subjects
from earwitness_core.nats.bus import PRESENCE_S, TRANSIENT, leader_entries, pause
from earwitness_core.nats.inbox import keep_running

Role = Literal["screen", "track", "investigate"]
ROLES: tuple[Role, ...] = get_args(Role)

_BOUNDS_S = [0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0]


class Histogram(BaseModel):
    bounds_s: list[float] = _BOUNDS_S
    counts: list[int] = [0] * (len(_BOUNDS_S) + 1)
    """Of the observations up to each bound and above the one before. The last has no bound."""
    sum_s: float = 0.0

    def observe(self, duration_s: float) -> None:
        self.counts[bisect_left(self.bounds_s, duration_s)] += 1
        self.sum_s += duration_s

    @property
    def count(self) -> int:
        return sum(self.counts)

    def buckets(self) -> list[tuple[str, int]]:
        """As Prometheus has them: each bound, with the observations up to it."""
        bounds = [*map(str, self.bounds_s), "+Inf"]
        return [(bound, sum(self.counts[:place])) for place, bound in enumerate(bounds, 1)]


class Presence(BaseModel):
    """Counts run from the worker's start."""

    format_version: Literal[1] = 1
    role: Role
    worker_id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    host: str = Field(default_factory=socket.gethostname)
    started_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    latency: Histogram = Field(default_factory=Histogram)
    """Screen and track: from a message's arrival in NATS until it is dealt with. Investigate: the work alone."""
    cpu_s: float = 0.0
    """Spent in the stage itself, without the messaging."""
    lag_s: float = 0.0
    """Screen and investigate: how long the work now being taken has waited."""
    kept_share: float = 1.0
    """Screen: the share that is being analysed of live legs that are not suspicious. Below 1 means overload."""
    skipped_s: float = 0.0
    skipped_escalations: int = 0
    has_allowed_voices: bool = False
    """Investigate: whether it knows any."""
    announced_at: float | None = Field(default=None, exclude=True)
    busy_since: float | None = Field(default=None, exclude=True)
    """Both are on the worker's own monotonic clock, for its probes."""


async def live_workers(js: JetStreamContext) -> list[Presence]:
    workers = []
    for entry in await leader_entries(js, subjects.WORKERS):
        with suppress(ValidationError):
            workers.append(Presence.model_validate_json(entry.value or b""))
    return sorted(workers, key=lambda worker: (ROLES.index(worker.role), worker.started_at))


async def announce(js: JetStreamContext, presence: Presence, stop: asyncio.Event) -> None:
    subject = subjects.bucket_key(subjects.WORKERS, f"{presence.role}.{presence.worker_id}")

    async def refresh() -> None:
        await js.publish(subject, presence.model_dump_json().encode())
        presence.announced_at = time.monotonic()
        await pause(stop, PRESENCE_S / 4)

    await keep_running(presence.role, refresh, stop)
    with suppress(*TRANSIENT):
        await js.publish(subject, timeout=1, headers={"KV-Operation": "DEL"})
