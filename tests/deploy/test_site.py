"""Compose's commands as real processes, each with its own NATS user, over TLS."""

import asyncio
import json
import re
import socket
import ssl
from contextlib import suppress

import aiohttp
import nats
import numpy as np
import pytest

from earwitness_core.audio import to_pcm16
from earwitness_core.nats import subjects
from tests.deploy.site import DEPLOY, ROLES, Site, variables
from tests.support import cli, json_lines, until, write_audio


def one_server(site):
    site.start_nats()


async def has_leader(site):
    async def answers():
        with suppress(nats.errors.Error, TimeoutError):
            return await admin.jetstream(timeout=1).account_info()

    async with site.connect("admin") as admin:
        await until(answers)


def three_servers(site):
    with socket.socket() as first, socket.socket() as second, socket.socket() as third:
        places = [f"127.0.0.1:{one.bind(('127.0.0.1', 0)) or one.getsockname()[1]}" for one in (first, second, third)]
    routes = json.dumps([f"nats://{place}" for place in places])
    for name, place in zip("abc", places, strict=True):
        site.start_nats(name, "cluster.conf", NATS_NAME=name, NATS_CLUSTER_LISTEN=f'"{place}"', NATS_ROUTES=routes)
    asyncio.run(has_leader(site))
    stranger = ssl.create_default_context(cafile=site.secrets / "ca.pem")
    with socket.create_connection(places[0].split(":")) as link, pytest.raises(ssl.SSLError, match="CERTIFICATE"):
        stranger.wrap_socket(link, server_hostname="nats").recv(1)
    site.settings["EARWITNESS_NATS_REPLICAS"] = "3"


@pytest.fixture(scope="module", params=[one_server, pytest.param(three_servers, marks=pytest.mark.slow)])
def site(request, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.settings |= {"EARWITNESS_INGEST_NATS_AUDIO": "true", "EARWITNESS_INGEST_MAX_SPEED": "100"}
        (incoming := site.folder / "incoming").mkdir()
        write_audio(incoming / "quiet.wav", np.zeros(16_000))
        site.settings["EARWITNESS_INGEST_FOLDERS"] = json.dumps([{"path": str(incoming), "settle_s": 0.1}])
        request.param(site)
        site.start("track")
        site.http("track")
        for role in ROLES[1:]:
            site.start(role)
        for role in ROLES:
            site.http(role)
        yield site


def session(site, role):
    token = variables(site.secrets / f"{role}.env")[f"EARWITNESS_{role.upper()}_TOKEN"]
    return aiohttp.ClientSession(site.http(role), headers={"Authorization": f"Bearer {token}"}, raise_for_status=True)


async def test_a_call_becomes_an_alert_that_is_heard_reviewed_and_erased(site, fake_voice):
    async with site.connect("producer") as producer, session(site, "console") as console:

        async def read(path):
            return await (await console.get(path)).json()

        async def confirmed():
            is_over = [stream["status"] for stream in await read("/api/streams")] == ["ended"] * 2  # and the file
            return is_over and [one for one in await read("/api/incidents") if one["state"] == "confirmed"]

        for audio in (to_pcm16(fake_voice[:128_000]), b""):
            assert (await producer.request(subjects.audio("call"), audio, 60, headers={"Rate": "16000"})).data == b"{}"
        [incident] = await until(confirmed, 120)
        for options in ((), ("--durable", "crm")):
            done = await asyncio.to_thread(
                cli, "alerts", "--json", "--no-follow", *options, env=site.environment("subscriber")
            )
            assert [alert["state"] for alert in json_lines(done.stdout)][-1:] == ["confirmed"], done.stderr
        path = f"/api/incidents/{incident['incident_id']}"
        assert (await (await console.get(f"{path}/audio/mixture")).read()).startswith(b"RIFF")
        await console.put(f"{path}/review", json={"decision": "fraud", "reviewer": "Ada"})
        await console.post("/api/mutes", json={"stream_id": "call"})
        assert json.loads((await producer.request(subjects.control("next", "pause"), b"", 60)).data)["paused"]
        async with session(site, "ingest") as ingest:
            await ingest.post("/ingest/streams/next/resume")
        await console.delete("/api/streams/call")
        assert not await read("/api/incidents")
    for name in site.processes:
        assert "violation" not in site.log(name).lower(), site.log(name)


async def test_every_probe_in_the_manifests_answers(site):
    def probes(name):
        manifest = (DEPLOY / "kubernetes" / f"{name}.yaml").read_text()
        return re.findall(r"httpGet: \{path: (\S+),", manifest)

    async with aiohttp.ClientSession() as web:
        for role in ROLES:
            paths = probes(role if role in ("ingest", "console") else "every-worker")
            assert len(paths) == 2

            async def answer(role=role, paths=paths):
                # As a kubelet asks: by the pod's address, with no token.
                answers = [await web.get(site.http(role) + path, headers={"Host": "10.1.2.3:8080"}) for path in paths]
                return all(one.status == 200 for one in answers)

            await until(answer)


async def test_dashboards_rules_and_scalers_name_metrics_that_exist(site):
    files = [DEPLOY / "monitoring" / name for name in ("dashboard.json", "rules.yaml")]
    files.append(DEPLOY / "kubernetes" / "autoscaling" / "scalers.yaml")
    used = {name for file in files for name in re.findall(r"earwitness_\w+", file.read_text())}
    async with session(site, "console") as console:
        text = await (await console.get("/metrics")).text()
    assert len(used) > 15
    assert not {name.removesuffix("_bucket") for name in used} - set(re.findall(r"# TYPE (\w+)", text))
