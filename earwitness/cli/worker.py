"""`earwitness worker`."""

import asyncio

import structlog

from earwitness.service import on_termination, running_workers
from earwitness.stages import Stages
from earwitness_core.bus import connect
from earwitness_core.settings import Settings
from workers.services.presence import Role

log = structlog.get_logger()


async def worker(role: Role, url: str | None, settings: Settings) -> None:
    stop = asyncio.Event()
    on_termination(stop.set)
    async with connect(url) as client, running_workers(client.jetstream(), Stages(settings), [role]):
        log.info("ready", worker=role)
        await stop.wait()
