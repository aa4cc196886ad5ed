"""Boundaries from ICY, ID3 and Ogg comments, and from calls."""

import asyncio
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import aiohttp
import numpy as np
import pytest
from pytest import approx

from earwitness import Monitor
from earwitness.benchmark.feed_senders import web_server
from earwitness.station import mark_programme
from earwitness_core.errors import InputError
from earwitness_core.messages import Clip
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import connect
from streamer.media.emsg import EventBoxes
from streamer.media.notices import ByteMark
from tests.media.support import ffmpeg, serving, serving_folder
from tests.scripted.model import scripted_settings
from tests.sources.rig import needs, new_id, running_site
from tests.station.support import collecting_programmes, emsg, icy_server, id3, running_order, with_timed_id3
from tests.support import COMMAND, write_audio
from tests.voices.support import FRAUDSTER, GREETING, call, enrol, person

pytestmark = needs("ffmpeg")

AUDIO = running_order((8, False), (16, True), (8, False))
TITLES = ["Ana - Caf\u00e9", "It's AI'; really", "Promo", "News"]
VERDICTS = ["real", "fake", "fake", "real"]


def assert_running_order(items, slack_s=0.1, count=4):
    assert [(one.title, one.verdict) for one in items] == list(zip(TITLES, VERDICTS, strict=True))[:count]
    assert [one.start_s for one in items] == approx([0, 8, 16, 24][:count], abs=slack_s)
    assert [one.synthetic_share for one in items] == approx([0, 1, 1, 0][:count], abs=0.02)


@pytest.fixture(scope="module")
def mp3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("icy")
    ffmpeg(
        "-i",
        write_audio(folder / "a.wav", AUDIO),
        "-b:a",
        "64k",
        "-write_xing",
        0,
        "-id3v2_version",
        0,
        folder / "a.mp3",
    )
    return (folder / "a.mp3").read_bytes()


ICY_TITLES = {
    0.25: TITLES[0].encode("cp1252"),
    8: TITLES[1].encode(),
    12: TITLES[1].encode(),
    16: b"&#80;romo",
    24: b"News",
}


@pytest.mark.parametrize("protocol", [b"HTTP/1.0", b"ICY"])
def test_icy_titles_divide_a_stream(monitor, mp3, protocol):
    with icy_server(mp3, ICY_TITLES, protocol=protocol) as url:
        result = monitor.scan(url)
    assert_running_order(result.programmes)
    assert [one.programme for one in result.findings] == TITLES[1:3]


def test_a_server_that_takes_one_listener_is_still_heard(monitor, mp3):
    with icy_server(mp3, ICY_TITLES, most_listeners=1) as url:
        result = monitor.scan(url)
    assert (result.verdict, round(result.duration_s), result.programmes) == ("fake", 32, [])


def answering(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                self.wfile.write(answer)

    return serving(Handler)


@pytest.mark.parametrize("name", ["a.mp3", "a.aac"])
def test_shoutcast_1_without_titles_is_heard_from_the_middle_of_a_frame(monitor, tmp_path, name):
    ffmpeg("-i", write_audio(tmp_path / "a.wav", AUDIO[128_000:256_000]), tmp_path / name)
    head = b"ICY 200 OK\r\nicy-notice1:<BR>This stream requires Winamp<BR>\r\nicy-name:Test\r\n\r\n"
    with answering(head + (tmp_path / name).read_bytes()[501:]) as url:
        result = monitor.scan(url)
    assert (result.verdict, round(result.duration_s), result.programmes) == ("fake", 8, [])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"ICY 400 Server Full\r\n\r\n", "the server returned 400"),
        (b"ICY soon\r\n\r\n", "malformed"),
        (b"ICY 200 OK\r\n\r\n" + b"<p>Off air</p>" * 99, "not audio"),
    ],
)
def test_shoutcast_1_without_audio_gives_the_cause(monitor, answer, cause):
    with answering(answer) as url, pytest.raises(InputError, match=cause):
        monitor.scan(url)


