"""Reading the shared bank, raising the replicas, and a store that is too small."""

import asyncio
from contextlib import suppress

import pytest
from nats.js import JetStreamContext

from earwitness.cli import doctor
from earwitness.console.state import Stores
from earwitness.runtime.service import running_workers
from earwitness.stages import Stages
from earwitness_core.nats.buckets import open_bucket
from earwitness_core.nats.bus import TRANSIENT, connect
from earwitness_core.settings import NatsSettings, Settings
from streamer.pause_store import PauseStore
from tests.faults.servers import cluster, single
from tests.server.support import variables
from tests.support import cli, until
from workers.bank.entries import Entry
from workers.bank.shared import SharedBank


def entry(name):
    return Entry(exemplar_id=name, label="real", pcm=bytes(3200))


@pytest.fixture
def examine(monkeypatch, capsys):
    """Runs `doctor` without its models."""
    for check in ("models", "tools", "bank"):
        monkeypatch.setattr(doctor._Doctor, check, lambda _: "skipped")

    def run(url, **settings):
        status = doctor.run(url, Settings(nats=NatsSettings(**settings)))
        return status, " ".join(capsys.readouterr().out.split())

    return run


async def test_the_bank_reads_whole_when_messages_lag_behind_the_servers_count(nats_url, monkeypatch):
    """The library's watch ends at once if the server has sent everything and nothing has arrived yet."""
    monkeypatch.setattr(JetStreamContext.PushSubscription, "delivered", property(lambda _: 0))
    async with connect(nats_url) as client:
        bank = await SharedBank.open(client.jetstream(), Settings())
        assert await bank.revisions() == {}
        await bank.put(*map(entry, "abcd"))
        await bank.delete("c")
        await bank._bucket.delete("exemplar.d")  # as the nats program would
        for _ in range(20):
            assert await bank.revisions() == {"a": 1, "b": 2}
            assert sorted(one.exemplar_id for one in await bank.entries()) == ["a", "b"]


async def test_the_bank_reads_whole_while_its_exemplars_are_overwritten(nats_url):
    async with connect(nats_url) as client:
        bank, names = await SharedBank.open(client.jetstream(), Settings()), "abcde"
        await bank.put(*map(entry, names))

        async def overwrite():
            while not stop.is_set():
                await bank.put(*map(entry, names))

        stop, writing = asyncio.Event(), asyncio.create_task(overwrite())
        listings = {"".join(sorted(await bank.revisions())) for _ in range(100)}
        stop.set()
        await writing
        assert listings == {names}


@pytest.mark.slow
async def test_raising_the_replicas_reaches_every_store_and_no_one_elses(tmp_path):
    with cluster(tmp_path) as servers:
        for server in servers:
            await server.ready()
        async with connect(servers[0].url) as client:
            js, one_copy = client.jetstream(), Settings()

            async def make_stores():  # the cluster may still be electing
                with suppress(*TRANSIENT):
                    await Stores.open(client, one_copy)
                    await PauseStore(js, one_copy.nats).pause("call")
                    return await js.add_stream(name="theirs")

            async def copies():
                return {info.config.name: info.config.num_replicas for info in await js.streams_info()}

            async def are_all_raised():
                with suppress(*TRANSIENT):  # a stream is left out, or the list is late, while it elects a leader
                    return await copies() == dict.fromkeys(names, 3) | {"theirs": 1}

            await until(make_stores)
            names = set(await copies())
            assert {"OBJ_earwitness_evidence", "KV_earwitness_bank", "KV_earwitness_pauses"} <= names
            async with running_workers(js, Stages(Settings(nats=NatsSettings(replicas=3))), ()):
                await until(are_all_raised)
                await open_bucket(js, "earwitness_made_later", one_copy.nats)
                names.add("KV_earwitness_made_later")
                await until(are_all_raised)
            async with running_workers(js, Stages(one_copy), ()):
                await Stores.open(client, one_copy)
            await until(are_all_raised)
            assert (await PauseStore(js, one_copy.nats).read("call"))[0].state == "paused"


@pytest.mark.parametrize(("on_disk", "limit"), [(True, "max_file_store"), (False, "max_memory_store")])
def test_doctor_fails_on_a_store_that_is_too_small(tmp_path, examine, on_disk, limit):
    async def reserve(settings):
        async with connect(server.url) as client:
            await Stores.open(client, Settings(nats=NatsSettings(**settings)))
            return [info.config.name for info in await client.jetstream().streams_info()]

    fits = {"audio_on_disk": on_disk, "clip_store_mb": 40, "evidence_store_mb": 16}
    with single(tmp_path, **{limit: 64 << 20}) as server:
        asyncio.run(server.ready())
        for _ in ("before the streams exist", "and after"):
            status, said = examine(server.url, **fits | {"evidence_store_mb": 40})
            assert status == 1 and "nats.evidence_store_mb need 80 MB" in said and limit in said
            assert examine(server.url, **fits)[0] == 0
            assert not any("trial" in name for name in asyncio.run(reserve(fits)))


@pytest.mark.parametrize("clip_store_mb", [1024, 16])
def test_serve_names_a_store_that_is_too_small(tmp_path, clip_store_mb):
    with single(tmp_path, max_file_store=64 << 20) as server:
        asyncio.run(server.ready())
        arguments = "serve", "--no-workers", "--http", "127.0.0.1:0", "--nats", server.url
        done = cli(*arguments, env=variables(nats_clip_store_mb=clip_store_mb), timeout=120)
    assert done.returncode == 2 and "too small: nats.clip_store_mb and nats.evidence_store_mb need" in done.stderr


def test_a_disk_too_small_for_serves_own_server_is_named(tmp_path, examine):
    huge = {"clip_store_mb": 2**24, "store_dir": tmp_path / "not" / "yet"}
    status, said = examine(None, **huge)
    assert status == 1 and "the disk has only" in said
    assert examine(None, **huge | {"clip_store_mb": 16, "evidence_store_mb": 16})[0] == 0
    settings = {f"nats_{name}": value for name, value in huge.items()}
    done = cli("serve", "--no-workers", "--http", "127.0.0.1:0", env=variables(**settings), timeout=120)
    assert done.returncode == 2 and "the disk has only" in done.stderr
