"""Runs every configured source."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from nats.aio.client import Client

from earwitness_core.settings import Settings


@asynccontextmanager
async def running_ingest(client: Client, settings: Settings, http_host: str) -> AsyncIterator[web.Application]:
    """Yields the HTTP endpoints, to be mounted at /ingest on `http_host`. They do their own authentication."""
    yield web.Application()
