"""One recording through every source at once, over real sockets."""

import asyncio
import signal
from collections import defaultdict
from contextlib import AsyncExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from earwitness.benchmark import call_senders as calls
from earwitness.benchmark import feed_senders as feeds
from earwitness.benchmark.deployment import free_port
from earwitness.local_nats import local_nats
from earwitness.session import Session
from earwitness_core.queues import store_clip
from streamer.decode import read_mono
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
CALLS = {"twilio": "pcmu", "audiohook": "pcmu", "audiosocket": "slin", "nats": "slin", "siprec": "pcmu", "whip": "opus"}
RTP = {f"rtp-{codec}": codec for codec in ("pcmu", "pcma", "g722", "opus")}
FEEDS = {"icecast": "mp3", "hls": "aac", "rtmp": "aac", "udp": "aac", "srt": "aac", "rtsp": "pcma"}
CODECS = CALLS | RTP | FEEDS | {"folder": "mp3", "mic": "wide"}
IDS = {name: name for name in CODECS} | {"audiosocket": new_id()}


async def _encode(folder, spoofed_file):
    outputs = [part for name, options in ENCODINGS.items() for part in (*options.split(), folder / name)]
    await feeds.ffmpeg("-i", spoofed_file, *outputs, "-ar", 8000, "-f", "mulaw", folder / "caller.ulaw")
    return {name.partition(".")[0]: folder / name for name in ENCODINGS}


async def _send_everything(folder, files, spoofed, real, nats_url, stack):
    port = defaultdict(free_port)
    frames = {codec: calls.encode(spoofed, codec) for codec in ("pcmu", "pcma", "slin")}
    agent = calls.encode(np.resize(real, len(spoofed)), "pcmu")
    (folder / "incoming").mkdir()
    web = await stack.enter_async_context(feeds.web_server(folder, 0))
    await stack.enter_async_context(peers.icecast(folder, port["icecast"], burst_bytes=1_000_000))
    pulse = await stack.enter_async_context(peers.pulseaudio(folder / "p"))
    urls = {name: f"{name}://127.0.0.1:{port[name]}" for name in ("rtmp", "udp", "srt", "rtsp")}
    pulled = urls | {"rtmp": f"{urls['rtmp']}/live/key?listen=1", "srt": f"{urls['srt']}?mode=listener"}
    pulled |= {"icecast": f"http://127.0.0.1:{port['icecast']}/radio", "hls": f"{web}/live.m3u8"}
    site = await stack.enter_async_context(
        running_site(
            nats_url,
            audiosocket={"listen": port["audiosocket"]},
            siprec={"listen": port["siprec"]},
            rtp=[{"listen": port[name], "id": name} for name in RTP],
            feeds=[{"id": name, "url": url, "metadata": {"channel": "One"}} for name, url in pulled.items()],
            folders=[{"path": folder / "incoming", "settle_s": 0.5}],
            nats_audio=True,
        )
    )

    async def hls():
        # The feed would open a finished playlist again, so this one never says that it has ended.
        options = ["-c", "copy", "-hls_list_size", 0, "-hls_time", 15, "-hls_flags", "omit_endlist"]
        await feeds.ffmpeg("-readrate", 4, "-i", files["aac"], *options, folder / "live.m3u8")
        await wait_for(lambda: site.heard_s("hls") >= 27)

    async def whip():
        page = peers.WHIP_PAGE.replace("AUDIO", "wide.wav").replace("ENDPOINT", f"{site.url}/whip/whip?room=7")
        (folder / "whip.html").write_text(page)
        async with peers.chromium(f"{web}/whip.html", folder / "profile"):
            await wait_for(lambda: site.clips["whip"], 180)
            await site.ended("whip")

    async def microphone():
        command = [*COMMAND, "stream", "mic", "--id", "mic", "--nats", nats_url]
        async with peers.program(*command, env=pulse, stderr=None) as streamer:
            await wait_for(lambda: site.clips["mic"], 180)
            async with peers.program("paplay", "--latency-msec=500", files["wide"], env=pulse) as player:
                assert await player.wait() == 0
            await asyncio.sleep(0.3)
            streamer.send_signal(signal.SIGINT)
            await streamer.wait()

    async def siprec():
        assert await peers.sipp(folder, port["siprec"], "siprec", folder / "caller.ulaw", folder / "agent.wav", 28.5)

    def rtp(name):
        kind, size = calls.RTP_TYPES[RTP[name]][0], 1200 if "opus" in name else 172
        target = f"rtp://127.0.0.1:{port[name]}?pkt_size={size}&rtcpport={port[name]}"
        return feeds.ffmpeg(
            "-readrate", 2, "-i", files[RTP[name]], "-c", "copy", "-payload_type", kind, "-f", "rtp", target
        )

    write_audio(folder / "agent.wav", real)
    (folder / "incoming" / "folder.MP3").write_bytes(files["mp3"].read_bytes())
    tracks, extra = {"inbound": frames["pcmu"], "outbound": agent}, {"caller": "+441632960001"}
    async with asyncio.TaskGroup() as group:
        for sending in (
            calls.send_twilio(f"{site.url}/twilio", "twilio", tracks, 4, extra),
            calls.send_audiohook(
                f"{site.url}/audiohook", "audiohook", {"external": frames["pcmu"], "internal": agent}, 4
            ),
            calls.send_audiosocket(port["audiosocket"], IDS["audiosocket"], frames["slin"], 4),
            calls.send_nats(site.client, "nats", frames["slin"], 4),
            *map(rtp, RTP),
            feeds.push(
                files["mp3"],
                f"icecast://source:secret@127.0.0.1:{port['icecast']}/radio",
                1,
                "-content_type",
                "audio/mpeg",
            ),
            feeds.push(files["aac"], f"{urls['rtmp']}/live/key", 2),
            feeds.push(files["aac"], f"{urls['srt']}", 2),
            feeds.push(files["aac"], f"{urls['udp']}?pkt_size=1316", 2),
            feeds.play_rtsp(port["rtsp"], frames["pcma"], 2),
            hls(),
            whip(),
            microphone(),
            siprec(),
        ):
            group.create_task(sending)
    return site


