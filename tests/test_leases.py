"""The track workers' shares of the partitions, on a real server."""

import asyncio

import pytest

from earwitness_core.nats import subjects
from earwitness_core.nats.bus import connect, ensure_layout
from earwitness_core.settings import NatsSettings
from tests.support import until
from workers.track.leases import Leases

ALL = list(range(subjects.PARTITIONS))


@pytest.fixture
async def join(nats_url):
    async with connect(nats_url) as client:
        await ensure_layout(js := client.jetstream(), NatsSettings())
        bucket = await js.key_value(subjects.LEASES)
        yield lambda: Leases(js, bucket)


async def rebalance(workers):
    """One round of all of them at once. Returns whether the shares are now fair."""

    async def renew(worker):
        for partition in await worker.renew():
            await worker.release(partition)

    await asyncio.gather(*map(renew, workers))
    held = [partition for worker in workers for partition in ALL if worker.holds(partition)]
    assert len(held) == len(set(held))
    sizes = [len(worker.held) for worker in workers]
    return sorted(held) == ALL and max(sizes) - min(sizes) <= 1


async def settle(workers):
    """A round each to be seen, to release and to take. Returns how many partitions changed hands."""
    before = [set(worker.held) for worker in workers]
    assert [await rebalance(workers) for _ in range(3)][-1], [len(worker.held) for worker in workers]
    after = [set(worker.held) for worker in workers]
    assert await rebalance(workers) and [set(worker.held) for worker in workers] == after
    return sum(len(now - earlier) for earlier, now in zip(before, after, strict=True))


async def test_shares_differ_by_one_at_most_as_workers_join_and_leave(join):
    workers = []
    for count in range(1, len(ALL) + 3):
        workers.append(join())
        assert await settle(workers) == len(workers[-1].held) == len(ALL) // count
    while len(workers) > 1:
        await workers.pop(len(workers) % 3 - 1).leave()
        await settle(workers)


@pytest.mark.parametrize("count", [5, 7, 17])
async def test_workers_that_start_together_share_fairly(join, count):
    assert await settle([join() for _ in range(count)]) == len(ALL)


async def test_the_share_of_a_worker_that_died_is_divided_fairly(join):
    dead, *living = workers = [join() for _ in range(6)]
    await settle(workers)
    await until(lambda: rebalance(living))
    assert sorted(len(worker.held) for worker in living) == [3, 3, 3, 3, 4]
    assert not any(map(dead.holds, ALL))


async def test_leases_whose_renewal_was_stored_but_not_answered_are_kept(join):
    await settle([worker := join()])
    known = dict(worker.held)
    await worker.renew()
    worker.held = known
    assert await rebalance([worker])
