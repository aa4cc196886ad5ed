"""A process's copy of the keys of a bucket whose keys are all that matters."""

import asyncio
import json
import math
import time
from typing import Any

from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from earwitness_core.nats import subjects
from earwitness_core.nats.bus import TRANSIENT


class KeySet:
    """It only grows. It needs no task, and no permission but to ask for the stream's state."""

    def __init__(self, bucket: str) -> None:
        self._bucket, self._lock = bucket, asyncio.Lock()
        self.keys: set[str] = set()
        self._version: object = None
        self._asked_at = self._failed_at = -math.inf
        self._failure: Exception = TimeoutError()

    async def refresh(self, js: JetStreamContext, max_age_s: float = 0) -> None:
        """Afterwards it has every key stored more than `max_age_s` before the call. Callers share one request."""
        called_at = time.monotonic()
        if self._asked_at > called_at - max_age_s:
            return
        async with self._lock:
            if self._asked_at > called_at - max_age_s:
                return
            if self._failed_at > called_at:  # or each in turn would wait for its own time-out
                raise self._failure
            asked_at = time.monotonic()
            try:
                await self._read(js)
            except TRANSIENT as error:
                self._failed_at, self._failure = time.monotonic(), error
                raise
            self._asked_at = asked_at

    async def _read(self, js: JetStreamContext) -> None:
        try:
            info = await _stream_info(js, self._bucket, {})
            if (version := (info["created"], info["state"]["last_seq"])) != self._version:
                self.keys.update(await keys_of(js, self._bucket))
                self._version = version
        except NotFoundError:
            self._version = None


async def keys_of(js: JetStreamContext, bucket: str, pattern: str = ">") -> list[str]:
    """No value is read. Deleted keys are listed too, unless they were purged."""
    prefix, keys = subjects.bucket_key(bucket, ""), list[str]()
    while True:
        page = await _stream_info(js, bucket, {"subjects_filter": prefix + pattern, "offset": len(keys)})
        found = page["state"].get("subjects") or {}
        keys += [subject.removeprefix(prefix) for subject in found]
        if not found or len(keys) >= page.get("total", 0):
            return keys


async def _stream_info(js: JetStreamContext, bucket: str, request: dict[str, object]) -> dict[str, Any]:
    """The library's own call cannot ask for a second page of subjects."""
    return await js._api_request(f"$JS.API.STREAM.INFO.{subjects.bucket_stream(bucket)}", json.dumps(request).encode())
