"""Reads a JetStream stream from its start and goes on following it, a batch at a time."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from earwitness.console import names
from earwitness_core.bus import TRANSIENT
from workers.services.inbox import Inbox

_BATCH, _IDLE_S = 128, 5


class OutOfStepError(ConnectionError):
    """Messages may have been missed, so whatever was built from them must be built again."""


async def mirror(
    js: JetStreamContext, stream: str, handle: Callable[[Msg], None], caught_up: asyncio.Event, replay: bool = True
) -> None:
    """Pulled, so that a long replay never queues ahead of the live traffic that shares the connection."""
    name = names.MIRROR_PREFIX + uuid.uuid4().hex
    config = ConsumerConfig(
        name=name,
        ack_policy=AckPolicy.NONE,
        deliver_policy=DeliverPolicy.ALL if replay else DeliverPolicy.NEW,
        inactive_threshold=6 * _IDLE_S,
        mem_storage=True,
    )
    info = await js.add_consumer(stream, config)
    subscription = await js.pull_subscribe_bind(name, stream)
    inbox, received, pending = Inbox(subscription), 0, info.num_pending
    try:
        while True:
            if not pending:
                caught_up.set()
            messages = await inbox.take(_BATCH, _IDLE_S)
            for message in messages:
                handle(message)
            received += len(messages)
            if not messages:
                pending = (await subscription.consumer_info()).num_pending
            elif messages[-1].metadata.sequence.consumer == received:
                pending = messages[-1].metadata.num_pending
            else:
                raise OutOfStepError(f"a message of {stream} was lost on the way")
    finally:
        with suppress(*TRANSIENT):
            await subscription.unsubscribe()
