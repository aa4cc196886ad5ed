"""What a worker on its own answers over HTTP: whether it is alive, whether it is ready, and its metrics."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web
from nats.aio.client import Client
from prometheus_client import PROCESS_COLLECTOR

from earwitness.runtime import metrics
from earwitness_core.nats.bus import PRESENCE_S, TRANSIENT
from earwitness_core.nats.presence import Presence

_QUEUES_S = 2


class Probes:
    def __init__(self, client: Client, stop: asyncio.Event, stuck_after_s: float) -> None:
        self._client, self._stop, self._stuck_after_s = client, stop, stuck_after_s
        self.workers: list[Presence] = []
        """Empty while the models load."""

    def application(self) -> web.Application:
        application = web.Application()
        application.add_routes(
            [web.get("/healthz", self._alive), web.get("/readyz", self._ready), web.get("/metrics", self._metrics)]
        )
        return application

    async def _alive(self, _: web.Request) -> web.Response:
        """Ignores the state of NATS: a restart helps a stuck model, but not a missing server."""
        busy_s = max((time.monotonic() - one.busy_since for one in self.workers if one.busy_since), default=0)
        return _answer(f"one piece of work has taken {busy_s:.0f} s" if busy_s > self._stuck_after_s else None)

    async def _ready(self, _: web.Request) -> web.Response:
        if self._stop.is_set():
            return _answer("draining")
        if not self.workers:
            return _answer("loading")
        now = time.monotonic()
        is_heard = all(one.announced_at and now - one.announced_at < PRESENCE_S for one in self.workers)
        return _answer(None if self._client.is_connected and is_heard else "NATS is unavailable")

    async def _metrics(self, _: web.Request) -> web.Response:
        families = [*PROCESS_COLLECTOR.collect(), *metrics.worker_families(self.workers)]
        with suppress(*TRANSIENT):
            if self._client.is_connected:
                families += await asyncio.wait_for(metrics.queue_families(self._client.jetstream()), _QUEUES_S)
        return web.Response(body=metrics.render(families), headers={"Content-Type": metrics.CONTENT_TYPE})


def _answer(problem: str | None) -> web.Response:
    return web.json_response({"error": problem}, status=503) if problem else web.json_response({"status": "ok"})