@pytest.mark.parametrize("fault", ["falls silent", "sends a broken chunk"])
def test_an_icy_stream_that_fails_is_judged_as_far_as_it_went(monitor, mp3, monkeypatch, fault):
    monkeypatch.setattr("streamer.media.web_client.OPEN_TIMEOUT_S", 1)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            head = b"HTTP/1.1 200 OK\r\nicy-name:Test\r\nicy-metaint:99999\r\ntransfer-encoding:chunked\r\n\r\n"
            with suppress(ConnectionError):
                self.wfile.write(head + b"ea60\r\n" + mp3[:60_000] + b"\r\n" + b"?\r\n" * ("chunk" in fault))
                self.rfile.read(1)

    with serving(Handler) as url:
        result = monitor.scan(url)
    assert (result.verdict, round(result.duration_s, 0) in (7, 8)) == ("uncertain", True)
    assert "reading stopped" in result.problems[0]


def tags(stamped=False):
    texts = [("Caf\u00e9", "Ana"), *((title, None) for title in TITLES[1:])]
    return {at: id3(*texts[at // 8], at if stamped else None) for at in range(0, 32, 4)}


@pytest.mark.parametrize("way", ["file", "hls"])
def test_timed_id3_divides_a_transport_stream(monitor, tmp_path, way):
    path = with_timed_id3(tmp_path / "a.ts", AUDIO, tags() | {10: id3(stamp_s=10), 11: b"ID3\4\0\0\x7f\x7fTIT2"})
    (tmp_path / "a.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:32\n#EXTINF:32,\na.ts\n#EXT-X-ENDLIST\n")
    with serving_folder(tmp_path) as (url, _):
        assert_running_order(monitor.scan(path if way == "file" else f"{url}/a.m3u8").programmes)


@pytest.mark.parametrize(("stamped", "in_ranges"), [(True, False), (False, False), (True, True)])
async def test_id3_at_the_head_of_segments_divides_packed_audio(monitor, tmp_path, stamped, in_ranges):
    source, playlist = write_audio(tmp_path / "a.wav", AUDIO), "#EXTM3U\n#EXT-X-TARGETDURATION:4\n"
    ffmpeg("-i", source, "-ar", 32_000, "-f", "segment", "-segment_time", 4, tmp_path / "%d.aac")
    for at, tag in tags(stamped).items():
        with (tmp_path / (name := "all.aac" if in_ranges else f"at{at}.aac")).open("ab") as file:
            size = file.write(tag + (tmp_path / f"{at // 4}.aac").read_bytes())
        playlist += "#EXTINF:4,\n" + f"#EXT-X-BYTERANGE:{size}\n" * in_ranges + f"{name}\n"
    (tmp_path / "a.m3u8").write_text(f"{playlist}#EXT-X-ENDLIST\n")
    async with web_server(tmp_path, 0) as url:
        result = await asyncio.to_thread(monitor.scan, f"{url}/a.m3u8")
    assert_running_order(result.programmes, slack_s=0.04)


@pytest.fixture(scope="module")
def fragments(tmp_path_factory):
    """An initialisation section, and segments of 5 s, so that titles change within them."""
    folder = tmp_path_factory.mktemp("cmaf")
    options = "-ar", 32_000, "-hls_time", 5, "-hls_list_size", 0, "-hls_segment_type", "fmp4"
    ffmpeg("-i", write_audio(folder / "a.wav", AUDIO), *options, folder / "a.m3u8")
    return (folder / "init.mp4").read_bytes(), [path.read_bytes() for path in sorted(folder.glob("*.m4s"))]


def events(way, start_s):
    """Those of the segment that begins then."""
    since_s = 0 if way == "repeated" else start_s
    due = {at: tag for at, tag in tags().items() if at % 8 == 0 and since_s <= at < start_s + 5}
    boxes = [emsg(0, at - start_s, tag) if way == "delayed" else emsg(1, at, tag) for at, tag in due.items()]
    if way == "among others":
        boxes += [emsg(1, start_s, id3("Cue"), b"urn:scte:scte35:2013:bin"), emsg(1, 0, id3("Never"), timescale=0)]
        boxes += [emsg(2, start_s, id3("Future")), emsg(1, start_s, b"ID3\4\0\0\x7f\x7fTIT2"), b"\0\0\0\x09emsg\1"]
    return b"".join(boxes)


@pytest.mark.parametrize("way", ["stamped", "delayed", "repeated", "among others", "in ranges"])
async def test_id3_in_event_boxes_divides_fragmented_mp4(monitor, tmp_path, fragments, way):
    init, segments = fragments
    (tmp_path / "init.mp4").write_bytes(init)
    playlist = '#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXT-X-MAP:URI="init.mp4"\n'
    for number, data in enumerate(segments):
        index_at, in_ranges = data.index(b"sidx") - 4, way == "in ranges"
        with (tmp_path / (name := "all.m4s" if in_ranges else f"{number}.m4s")).open("ab") as file:
            size = file.write(data[:index_at] + events(way, 5 * number) + data[index_at:])
        playlist += "#EXTINF:5,\n" + f"#EXT-X-BYTERANGE:{size}\n" * in_ranges + f"{name}\n"
    (tmp_path / "a.m3u8").write_text(f"{playlist}#EXT-X-ENDLIST\n")
    async with web_server(tmp_path, 0) as url:
        result = await asyncio.to_thread(monitor.scan, f"{url}/a.m3u8")
    assert_running_order(result.programmes)
    assert (round(result.duration_s), result.problems) == (32, [])


@pytest.mark.parametrize("block", [1, 7, 1 << 16])
def test_event_boxes_are_found_between_chunks_however_the_bytes_arrive(fragments, block):
    first = emsg(1, 2, id3("One")) + fragments[1][-1]
    endless = b"\0\0\0\0mdat" + emsg(1, 9, id3("Audio"))
    data, boxes = first + emsg(0, 0.5, id3("Two")) + endless, EventBoxes(100)
    found = [mark for at in range(0, len(data), block) for mark in boxes.marks_in(data[at : at + block])]
    assert found == [ByteMark(100, "One", stamp_s=2), ByteMark(100 + len(first), "Two", delay_s=0.5)]


async def test_feeds_tell_subscribers_of_their_items(nats_url, monitor, mp3, tmp_path):
    for number, title in enumerate(TITLES):
        part = write_audio(tmp_path / "part.wav", AUDIO[number * 128_000 :][:128_000])
        ffmpeg("-i", part, "-metadata", f"title={title}", "-serial_offset", number, tmp_path / f"{number}.opus")
    (tmp_path / "chain.ogg").write_bytes(b"".join((tmp_path / f"{n}.opus").read_bytes() for n in range(4)))
    icy, ogg = new_id(), new_id()
    with icy_server(mp3, ICY_TITLES) as icy_url, serving_folder(tmp_path) as (url, _):
        feeds = [{"id": icy, "url": icy_url}, {"id": ogg, "url": f"{url}/chain.ogg"}]
        async with running_site(nats_url, feeds=feeds, max_speed=100) as site:
            judged = await collecting_programmes(site.client)
            async with site.judged_by(monitor.stages):
                for stream_id in (icy, ogg):
                    assert_running_order(await judged(stream_id, 3, before_s=20), count=3)
    assert {one.programme for one in site.incidents.values()} == set(TITLES[1:3])


async def test_calls_over_http_and_nats_mark_boundaries_whichever_process_takes_them(nats_url, monitor):
    async with (
        running_site(nats_url) as site,
        running_site(nats_url) as other,
        aiohttp.ClientSession() as http,
        site.judged_by(monitor.stages),
    ):
        judged, connection = await collecting_programmes(site.client), site.intake.connect("test")

        async def post(at, body, name="studio.1"):
            async with http.post(f"{at.url}/streams/{name}/programme", data=json.dumps(body)) as response:
                return response.status, await response.json()

        async def request(body):
            subject = subjects.control("studio.1", "programme")
            return json.loads((await site.client.request(subject, json.dumps(body).encode(), 30)).data)

        connection.start("studio.1", {})
        answer = {"stream_id": connection.stream_id, "title": TITLES[0], "live": True}
        assert await post(site, {"title": TITLES[0]}) == (200, answer)
        connection.leg().push(AUDIO[:128_000, None], 16_000)
        assert (await post(other, {"title": TITLES[1]}))[0] == 200
        connection.leg().push(AUDIO[128_000:256_000, None], 16_000)
        assert (await request({"title": "Promo"}))["live"]
        started_at = site.clips[connection.stream_id][0].leg.started_at
        assert (await request({"title": "News", "at": started_at.timestamp() + 24}))["live"]
        assert "a day ahead" in (await post(other, {"at": "2999-01-01T00:00Z"}))[1]["error"]
        assert "titel" in (await request({"titel": "News"}))["error"]
        assert (await post(site, {"title": "x" * 257}))[0] == 400
        connection.leg().push(AUDIO[256_000:, None], 16_000)
        connection.close()
        assert_running_order(await judged(connection.stream_id, 4), slack_s=0.001)
        assert await post(site, {"title": TITLES[0]}) == (404, {"error": "no live stream has that id"})
        assert await request({"title": TITLES[0]}) == answer | {"live": False}


@pytest.mark.parametrize("block", [333, 128_000])
def test_a_live_stream_in_python_is_divided_where_it_is_told_on_every_channel(monitor, block):
    live, both = monitor.stream("studio", 16_000), np.stack([AUDIO, np.roll(AUDIO, 50)], axis=1)
    for title, part in zip(TITLES, np.split(both, 4), strict=True):
        live.mark_programme(title)
        for start in range(0, len(part), block):
            live.feed(part[start : start + block])
    with pytest.raises(InputError, match="title"):
        live.mark_programme("x" * 257)
    live.close()
    for channel in (0, 1):
        assert_running_order([one for one in live.result().programmes if one.channel == channel], slack_s=0)


async def test_an_allowed_voice_counts_as_synthetic_in_its_item_but_not_against_it(tmp_path):
    await enrol(tmp_path, "Our announcer", GREETING, "allowed")
    audio = call(person(30), (GREETING, 10), person(10), (FRAUDSTER, 10), person(10))
    path = with_timed_id3(
        tmp_path / "a.ts", audio, {0: id3("Talk"), 30: id3("Link"), 50: id3("Caller"), 60: id3("News")}
    )
    items = Monitor(scripted_settings(bank={"dir": tmp_path / "bank"})).scan(path).programmes
    assert [one.verdict for one in items] == ["real", "real", "fake", "real"]
    assert [one.synthetic_share for one in items] == approx([0, 0.5, 1, 0], abs=0.02)


async def test_a_call_reaches_the_stream_command(nats_url, tmp_path):
    path = write_audio(tmp_path / "a.wav", AUDIO)
    async with connect(nats_url) as client:
        clips = await client.subscribe(subjects.clips())
        sender = await asyncio.create_subprocess_exec(*COMMAND, "stream", path, "--id", "studio", "--nats", nats_url)
        try:
            started_at = Clip.decode((await clips.next_msg(60)).data).leg.started_at
            await mark_programme("studio", "News", nats_url, at=started_at)
            while (cue := Clip.decode((await clips.next_msg(60)).data).cue) is None:
                pass
        finally:
            sender.terminate()
            await sender.wait()
    assert cue.title == "News" and cue.item_sample > 0
