"""Reads a JetStream stream in order without consuming it, a batch at a time."""

import uuid
from collections.abc import AsyncGenerator

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from earwitness_core.nats.inbox import inbox_of

_BATCH, _IDLE_S = 128, 5


class Cursor:
    """Unlike the library's ordered consumer it pulls, so a long replay never queues ahead of live traffic; and it has
    a name, so NATS permissions can keep its user away from other consumers."""

    def __init__(self, js: JetStreamContext, stream: str, start: ConsumerConfig | None = None) -> None:
        """`start` gives the deliver policy and the filter. Without it, all of the stream is read."""
        self._js, self._stream, self._start = js, stream, start or ConsumerConfig()
        self.is_at_end = False
        """Whether all that was stored when `batches` was called has come."""

    async def batches(self) -> AsyncGenerator[list[Msg], None]:
        """The first is empty, and so is one every few idle seconds. After a failure, a new call loses nothing."""
        name = f"reader-{uuid.uuid4().hex}"
        config = self._start.evolve(
            name=name, ack_policy=AckPolicy.NONE, inactive_threshold=6 * _IDLE_S, mem_storage=True, num_replicas=1
        )
        end = (await self._js.stream_info(self._stream)).state.last_seq
        info = await self._js.add_consumer(self._stream, config)
        self._pass(info.delivered.stream_seq if info.delivered else 0)
        self.is_at_end, received = not info.num_pending, 0
        async with inbox_of(self._js, self._stream, name) as inbox:
            yield []
            while True:
                if messages := await inbox.take(_BATCH, _IDLE_S):
                    last, received = messages[-1].metadata, received + len(messages)
                    if last.sequence.consumer != received:
                        raise ConnectionError(f"a message of {self._stream} was lost on the way")
                    self._pass(last.sequence.stream)
                # The server's count of pending messages stays too high when some are deleted on the way.
                self.is_at_end = not messages or not last.num_pending or last.sequence.stream >= end
                yield messages

    def _pass(self, sequence: int) -> None:
        self._start = self._start.evolve(
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=sequence + 1, opt_start_time=None
        )
