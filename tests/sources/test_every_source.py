"""One recording through every source at once, over real sockets."""

import asyncio
import signal
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

from earwitness.benchmark import call_senders as calls
from earwitness.benchmark import feed_senders as feeds
from earwitness.benchmark.deployment import free_port
from earwitness.runtime.local_nats import local_nats
from earwitness_core.nats.queues import store_clip
from streamer.media.decode import read_mono
from tests.sources import peers
from tests.sources.rig import audio_of, delay_of, likeness, needs, new_id, running_site, wait_for
from tests.support import COMMAND, write_audio

pytestmark = needs("ffmpeg", "icecast2", "sipp", "chromium", "pulseaudio", "paplay")

ENCODINGS = {
    "pcmu.wav": "-ar 8000 -c pcm_mulaw",
    "pcma.wav": "-ar 8000 -c pcm_alaw",
    "slin.wav": "-ar 8000",
    "g722.wav": "-c g722",
    "opus.ogg": "-ar 48000 -c libopus -b:a 32k",
    "mp3.mp3": "-ar 44100 -ac 2 -b:a 128k",
    "aac.aac": "-ar 48000 -ac 2 -b:a 128k",
    "wide.wav": "-ar 48000",
}
CALLS = {
    "twilio": "pcmu",
    "audiohook": "pcmu",
    "audiosocket": "slin",
    "nats": "slin",
    "siprec": "pcmu",
}
RTP = {f"rtp-{codec}": codec for codec in ("pcmu", "pcma", "g722", "opus")}
FEEDS = {"icecast": "mp3", "hls": "aac", "rtmp": "aac", "udp": "aac", "srt": "aac", "rtsp": "pcma"}
CODECS = CALLS | RTP | FEEDS | {"whip": "chromium", "folder": "mp3", "mic": "wide"}
IDS = {name: name for name in CODECS} | {"audiosocket": new_id()}
ALL_BUT_A_BATCH_S = 27.75
"""Of the recording's 28 s. A feed's decoder holds its last quarter second until more comes."""


async def _encode(folder, spoofed_file):
    outputs = [part for name, options in ENCODINGS.items() for part in (*options.split(), folder / name)]
    await feeds.ffmpeg("-i", spoofed_file, *outputs, "-ar", 8000, "-f", "mulaw", folder / "caller.ulaw")
    return {name.partition(".")[0]: folder / name for name in ENCODINGS}


async def _stand_ins(folder, files, nats_url, spoofed, real):
    port, tracks = defaultdict(free_port), {"inbound": calls.encode(spoofed, "pcmu")}
    tracks["outbound"], slin = calls.encode(np.resize(real, len(spoofed)), "pcmu"), calls.encode(spoofed, "slin")
    legs = {"external": tracks["inbound"], "internal": tracks["outbound"]}
    camera = calls.encode(spoofed, "pcma")
    (folder / "incoming").mkdir()
    (folder / "incoming" / "folder.MP3").write_bytes(files["mp3"].read_bytes())
    settings = {"audiosocket": {"listen": port["audiosocket"]}, "nats_audio": True}
    settings["feeds"] = [{"id": "rtsp", "url": f"rtsp://127.0.0.1:{port['rtsp']}"}]
    async with running_site(nats_url, folders=[{"path": folder / "incoming", "settle_s": 0.1}], **settings) as site:
        await feeds.play_rtsp(port["rtsp"], camera, 20)
        await site.ended("folder")
        await asyncio.gather(
            calls.send_twilio(f"{site.url}/twilio", "twilio", tracks, 20, {"caller": "+441632960001"}),
            calls.send_audiohook(f"{site.url}/audiohook", "audiohook", legs, 20),
            calls.send_audiosocket(port["audiosocket"], IDS["audiosocket"], slin, 20),
            calls.send_nats(site.client, "nats", slin, 20),
        )
        await wait_for(lambda: site.heard_s("rtsp") >= 27)


