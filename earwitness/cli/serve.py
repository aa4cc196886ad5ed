"""`earwitness serve`."""

import asyncio
from contextlib import nullcontext

import structlog

from earwitness.http_api import http_api, parse_address
from earwitness.local_nats import default_store, local_nats
from earwitness.service import on_termination, running_workers
from earwitness.stages import Stages
from earwitness_core.bus import connect, without_credentials
from earwitness_core.settings import Settings
from streamer.ingest import running_ingest

log = structlog.get_logger()

_USUAL_NATS_PORT = 4222


async def serve(url: str | None, address: str, settings: Settings) -> None:
    host, port = parse_address(address)
    stop = asyncio.Event()
    on_termination(stop.set)
    with (
        nullcontext(url)
        if url
        else local_nats(settings.nats.store_dir or default_store(), _USUAL_NATS_PORT) as nats_url
    ):
        async with (
            connect(nats_url) as client,
            running_workers(client.jetstream(), Stages(settings)),
            running_ingest(client, settings, host) as ingest,
            http_api(client, host, port, ingest) as http_url,
        ):
            log.info("ready", nats=without_credentials(nats_url), http=http_url)
            await stop.wait()
