"""The workers on a real nats-server."""

import asyncio
import itertools
import json
import random
import socket
from contextlib import asynccontextmanager

import nats
import pytest

from earwitness.runtime.service import running_workers
from earwitness.stages import Stages
from earwitness.subscribe import read_alerts
from earwitness_core.messages import STALLED_NOTE
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import TRANSIENT, bucket_entries, connect, ensure_layout
from earwitness_core.nats.inbox import open_inbox
from earwitness_core.results import StreamEvent
from earwitness_core.settings import Settings, TrackSettings
from streamer.clipping.clips import read_clips
from streamer.clipping.windowing import Windower, new_connection
from streamer.media.decode import Decoder
from streamer.media.gaps import Gap
from streamer.publish import publish_clips
from tests.faults.rig import rig
from tests.scripted.audio import END_S, ONSET_S
from tests.scripted.model import score_of, scripted_settings
from tests.support import FRAMING, cli, json_lines, until
from workers.track.checkpoints import Checkpoints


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
    assert (alerts[-1].start_s, alerts[-1].end_s, alerts[-1].score) == (ONSET_S, END_S, score_of(16))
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
    stages = Stages(
        scripted_settings(track=TrackSettings(reorder_deadline_s=1, investigation_deadline_s=1, idle_deadline_s=2))
    )
    async with jetstream(nats_url) as js, running_workers(js, stages, ["screen", "track"]):
        await publish_clips(js, iter(clips[:3] + clips[5:-1]), FRAMING)  # and the streamer dies before its end marker
        state, alerts = await outcome(js)
    assert state.not_analysed_samples == 32_000
    assert [alert.state for alert in alerts] == ["suspected", "inconclusive"]
    assert "no answer came" in alerts[-1].explanation


async def test_events_tell_of_gaps_dead_air_and_stalls_and_erasing_leaves_nothing(nats_url, real_voice):
    windower = Windower(new_connection("line"), "auto")
    pieces = [
        real_voice[:32_000],
        Gap(16_000, "packets were lost"),
        0 * real_voice[:48_000],
        *[Gap(16_000, STALLED_NOTE)] * 4,
    ]
    clips = [
        clip
        for piece in pieces
        for clip in (windower.skip(piece) if isinstance(piece, Gap) else windower.push(piece[:, None]))
    ]
    stages = Stages(scripted_settings(track=TrackSettings(dead_air_s=3)))
    async with rig(nats_url) as system, running_workers(system.js, stages):
        system.calls["line"] = [*clips, *windower.finish()]
        system.calls["empty"] = list(Windower(new_connection("empty"), "auto").finish("it could not be read"))
        await system.play_all(speed=1000)
        events, _ = await system.settled()
        [erased] = json_lines((await asyncio.to_thread(cli, "erase", "line", "--nats", nats_url, "--json")).stdout)
        assert erased["legs"] == 1
        assert list(await system.stored(subjects.EVENTS, StreamEvent)) == ["empty"]
        assert await system.count(subjects.CLIPS) == await system.count(subjects.bucket_stream(subjects.PAST_LEGS)) == 1
    assert [(event.event, event.start_s, event.end_s) for event in events["line"]] == [
        ("start", 0, 0),
        ("gap", 2, 3),
        ("dead_air", 3, 6),
        ("stall", 6, 9),
        ("gap", 6, 10),
        ("end", 0, 10),
    ]
    assert [(event.event, event.verdict) for event in events["empty"]] == [("start", None), ("end", "uncertain")]


async def test_a_bucket_is_listed_whole_while_its_keys_are_overwritten(nats_url):
    async def overwrite():
        for key in itertools.cycle("abc"):
            await bucket.put(key, b"value")

    async with jetstream(nats_url) as js:
        bucket = await js.create_key_value(bucket="busy")
        for key in "abcd":
            await bucket.put(key, b"value")
        await bucket.delete("d")
        writing = asyncio.create_task(overwrite())
        listings = {"".join(sorted(entry.key for entry in await bucket_entries(bucket))) for _ in range(100)}
        writing.cancel()
    assert listings == {"abc"}


@pytest.mark.parametrize("command", [["alerts"], ["worker", "track"], ["stream", "a.wav", "--id", "a"]])
def test_an_unreachable_server_is_one_line_without_credentials(command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        done = cli(*command, "--nats", f"nats://user:secret@{place}")
    assert (done.returncode, done.stderr) == (2, f"error: cannot reach NATS at nats://{place}: connection refused\n")


async def test_a_pull_that_the_server_drops_is_sent_again_and_a_lost_consumer_is_noticed(nats_url, monkeypatch):
    async with jetstream(nats_url) as js, open_inbox(js, subjects.CLIPS, subjects.clips(), "reader") as inbox:
        await js.publish(subjects.clips("a"), b"clip")
        publish = js._nc.publish

        async def lose_one(*_):
            monkeypatch.setattr(js._nc, "publish", publish)

        monkeypatch.setattr(js._nc, "publish", lose_one)
        assert [message.data for message in await inbox.take(1, 0.1)] == [b"clip"]
        assert await inbox.take(1, 0.1) == []
        await js.delete_consumer(subjects.CLIPS, "reader")
        with pytest.raises(TRANSIENT):
            await inbox.take(1, 0.1)
