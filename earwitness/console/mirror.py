"""Reads a JetStream stream from its start and goes on following it, a batch at a time."""

import asyncio
import uuid
from collections.abc import Callable

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig

from earwitness.console import names
from workers.services.inbox import inbox_of

_BATCH, _IDLE_S = 128, 5


class OutOfStepError(ConnectionError):
    """Messages may have been missed, so whatever was built from them must be built again."""


async def mirror(js: JetStreamContext, stream: str, handle: Callable[[Msg], None], caught_up: asyncio.Event) -> None:
    """Pulled, so that a long replay never queues ahead of the live traffic that shares the connection."""
    name = names.MIRROR_PREFIX + uuid.uuid4().hex
    config = ConsumerConfig(
        name=name, ack_policy=AckPolicy.NONE, inactive_threshold=6 * _IDLE_S, mem_storage=True, num_replicas=1
    )
    received, pending = 0, (await js.add_consumer(stream, config)).num_pending
    async with inbox_of(js, stream, name) as inbox:
        while True:
            if not pending:
                caught_up.set()
            messages = await inbox.take(_BATCH, _IDLE_S)
            for message in messages:
                handle(message)
            received += len(messages)
            if not messages:
                pending = (await js.consumer_info(stream, name)).num_pending
            elif (last := messages[-1].metadata).sequence.consumer == received:
                pending = last.num_pending
            else:
                raise OutOfStepError(f"a message of {stream} was lost on the way")
