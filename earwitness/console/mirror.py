"""Reads a JetStream stream from its start and goes on following it, a batch at a time."""

import asyncio
import uuid
from collections.abc import Callable

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from earwitness.console import names
from workers.services.inbox import inbox_of

_BATCH, _IDLE_S = 128, 5


class Mirror:
    """Pulled, so that a long replay never queues ahead of the live traffic that shares the connection."""

    def __init__(self, js: JetStreamContext, stream: str, handle: Callable[[Msg], None]) -> None:
        self._js, self._stream, self._handle = js, stream, handle
        self._next_sequence = 1
        self.caught_up = asyncio.Event()

    async def run(self) -> None:
        """After a failure, another call goes on from where this one stopped."""
        name = names.MIRROR_PREFIX + uuid.uuid4().hex
        config = ConsumerConfig(
            name=name,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._next_sequence,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=6 * _IDLE_S,
            mem_storage=True,
            num_replicas=1,
        )
        received, pending = 0, (await self._js.add_consumer(self._stream, config)).num_pending
        async with inbox_of(self._js, self._stream, name) as inbox:
            while True:
                if not pending:
                    self.caught_up.set()
                if not (messages := await inbox.take(_BATCH, _IDLE_S)):
                    pending = (await self._js.consumer_info(self._stream, name)).num_pending
                    continue
                last, received = messages[-1].metadata, received + len(messages)
                if last.sequence.consumer != received:
                    raise ConnectionError(f"a message of {self._stream} was lost on the way")
                for message in messages:
                    self._handle(message)
                self._next_sequence, pending = last.sequence.stream + 1, last.num_pending
