"""The workers on a real nats-server."""

import asyncio
import json
import random
import socket
from contextlib import asynccontextmanager

import nats
import pytest

from earwitness.service import running_workers
from earwitness.stages import Stages
from earwitness.subscribe import read_alerts
from earwitness_core import subjects
from earwitness_core.bus import connect, ensure_layout
from earwitness_core.settings import Settings, TrackSettings
from streamer.clips import read_clips
from streamer.decode import Decoder
from streamer.publish import publish_clips
from streamer.windowing import new_connection
from tests.support import cli, json_lines, until
from workers.services.checkpoints import Checkpoints


@pytest.fixture
def clips(spoofed_file):
    return list(read_clips(Decoder(spoofed_file), new_connection("call-1"), "auto"))


@asynccontextmanager
async def jetstream(url):
    async with connect(url) as client:
        await ensure_layout(client.jetstream(), Settings().nats)
        yield client.jetstream()


async def outcome(js):
    """The leg's last state and all alerts, once the tracker is done with it."""
    [checkpoint] = await until((await Checkpoints.open(js)).past)
    return checkpoint.state, [alert async for alert in read_alerts(js, None, replay=True, follow=False)]


def assert_as_scanned(alerts, expected):
    assert len({alert.incident_id for alert in alerts}) == 1
    assert [alert.revision for alert in alerts] == list(range(1, len(alerts) + 1))
    assert (alerts[-1].findings, alerts[-1].trace) == (expected.findings, expected.trace)
    assert alerts[-1].exemplars == expected.exemplars


async def test_a_plain_subscriber_gets_the_documented_alert(nats_url, monitor, spoofed_file):
    subscriber = await nats.connect(nats_url)
    subscription = await subscriber.subscribe("earwitness.alerts.call-1")
    async with jetstream(nats_url) as js, running_workers(js, monitor.stages):
        arguments = ("stream", spoofed_file, "--id", "call-1", "--nats", nats_url, "--fast", "--meta", "caller=a=b")
        assert (await asyncio.to_thread(cli, *arguments)).returncode == 0
        state, alerts = await outcome(js)
    received = [json.loads((await subscription.next_msg()).data) for _ in alerts]
    await subscriber.close()
    assert [received[0]["state"], received[-1]["state"]] == ["suspected", "confirmed"]
    assert (received[-1]["schema_version"], received[-1]["metadata"], state.not_analysed_samples) == (
        1,
        {"caller": "a=b"},
        0,
    )
    assert_as_scanned(alerts, monitor.scan(spoofed_file))
    assert json_lines(cli("alerts", "--nats", nats_url, "--json", "--no-follow").stdout) == received


async def test_shuffled_repeated_and_malformed_messages_change_nothing(nats_url, monitor, clips, spoofed_file):
    async with jetstream(nats_url) as js, running_workers(js, monitor.stages), running_workers(js, monitor.stages):
        for subject in (
            subjects.clips("x"),
            subjects.scores("x"),
            subjects.investigations("x"),
            subjects.escalations("suspicious"),
        ):
            await js.publish(subject, b'{"leg": 1}\n\xff')
        for clip in random.Random(0).sample(clips * 2, 2 * len(clips)):
            await js.publish(subjects.clips("call-1"), clip.encode())
        state, alerts = await outcome(js)
    assert state.not_analysed_samples == 0
    assert_as_scanned(alerts, monitor.scan(spoofed_file))


async def test_a_lost_clip_is_a_gap_and_a_missing_investigator_is_inconclusive(nats_url, clips):
    stages = Stages(Settings(track=TrackSettings(reorder_deadline_s=1, investigation_deadline_s=1, idle_deadline_s=2)))
    async with jetstream(nats_url) as js, running_workers(js, stages, ["screen", "track"]):
        await publish_clips(js, iter(clips[:3] + clips[5:-1]))  # and the streamer dies before its end marker
        state, alerts = await outcome(js)
    assert state.not_analysed_samples == 32_000
    assert [alert.state for alert in alerts] == ["suspected", "inconclusive"]
    assert "no answer came" in alerts[-1].explanation


@pytest.mark.parametrize("command", [["alerts"], ["worker", "track"], ["stream", "a.wav", "--id", "a"]])
def test_an_unreachable_server_is_one_line_without_credentials(command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        done = cli(*command, "--nats", f"nats://user:secret@{place}")
    assert (done.returncode, done.stderr) == (2, f"error: cannot reach NATS at nats://{place}: connection refused\n")
