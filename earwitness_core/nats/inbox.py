"""Pulls batches from a durable consumer, and keeps a service running through outages."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import ConnectionReconnectingError
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, Header, StatusCode
from nats.js.errors import APIError, NotFoundError

from earwitness_core.errors import MessageError
from earwitness_core.messages import Message
from earwitness_core.nats.bus import TRANSIENT, describe, pause
from earwitness_core.nats.cancelling import raise_if_cancelled

log = structlog.get_logger()

ACK_WAIT_S = 10
M = TypeVar("M", bound=Message)

_ANSWER_S, _LEAST_GRACE_S = 3, 0.1
_MOST_UNANSWERED = 2
_REPEAT_WARNING_S = 30
_warned_at: dict[str, float] = {}


class Inbox:
    """One pull request serves many `take`s. The library's `fetch` sends one or two for each, and cannot tell a quiet
    consumer from one that was lost with its server."""

    def __init__(self, client: Client, stream: str, durable: str) -> None:
        self._client, self._pull_subject = client, f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{durable}"
        self.address, self._reconnects = client.new_inbox(), client.stats["reconnects"]
        self.arrived: list[Msg] = []
        self._pulls = self._owed = self._unanswered = 0
        self._overdue_at, self._grace_s = 0.0, _LEAST_GRACE_S
        self._failure: Exception | None = None
        self._changed = asyncio.Event()

    async def take(self, limit: int, wait_s: float = 0.5) -> list[Msg]:
        """Waits for one message, then adds those that have arrived: a batch never waits to fill."""
        began = time.monotonic()
        if not self.arrived and not self._owed:
            await self._pull(limit, wait_s)
        while not self.arrived and self._owed:
            if not self._client.is_connected or self._client.stats["reconnects"] != self._reconnects:
                raise ConnectionReconnectingError
            # The server may drop a request without a word, if a message comes just as it expires.
            if time.monotonic() >= self._overdue_at:
                if self._unanswered >= _MOST_UNANSWERED and time.monotonic() - began > _ANSWER_S:
                    raise TimeoutError
                await self._pull(limit, wait_s)
            await self._wait()
        if self._failure:
            raise self._failure
        taken, self.arrived = self.arrived[:limit], self.arrived[limit:]
        return taken

    async def receive(self, message: Msg) -> None:
        self._unanswered = 0
        if message.reply:
            self.arrived.append(message)
            self._owed = max(0, self._owed - 1)
        elif message.subject != f"{self.address}.{self._pulls}":  # it was only slow
            self._grace_s = min(_ANSWER_S, 2 * self._grace_s)
        else:
            self._owed, self._grace_s = 0, max(_LEAST_GRACE_S, 0.9 * self._grace_s)
            if (message.headers or {}).get(Header.STATUS) != StatusCode.REQUEST_TIMEOUT:
                self._failure = APIError(description=f"the consumer is unavailable: {message.headers}")
        self._changed.set()

    async def _pull(self, limit: int, wait_s: float) -> None:
        self._pulls, self._unanswered, self._owed = self._pulls + 1, self._unanswered + 1, limit
        self._overdue_at = time.monotonic() + wait_s + self._grace_s
        request = json.dumps({"batch": limit, "expires": int(wait_s * 1e9)}).encode()
        await self._client.publish(self._pull_subject, request, f"{self.address}.{self._pulls}")

    async def _wait(self) -> None:
        if self.arrived or not self._owed:
            return
        self._changed.clear()
        timer = asyncio.get_running_loop().call_later(min(1, self._overdue_at - time.monotonic()), self._changed.set)
        await self._changed.wait()
        timer.cancel()


@asynccontextmanager
async def open_inbox(js: JetStreamContext, stream: str, subject: str, durable: str) -> AsyncIterator[Inbox]:
    try:
        await js.consumer_info(stream, durable)
    except NotFoundError:
        config = ConsumerConfig(ack_wait=ACK_WAIT_S, max_ack_pending=20_000)
        await js.add_consumer(stream, config, name=durable, durable_name=durable, filter_subject=subject)
    async with inbox_of(js, stream, durable) as inbox:
        yield inbox


@asynccontextmanager
async def inbox_of(js: JetStreamContext, stream: str, durable: str) -> AsyncIterator[Inbox]:
    """For a pull consumer that exists. Open it afresh after `take` has raised."""
    client = js._nc
    inbox = Inbox(client, stream, durable)
    subscription = await client.subscribe(f"{inbox.address}.*", cb=inbox.receive)
    try:
        yield inbox
    finally:
        with suppress(*TRANSIENT):
            await (subscription.drain() if client.is_connected else subscription.unsubscribe())
        await hand_back(inbox.arrived)


async def hand_back(messages: Iterable[Msg]) -> None:
    """So that another worker gets them now, not when their acknowledgement is overdue."""
    for message in messages:
        with suppress(*TRANSIENT):
            await message.nak()


async def decode_or_discard(kind: type[M], message: Msg) -> M | None:
    try:
        return kind.decode(message.data)
    except MessageError as error:
        await discard(message, str(error))
        return None


async def discard(message: Msg, cause: str) -> None:
    say = log.warning if _is_time_to_warn("discard", 1) else log.debug
    say("discarded a message", subject=message.subject, cause=cause)
    await message.term()


def age_s(message: Msg) -> float:
    """Since the server stored it."""
    return max(0.0, time.time() - message.metadata.timestamp.timestamp())


async def keep_running(name: str, work: Callable[[], Awaitable[None]], stop: asyncio.Event) -> None:
    """Starts `work` afresh after a NATS failure. What it had not acknowledged is delivered again."""
    while not stop.is_set():
        try:
            await work()
        except TRANSIENT as error:
            if _is_time_to_warn(name, _REPEAT_WARNING_S):
                log.warning("NATS failed a request; retrying", worker=name, cause=describe(error))
            await pause(stop, 1)
        raise_if_cancelled()


def _is_time_to_warn(topic: str, interval_s: float) -> bool:
    if time.monotonic() - _warned_at.get(topic, -math.inf) < interval_s:
        return False
    _warned_at[topic] = time.monotonic()
    return True