async def _ffmpeg_and_icecast(folder, files, nats_url):
    port, mp3 = defaultdict(free_port), ["-content_type", "audio/mpeg"]
    pushed = {name: f"{name}://127.0.0.1:{port[name]}" for name in ("rtmp", "udp", "srt")}
    pulled = pushed | {"rtmp": f"{pushed['rtmp']}/live/key?listen=1", "srt": f"{pushed['srt']}?mode=listener"}
    mount = f"127.0.0.1:{port['icecast']}/radio"
    # A feed would open a finished playlist again, so this one never says that it has ended.
    playlist = ["-c", "copy", "-hls_list_size", 0, "-hls_time", 10, "-hls_flags", "omit_endlist", folder / "live.m3u8"]
    await feeds.ffmpeg("-i", files["aac"], *playlist)

    def rtp(name):
        kind, size = calls.RTP_TYPES[RTP[name]][0], 1200 if "opus" in name else 172
        target = [
            "-payload_type",
            kind,
            "-f",
            "rtp",
            f"rtp://127.0.0.1:{port[name]}?pkt_size={size}&rtcpport={port[name]}",
        ]
        return feeds.ffmpeg("-readrate", 3, "-i", files[RTP[name]], "-c", "copy", *target)

    async with feeds.web_server(folder, 0) as web, peers.icecast(folder, port["icecast"], burst_bytes=1_000_000):
        pulled |= {"icecast": f"http://{mount}", "hls": f"{web}/live.m3u8"}
        listed = [{"id": name, "url": url, "metadata": {"channel": "One"}} for name, url in pulled.items()]
        async with running_site(nats_url, rtp=[{"listen": port[one], "id": one} for one in RTP], feeds=listed) as site:
            await asyncio.gather(
                feeds.push(files["mp3"], f"icecast://source:secret@{mount}", 2, *mp3),
                feeds.push(files["aac"], f"{pushed['rtmp']}/live/key", 3),
                # Unless it lingers, the sender hangs up on what the receiver's latency buffer still holds.
                feeds.push(files["aac"], f"{pushed['srt']}?linger=5", 3),
                feeds.push(files["aac"], f"{pushed['udp']}?pkt_size=1316", 3),
                *map(rtp, RTP),
            )
            await wait_for(lambda: all(site.heard_s(name) >= 26 for name in [*pulled, *RTP]))
            with suppress(TimeoutError):  # what then is still missing is for each source's own tests to judge
                async with asyncio.timeout(5):
                    await wait_for(lambda: min(_arrived_s(site, one) for one in [*pulled, *RTP]) >= ALL_BUT_A_BATCH_S)


def _arrived_s(site, stream_id):
    """With the audio that is not yet in a clip."""
    positions_s = [site.heard_s(stream_id)]
    for connection in site.intake.connections:
        if connection.stream_id == stream_id:
            connection.leg().locate(positions_s.append)
    return max(positions_s)


async def _in_real_time(folder, files, nats_url, real):
    """The browser and the microphone are started first, so that no start-up competes with the playing."""
    port, streamer = free_port(), [*COMMAND, "stream", "mic", "--id", "mic", "--nats", nats_url]
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        site = await start(running_site(nats_url, siprec={"listen": port}))
        pulse = await start(peers.pulseaudio(folder / "p"))
        listening = await start(peers.program(*streamer, env=pulse, stderr=None))
        packets = await start(peers.whip_publisher(folder, files["wide"], f"{site.url}/whip/whip?room=7"))
        await wait_for(lambda: site.clips["mic"] and site.intake.connections, 180)
        (folder / "play").touch()

        async def microphone():
            async with peers.program("paplay", "--latency-msec=500", files["wide"], env=pulse) as player:
                assert await player.wait() == 0
            await asyncio.sleep(0.3)
            listening.send_signal(signal.SIGINT)
            await listening.wait()

        agent = write_audio(folder / "agent.wav", real)
        call = peers.sipp(folder, port, "siprec", folder / "caller.ulaw", agent, 28.5)
        went_well, *_ = await asyncio.gather(call, microphone(), site.ended("whip"))
        assert went_well
        files["chromium"] = _as_ogg(await asyncio.wait_for(packets, 60), folder / "chromium.ogg")