async def _run(folder, spoofed_file, spoofed, real):
    files = await _encode(folder, spoofed_file)
    with local_nats() as url:
        async with AsyncExitStack() as stack:
            site = await _send_everything(folder, files, spoofed, real, url, stack)
            for name in FEEDS:
                await wait_for(lambda name=name: site.heard_s(name) >= 27)
            await site.running.aclose()
            for stream_id in IDS.values():
                await site.ended(stream_id)
    return SimpleNamespace(files=files, site=site)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, spoofed_file, spoofed, real):
    return asyncio.run(_run(tmp_path_factory.mktemp("s"), spoofed_file, spoofed, real))


@pytest.fixture(scope="module")
def judged(monitor):
    """The confirmed spans in a leg's clips, by the stages that the workers run. Many sources give the same audio."""
    known = {}

    def spans(clips):
        if (audio := b"".join(clip.pcm for clip in clips)) not in known:
            session = Session(monitor.stages)
            latest = {one.incident_id: one for pair in session.screen(clips) for one in session.track(*pair)}
            known[audio] = [(one.start_s, one.end_s) for one in latest.values() if one.state == "confirmed"]
        return known[audio]

    return spans


@pytest.fixture(scope="module")
def scanned(outcome, monitor):
    """The span that `scan` finds in a codec's file, when it begins `delay` samples late."""
    spans = {}

    def span(codec, delay):
        if (codec, delay) not in spans:
            audio = read_mono(outcome.files[codec])
            result = monitor.scan(np.pad(audio, (max(0, delay), 0))[max(0, -delay) :], 16_000)
            fakes = [one for one in result.findings if one.verdict == "fake"]
            assert result.verdict == "fake"
            spans[codec, delay] = min(one.start_s for one in fakes), max(one.end_s for one in fakes)
        return spans[codec, delay]

    return span


def _delay(outcome, source):
    delay = delay_of(audio_of(outcome.site.leg(IDS[source])), read_mono(outcome.files[CODECS[source]]))
    # A browser and a microphone are already running when the recording starts to play.
    assert source in ("whip", "mic") or abs(delay) < 1600
    return delay if source in ("whip", "mic") else 0


@pytest.mark.parametrize("source", CODECS)
def test_the_source_gives_the_incident_that_scan_gives(outcome, judged, scanned, source, record_property):
    clips = outcome.site.leg(IDS[source])
    [span], expected = judged(clips), scanned(CODECS[source], _delay(outcome, source))
    record_property("spans", [span, expected])
    assert span == pytest.approx(expected, abs=0.5)
    assert outcome.site.heard_s(IDS[source]) >= 27
    assert clips[-1].note == ""


@pytest.mark.slow
@pytest.mark.parametrize("source", CODECS)
async def test_the_workers_give_that_incident_too(outcome, scanned, source, monitor, nats_url):
    async with running_site(nats_url) as site, site.judged_by(monitor.stages):
        for clip in outcome.site.leg(IDS[source]):
            await store_clip(site.client.jetstream(), clip)
        await site.summary(IDS[source])
    [span] = [(one.start_s, one.end_s) for one in site.incidents.values() if one.state == "confirmed"]
    assert span == pytest.approx(scanned(CODECS[source], _delay(outcome, source)), abs=0.5)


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
