"""Shares the partitions among the track workers that are alive."""

import asyncio
import time
import uuid
from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.errors import KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from earwitness_core.nats.bus import LEASE_S, leader_entries
from earwitness_core.nats.subjects import LEASES, PARTITIONS


class Leases:
    """A lease is a key that expires unless its owner keeps rewriting it."""

    def __init__(self, js: JetStreamContext, bucket: KeyValue) -> None:
        self._js, self._bucket = js, bucket
        # Names sort by age, so a worker that joins takes its own share and moves nothing else.
        self._owner = f"{time.time_ns():016x}{uuid.uuid4().hex}"
        self.held: dict[int, int] = {}
        """The key's revision, by partition."""
        self._good_until = 0.0

    def holds(self, partition: int) -> bool:
        """False as soon as another worker could have it, as after this one was frozen or cut off."""
        return partition in self.held and time.monotonic() < self._good_until

    async def renew(self) -> set[int]:
        """Keeps and takes leases up to a fair share. Returns the partitions above that share, to be released."""
        began = time.monotonic()
        await self._bucket.put(f"worker.{self._owner}", b"alive")
        alive = await leader_entries(self._js, LEASES, "worker.*")
        share = self._share({entry.key.removeprefix("worker.") for entry in alive if entry.value})
        held = await self._rewrite(self.held if began < self._good_until else {})
        if len(held) < share:
            await self._take_more(held, share)
        self.held, self._good_until = held, began + LEASE_S
        return set(list(held)[share:])

    async def release(self, partition: int) -> None:
        await self._bucket.delete(f"partition.{partition}", self.held.pop(partition))

    async def leave(self) -> None:
        for partition in list(self.held):
            await self.release(partition)
        await self._bucket.delete(f"worker.{self._owner}")

    async def _rewrite(self, revisions: dict[int, int]) -> dict[int, int]:
        """Those that no other worker has written since, with their new revisions."""
        writes = (self._bucket.update(f"partition.{one}", self._owner.encode(), at) for one, at in revisions.items())
        rewritten = {}
        for partition, outcome in zip(revisions, await asyncio.gather(*writes, return_exceptions=True), strict=True):
            if isinstance(outcome, int):
                rewritten[partition] = outcome
            elif not isinstance(outcome, KeyWrongLastSequenceError):
                raise outcome
        return rewritten

    async def _take_more(self, held: dict[int, int], share: int) -> None:
        """First its own, whose last write was stored but never answered; then free ones."""
        stored = await leader_entries(self._js, LEASES, "partition.*")
        taken = {int(entry.key.removeprefix("partition.")): entry for entry in stored if entry.value}
        owner = self._owner.encode()
        own = {one: entry.revision or 0 for one, entry in taken.items() if entry.value == owner and one not in held}
        held |= await self._rewrite(own)
        for partition in range(PARTITIONS):
            if len(held) < share and partition not in taken:
                with suppress(KeyWrongLastSequenceError):
                    held[partition] = await self._bucket.create(f"partition.{partition}", owner)

    def _share(self, alive: set[str]) -> int:
        """The shares add up to all the partitions: the oldest workers take one each of the remainder."""
        workers = sorted(alive | {self._owner})
        each, remainder = divmod(PARTITIONS, len(workers))
        return each + (workers.index(self._owner) < remainder)
