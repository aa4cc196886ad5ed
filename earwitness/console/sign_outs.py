"""The sessions that were ended early. They are kept in NATS, so that every console refuses them."""

import asyncio
from typing import Self

from nats.aio.client import Client

from earwitness.console import names
from earwitness_core.nats.buckets import open_bucket
from earwitness_core.nats.bus import TRANSIENT
from earwitness_core.nats.key_set import KeySet
from earwitness_core.settings import NatsSettings

_KEPT_S = 366 * 86_400
"""Longer than any console's sessions may last."""
_RECORD = b'{"format_version": 1}'
_ANSWER_S = 3


class SignOuts:
    def __init__(self, client: Client, settings: NatsSettings) -> None:
        self._client, self._js, self._settings = client, client.jetstream(), settings
        self._stored, self._unsaved = KeySet(names.SIGN_OUTS), set[str]()

    @classmethod
    async def open(cls, client: Client, settings: NatsSettings) -> Self:
        sign_outs = cls(client, settings)
        await open_bucket(sign_outs._js, names.SIGN_OUTS, settings, _KEPT_S, apply_limits=True)
        await sign_outs._stored.refresh(sign_outs._js)
        return sign_outs

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._stored.keys

    async def refresh(self) -> None:
        if not self._client.is_connected:
            raise ConnectionError("not connected")
        async with asyncio.timeout(_ANSWER_S):
            await self._stored.refresh(self._js)

    async def add(self, session_id: str) -> bool:
        """It holds here at once. Returns whether it is stored too; if not, `keep_saved` goes on trying."""
        self._stored.keys.add(session_id)
        self._unsaved.add(session_id)
        return await self._save()

    async def keep_saved(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._save()

    async def _save(self) -> bool:
        try:
            for session_id in list(self._unsaved) if self._client.is_connected else ():
                await (await open_bucket(self._js, names.SIGN_OUTS, self._settings, _KEPT_S)).put(session_id, _RECORD)
                self._unsaved.discard(session_id)
        except TRANSIENT:
            return False
        return not self._unsaved
