"""The read-only HTTP status endpoints of `serve`."""

import ipaddress
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from nats.aio.client import Client
from yarl import URL

from earwitness.subscribe import read_alerts
from earwitness_core.audio import seconds
from earwitness_core.bus import TRANSIENT, describe
from earwitness_core.errors import SettingsError
from workers.services.checkpoints import Checkpoints
from workers.track import LegState

_CLIENT = web.AppKey("client", Client)


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65_535:
        raise SettingsError(f"--http takes HOST:PORT, not {address!r}")
    if not _is_loopback(host):
        raise SettingsError(f"--http {address}: the API has no login, so it listens on loopback only")
    return host, int(port)


@asynccontextmanager
async def http_api(client: Client, host: str, port: int, ingest: web.Application) -> AsyncIterator[str]:
    """Yields the address that it listens on."""
    application = web.Application(middlewares=[_guard])
    application[_CLIENT] = client
    application.add_routes(
        [web.get("/healthz", _health), web.get("/api/streams", _streams), web.get("/api/incidents", _incidents)]
    )
    application.add_subapp("/ingest", ingest)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SettingsError(
                f"cannot listen on {host}:{port}; choose another address with --http: {error.strerror}"
            ) from error
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A website whose name resolves to 127.0.0.1 could otherwise read incidents through the operator's browser.
    if not _is_loopback(request.url.host or ""):
        return web.json_response({"error": "the Host header must name loopback"}, status=403)
    try:
        if request.app[_CLIENT].is_connected:
            return await handler(request)
        cause = "not connected"
    except TRANSIENT as error:
        cause = describe(error)
    return web.json_response({"error": f"NATS is unavailable: {cause}"}, status=503)


async def _health(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _streams(request: web.Request) -> web.Response:
    store = await Checkpoints.open(request.app[_CLIENT].jetstream())
    live = {checkpoint.state.leg.key: checkpoint.state for checkpoint, _ in await store.live()}
    connections: dict[tuple[str, str], list[LegState]] = defaultdict(list)
    for state in ({checkpoint.state.leg.key: checkpoint.state for checkpoint in await store.past()} | live).values():
        connections[state.leg.stream_id, state.leg.connection_id].append(state)
    return web.json_response(
        [
            {
                "stream_id": stream_id,
                "started_at": legs[0].leg.started_at.isoformat(),
                "metadata": legs[0].leg.metadata,
                "status": "live"
                if any(leg.leg.key in live for leg in legs)
                else "ended"
                if legs[0].ended
                else "stalled",
                "analysed_s": seconds(min(leg.next_sample - leg.not_analysed_samples for leg in legs)),
                "not_analysed_s": seconds(max(leg.not_analysed_samples for leg in legs)),
            }
            for (stream_id, _), legs in sorted(connections.items(), key=lambda item: item[1][0].leg.started_at)
        ]
    )


async def _incidents(request: web.Request) -> web.Response:
    stored = read_alerts(request.app[_CLIENT].jetstream(), None, replay=True, follow=False)
    latest = {alert.incident_id: alert async for alert in stored}
    return web.json_response([alert.model_dump(mode="json") for alert in reversed(latest.values())])
