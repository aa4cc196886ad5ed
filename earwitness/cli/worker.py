"""`earwitness worker`."""

import asyncio
import os
import threading
from contextlib import AsyncExitStack

import structlog

from earwitness.runtime.service import DRAIN_S, on_termination, running_workers
from earwitness.stages import Stages
from earwitness_core.nats.bus import connect
from earwitness_core.nats.presence import Role

log = structlog.get_logger()

_EXIT_S = DRAIN_S + 4


async def worker(role: Role, url: str | None, http: str | None, stages: Stages) -> None:
    stop = asyncio.Event()
    on_termination(stop.set)
    async with connect(url) as client, AsyncExitStack() as stack:
        probes, where = None, {}
        if http:
            from earwitness.runtime.listening import listening, split_address
            from earwitness.runtime.probes import Probes

            probes = Probes(client, stop, stuck_after_s=2 * stages.settings.track.investigation_deadline_s)
            where["http"] = await stack.enter_async_context(listening(probes.application(), *split_address(http)))
        async with running_workers(client.jetstream(), stages, [role]) as workers:
            if probes:
                probes.workers = workers
            log.info("ready", worker=role, **where)
            await stop.wait()
            deadline = threading.Timer(_EXIT_S, _leave)
            deadline.daemon = True
            deadline.start()


def _leave() -> None:
    """A thread that hangs in a model cannot be stopped, and Python would wait for it."""
    log.warning("gave up waiting for unfinished work; another worker will get it")
    os._exit(0)
