"""Sends clips to NATS."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

import structlog
from nats.js import JetStreamContext

from earwitness_core.audio import Framing, seconds
from earwitness_core.errors import BusError
from earwitness_core.messages import Clip
from earwitness_core.nats import queues
from earwitness_core.nats.bus import TRANSIENT, describe
from streamer.clipping.context import ContextBuilder
from streamer.pauses import PauseGate

log = structlog.get_logger()

_OUTAGE_S = 60
_LIVE_BURST_S = 60
_BACKLOG_CHECK_CLIPS = 50
_Result = TypeVar("_Result")


async def through_outage(request: Callable[[], Awaitable[_Result]]) -> _Result:
    """Rides out a restart of the server."""
    deadline = time.monotonic() + _OUTAGE_S
    while True:
        try:
            return await request()
        except TRANSIENT as error:
            if time.monotonic() > deadline:
                raise BusError(f"NATS has not stored a clip for {_OUTAGE_S} s: {describe(error)}") from error
            await asyncio.sleep(0.5)


async def publish_clip(js: JetStreamContext, clip: Clip) -> None:
    await through_outage(partial(queues.store_clip, js, clip))


async def publish_clips(
    js: JetStreamContext,
    clips: Iterator[Clip],
    framing: Framing,
    outruns_clock: bool = False,
    gate: PauseGate | None = None,
) -> None:
    """A source that `outruns_clock` waits for the workers while it is ahead, or its clips would expire unheard."""
    sent, began, context = 0, time.monotonic(), ContextBuilder(framing)
    if gate:
        await through_outage(gate.refresh)
    while clip := await asyncio.to_thread(next, clips, None):
        for ready in context.push(await through_outage(partial(gate.cleared, gate.timed(clip))) if gate else clip):
            await publish_clip(js, ready)
        sent += 1
        ahead = seconds(clip.end_sample) > time.monotonic() - began + _LIVE_BURST_S
        if (clip.leg.can_wait or (outruns_clock and ahead)) and sent % _BACKLOG_CHECK_CLIPS == 0:
            await wait_for_room(js)


async def wait_for_room(js: JetStreamContext) -> None:
    waits = 0
    while await _backlog(js) > queues.MAX_BACKLOG:
        waits += 1
        if waits == 100:
            log.warning("waiting for the workers to catch up; are they running?")
        await asyncio.sleep(0.05)


async def _backlog(js: JetStreamContext) -> float:
    try:
        return await queues.backlog(js)
    except TRANSIENT:
        return 0  # the next publish waits for the server, and reports it if it stays away
