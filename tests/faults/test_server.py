"""A server that restarts, dies, loses its leader or runs out of space."""

import asyncio

import pytest
from nats.js.api import StorageType
from nats.js.errors import APIError

from earwitness.runtime.local_nats import local_nats
from earwitness.runtime.processes import tethered
from earwitness_core.nats import subjects
from tests.faults.rig import rig
from tests.faults.servers import cluster, single
from tests.faults.test_workers import crowd
from tests.support import COMMAND, until
from workers.track.events import LOST_NOTE


async def test_the_server_restarts_in_the_middle_of_an_incident(tmp_path, monitor, spoofed):
    with single(tmp_path) as server:
        await server.ready()
        async with rig(server.url) as system:
            clips = system.call("call", spoofed)
            await system.start()
            await system.send(clips[:18])
            await system.first_alert()
            await server.stop()
            server.start()
            await system.send(clips[18:])
            await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
@pytest.mark.parametrize("away_s", [1, 40])
async def test_the_server_is_killed_under_load(tmp_path, monitor, real_voice, spoofed, away_s):
    with single(tmp_path) as server:
        await server.ready()
        async with rig(server.url) as system:
            crowd(system, real_voice, spoofed)
            await system.start()
            playing = system.play_all(speed=1)
            await system.first_alert()
            await server.stop(kill=True)
            await asyncio.sleep(away_s)
            server.start()
            await playing
            await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
@pytest.mark.parametrize("stream", [subjects.CLIPS, subjects.TRACKING, subjects.bucket_stream(subjects.LIVE_LEGS)])
async def test_a_cluster_loses_a_leader(tmp_path, monitor, real_voice, spoofed, stream):
    with cluster(tmp_path) as servers:
        for server in servers:
            await server.ready()
        async with rig(",".join(server.url for server in servers), nats={"replicas": 3}) as system:
            crowd(system, real_voice, spoofed)
            await system.start()
            playing = system.play_all(speed=1)
            await system.first_alert()
            assert {info.config.num_replicas for info in await system.js.streams_info()} == {3}
            leader = (await system.js.stream_info(stream)).cluster.leader
            await next(server for server in servers if server.name == leader).stop(kill=True)
            await playing
            await system.assert_unharmed(monitor.stages)


async def test_clips_that_a_full_store_pushed_out_are_reported(nats_url, real_voice, spoofed):
    async with rig(nats_url, nats={"clip_store_mb": 16}, track={"reorder_deadline_s": 2}) as system:
        await system.send(system.call("gone", spoofed))
        cut_off = system.call("cut-off", real_voice)
        await system.send(cut_off[:10])
        await system.send(system.call("filler", real_voice[:1].repeat(540 * 16_000) * 0))
        await system.send(cut_off[10:])
        await system.start()
        events, _ = await system.settled()
    assert (events["gone"][-1].analysed_s, events["gone"][-1].verdict) == (0, "uncertain")
    assert [(one.start_s, one.end_s, one.note) for one in events["cut-off"] if one.event == "gap"] == [
        (0, 10, LOST_NOTE)
    ]


@pytest.mark.slow
async def test_the_servers_own_storage_fills_and_is_freed(tmp_path, monitor, real_voice, spoofed):
    with single(tmp_path, max_file_store=64 << 20) as server:
        await server.ready()
        async with rig(server.url, nats={"clip_store_mb": 16, "evidence_store_mb": 16}) as system:
            crowd(system, real_voice, spoofed, calls=4)
            parts = await system.start()
            playing = system.play_all(speed=1)
            await system.first_alert()
            await system.js.add_stream(name="ballast", subjects=["ballast"])
            with pytest.raises(APIError, match="insufficient resources"):
                for _ in range(1000):
                    await system.js.publish("ballast", bytes(500_000))
            await asyncio.sleep(12)
            assert [part.process.poll() for part in parts] == [None] * 3
            await system.js.delete_stream("ballast")
            await playing
            await system.assert_unharmed(monitor.stages)


@pytest.mark.slow
async def test_audio_kept_in_memory_never_reaches_the_disk_and_its_loss_is_reported(tmp_path, spoofed):
    with single(tmp_path) as server:
        await server.ready()
        async with rig(server.url, nats={"audio_on_disk": False}, track={"reorder_deadline_s": 3}) as system:
            clips = system.call("call", spoofed)
            screen, *_ = await system.start()
            await system.send(clips[:18])
            await until(lambda: system.count(f"OBJ_{subjects.EVIDENCE}"))
            screen.process.terminate()
            await asyncio.to_thread(screen.process.wait)
            await system.send(clips[18:20])
            await server.stop()
            server.start()
            await server.ready()
            await system.start("screen")
            await system.send(clips[20:])
            events, finals = await system.settled()
            assert (await system.js.stream_info(subjects.CLIPS)).config.storage == StorageType.MEMORY
    assert (events["call"][-1].not_analysed_s, len(finals["call"])) == (2, 1)
    on_disk = b"".join(file.read_bytes() for file in server.store.rglob("*") if file.is_file())
    assert not any(clip.pcm[16_000:16_064] in on_disk for clip in clips[:-1] if len(set(clip.pcm[16_000:16_064])) > 8)


def test_the_server_of_a_killed_program_stops_and_frees_its_store(tmp_path):
    program = (
        "import pathlib, sys, time; from earwitness.runtime.local_nats import local_nats\n"
        "with local_nats(pathlib.Path(sys.argv[1])) as url: print(url, flush=True); time.sleep(300)"
    )
    with tethered([COMMAND[0], "-c", program, str(tmp_path)], stdout=-1) as owner:
        assert owner.stdout.readline().startswith(b"nats://")
        owner.kill()
        with local_nats(tmp_path) as url:
            assert url.startswith("nats://")