def _as_ogg(packets, path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libopus", 48_000, layout="mono")
        for number, data in enumerate(packets):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts, packet.dts, packet.duration = number, number, 1
            container.mux(packet)
    return path


async def _run(folder, spoofed_file, spoofed, real):
    files = await _encode(folder, spoofed_file)
    with local_nats() as url:
        async with running_site(url) as witness:
            await _stand_ins(folder, files, url, spoofed, real)
            await _ffmpeg_and_icecast(folder, files, url)
            await _in_real_time(folder, files, url, real)
            for stream_id in IDS.values():
                await witness.ended(stream_id)
    return SimpleNamespace(files=files, site=witness)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, spoofed_file, spoofed, real):
    return asyncio.run(_run(tmp_path_factory.mktemp("s"), spoofed_file, spoofed, real))


def _sent(outcome, source):
    """The recording through the source's codec, starting when it did in the stream.

    A file's header trims the codec's start-up samples, which a stream keeps, and two senders connect before they play.
    """
    audio = read_mono(outcome.files[CODECS[source]])
    delay = delay_of(audio_of(outcome.site.leg(IDS[source])), audio)
    assert source in ("whip", "mic") or abs(delay) <= 800
    return np.pad(audio, (max(0, delay), 0))[max(0, -delay) :]


@pytest.mark.parametrize("source", CODECS)
def test_the_recording_arrives_whole_and_in_place(outcome, source):
    clips, sent = outcome.site.leg(IDS[source]), _sent(outcome, source)
    # A feed has no end but a stop, which may also come before an RTP sender has been silent for long enough.
    is_feed, stopped = "server" in clips[0].leg.metadata, "Earwitness was stopped"
    assert outcome.site.heard_s(IDS[source]) >= 26
    assert clips[-1].note in ([stopped] if is_feed else ["", stopped] if source in RTP else [""])
    heard, found = audio_of(clips), []
    for start in range(len(sent) - 26 * 16_000, len(sent) - 48_000, 16_000):
        part, around = sent[start : start + 16_000], heard[start - 8000 : start + 24_000]
        found.append(likeness(around[max(0, delay_of(around, part)) :], part) > 0.95)
    # On a busy machine, a sender that plays in real time may stutter.
    assert np.mean(found) >= (0.6 if source in ("whip", "mic", "siprec") else 1)


@pytest.mark.slow
@pytest.mark.parametrize("source", CODECS)
async def test_the_workers_find_the_incident_that_scan_finds(outcome, source, monitor, nats_url, record_property):
    found = monitor.scan(_sent(outcome, source), 16_000).findings
    fakes = [one for one in found if one.verdict == "fake"]
    expected = min(one.start_s for one in fakes), max(one.end_s for one in fakes)
    async with running_site(nats_url) as site, site.judged_by(monitor.stages):
        for clip in outcome.site.leg(IDS[source]):
            await store_clip(site.client.jetstream(), clip)
        assert (await site.summary(IDS[source])).verdict == "fake"
    [span] = [(one.start_s, one.end_s) for one in site.incidents.values() if one.state == "confirmed"]
    record_property("spans", [span, expected])
    assert span == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("twilio", {"source": "twilio", "leg": "caller", "call_id": "twilio", "caller": "+441632960001"}),
        ("audiohook", {"leg": "caller", "caller": "+441632960001", "callee": "+441632960002"}),
        ("siprec", {"leg": "caller", "caller": "sip:ada@example.com", "participant_name": "Ada"}),
        ("audiosocket", {"call_id": IDS["audiosocket"]}),
        ("whip", {"room": "7"}),
        ("nats", {"queue": "billing"}),
        ("hls", {"channel": "One"}),
        ("folder", {"file": "folder.MP3"}),
    ],
)
def test_the_stream_carries_its_metadata(outcome, source, expected):
    assert outcome.site.leg(IDS[source])[0].leg.metadata.items() >= expected.items()


@pytest.mark.parametrize("source", ["twilio", "audiohook", "siprec"])
def test_the_agent_is_a_leg_of_its_own(outcome, source, real):
    agent = outcome.site.leg(source, 1)
    assert agent[0].leg.metadata["leg"] == "agent"
    heard = audio_of(agent)
    assert likeness(heard[max(0, delay_of(heard, real)) :], real) > 0.8
