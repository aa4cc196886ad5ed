"""Workers that are killed, frozen, stopped, added and missing."""

import asyncio
import signal

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from earwitness_core.nats import subjects
from earwitness_core.nats.bus import LEASE_S
from earwitness_core.nats.presence import ROLES, live_workers
from tests.faults.rig import rig
from tests.faults.servers import single
from tests.support import until


def crowd(system, real_voice, spoofed, calls=12):
    for number in range(calls):
        system.call(f"call-{number}", spoofed if number % 2 else real_voice)


async def test_every_worker_is_killed_in_the_middle_of_an_incident(nats_url, monitor, spoofed):
    async with rig(nats_url) as system:
        clips, doomed = system.call("call", spoofed), await system.start()
        await system.send(clips[:18])
        await system.first_alert()
        for part in doomed:  # frozen first, so that each dies holding what it was sent
            part.process.send_signal(signal.SIGSTOP)
        await system.send(clips[18:])
        for part in doomed:
            part.process.kill()
        await system.start()
        await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES)
async def test_one_kind_of_worker_is_killed_twice_under_load(nats_url, monitor, real_voice, spoofed, role):
    async with rig(nats_url) as system:
        crowd(system, real_voice, spoofed)
        victim = (await system.start())[ROLES.index(role)]
        playing = system.play_all(speed=1)
        await system.first_alert()
        for _ in range(2):
            victim.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(0.5)
            victim.process.kill()
            [victim] = await system.start(role)
            await asyncio.sleep(2)
        await playing
        await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
async def test_workers_are_added_and_removed_under_load(nats_url, monitor, real_voice, spoofed):
    async with rig(nats_url) as system:
        crowd(system, real_voice, spoofed)
        leaving = await system.start()
        playing = system.play_all(speed=1)
        while not playing.done():
            joining = await system.start()
            await asyncio.sleep(3)
            for part in leaving:
                part.process.terminate()
            assert [await asyncio.to_thread(part.process.wait) for part in leaving] == [0, 0, 0]
            leaving = joining
        await playing
        await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
async def test_a_frozen_tracker_wakes_after_its_streams_have_moved(nats_url, monitor, real_voice, spoofed):
    async with rig(nats_url) as system:
        crowd(system, real_voice, spoofed)
        sleeper = (await system.start())[ROLES.index("track")]
        playing = system.play_all(speed=1)
        await asyncio.sleep(6)
        sleeper.process.send_signal(signal.SIGSTOP)
        await system.start("track")
        await asyncio.sleep(2 * LEASE_S)
        sleeper.process.send_signal(signal.SIGCONT)
        await playing
        await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
async def test_screening_is_away_for_longer_than_every_deadline(nats_url, monitor, spoofed):
    async with rig(nats_url, track={"reorder_deadline_s": 2, "idle_deadline_s": 2}) as system:
        ended, open_ended = system.call("ended", spoofed), system.call("open", spoofed)
        screen, *_ = await system.start()
        await system.send([*ended[:18], *open_ended[:18]])
        await system.first_alert()
        screen.process.terminate()
        await system.send([*ended[18:], *open_ended[18:-1]])
        await asyncio.sleep(10)
        await system.send(open_ended[-1:])
        await system.start("screen")
        await system.assert_unharmed(monitor.stages)


async def test_sigterm_drains_and_the_probes_tell_the_truth(tmp_path, monitor, spoofed):
    async def status(path):
        async with http.get(address + path) as response:
            return response.status

    async def is_ready():
        return await status("/readyz") == 200

    async def is_unready():
        return not await is_ready()

    with single(tmp_path) as server:
        await server.ready()
        async with rig(server.url) as system, aiohttp.ClientSession() as http:
            clips, first = system.call("call", spoofed), await system.start()
            await system.send(clips[:20])
            await system.first_alert()
            for part in first:
                part.process.terminate()
            assert [await asyncio.to_thread(part.process.wait) for part in first] == [0, 0, 0]
            assert await live_workers(system.js) == []
            assert await system.count(subjects.bucket_stream(subjects.LIVE_LEGS)) == 1
            await system.send(clips[20:])
            screen, *_ = await system.start(arguments=["--http", "127.0.0.1:0"])
            address = (await screen.ready())["http"]
            await system.assert_unharmed(monitor.stages)

            await until(is_ready)
            async with http.get(address + "/metrics") as response:
                families = {one.name: one.samples for one in text_string_to_metric_families(await response.text())}
            assert [sample.value for sample in families["earwitness_queue_messages"]] == [0, 0, 0]
            assert families["earwitness_screen_kept_share"][0].value == 1
            assert families["earwitness_stage_seconds"][-2].value >= len(clips[20:])
            await server.stop()
            await until(is_unready)
            assert (await status("/healthz"), await status("/metrics")) == (200, 200)
