"""Feeds that fail and change, watched folders, and microphones."""

import asyncio
import sys
from contextlib import suppress

import numpy as np
import pytest
from structlog.testing import capture_logs

from earwitness.benchmark import feed_senders as feeds
from earwitness.benchmark.deployment import free_port
from earwitness_core.errors import InputError
from earwitness_core.messages import STALLED_NOTE
from streamer.media import urls
from streamer.media.decode import Decoder, display_name
from streamer.sources import folder as watching
from tests.sources import peers
from tests.sources.rig import audio_of, delay_of, gaps_of, likeness, needs, new_id, running_site, wait_for
from tests.support import cli, json_lines, write_audio


def holds(heard, part):
    """Where the part is, in seconds."""
    delay = delay_of(heard, part)
    assert likeness(heard[delay:], part) > 0.9
    return delay / 16_000


@needs("ffmpeg", "icecast2")
async def test_feeds_that_are_cut_resume_by_themselves_in_another_format_and_report_the_gap(bus, real, tmp_path):
    first, second = (
        write_audio(tmp_path / "1.wav", real[:80_000]),
        write_audio(tmp_path / "2.wav", real[80_000:160_000]),
    )
    for name, (file, rate, channels) in {"1": (first, 22_050, 1), "2": (second, 48_000, 2)}.items():
        form = ["-ar", rate, "-ac", channels, "-b:a", "96k"]
        await feeds.ffmpeg("-i", file, *form, tmp_path / f"{name}.mp3", *form, tmp_path / f"{name}.aac")
    radio, srt, rtmp, udp = (f"127.0.0.1:{free_port()}" for _ in range(4))
    routes = {
        new_id(): (f"http://me:hunter2hunter2@{radio}/a?key=hunter2hunter2", f"icecast://source:secret@{radio}/a"),
        new_id(): (f"srt://{srt}?mode=listener&passphrase=hunter2hunter2", f"srt://{srt}?passphrase=hunter2hunter2"),
        new_id(): (f"rtmp://{rtmp}/live/hunter2hunter2?listen=1", f"rtmp://{rtmp}/live/hunter2hunter2"),
        new_id(): (f"udp://{udp}", f"udp://{udp}?pkt_size=1316"),
    }
    listed = [{"id": name, "url": url} for name, (url, _) in routes.items()]
    with capture_logs() as logs:
        async with (
            peers.icecast(tmp_path, int(radio.partition(":")[2])),
            running_site(bus, feeds=listed, audio={"channels": "mix"}) as site,
        ):

            async def broadcast(name, url):
                kind, options = ("mp3", ["-content_type", "audio/mpeg"]) if "icecast" in url else ("aac", [])
                await feeds.push(tmp_path / f"1.{kind}", url, 1, *options)
                await asyncio.sleep(3)
                # Played twice, so that it outlasts the longest wait between two attempts so far.
                (tmp_path / name).write_bytes((tmp_path / f"2.{kind}").read_bytes() * 2)
                await feeds.push(tmp_path / name, url, 1, *options)

            await asyncio.gather(*(broadcast(name, url) for name, (_, url) in routes.items()))
            await site.running.aclose()
            legs = [await site.ended(name) for name in routes]
    for clips in legs:
        start_s, end_s, _ = next(gap for gap in gaps_of(clips) if gap[0])
        assert end_s - start_s >= 2
        heard = audio_of(clips)
        assert holds(heard, real[32_000:48_000]) < start_s < end_s <= holds(heard, real[112_000:136_000])
    assert STALLED_NOTE in [note for *_, note in gaps_of(legs[0])]
    assert "hunter2" not in repr(logs) + "".join(clips[0].model_dump_json() for clips in legs)


@needs("ffmpeg")
@pytest.mark.parametrize("kind", ["aac", "ts"])
async def test_a_feed_follows_a_change_of_rate_and_layout_and_takes_the_chosen_track(bus, real, tmp_path, kind):
    parts = []
    for number, (rate, channels) in enumerate([(16_000, 1), (48_000, 2), (8000, 1)]):
        piece = write_audio(tmp_path / "piece.wav", real[48_000 * number : 48_000 * (number + 1)])
        later = ["-c", "aac", "-output_ts_offset", 1 + [0, 3.03, 6.16][number]]
        await feeds.ffmpeg("-i", piece, "-ar", rate, "-ac", channels, *later, tmp_path / f"piece.{kind}")
        parts.append((tmp_path / f"piece.{kind}").read_bytes())
    (tmp_path / f"changing.{kind}").write_bytes(b"".join(parts))
    languages = ["-metadata:s:0", "language=eng", "-metadata:s:1", "language=cym"]
    sources = ["-f", "lavfi", "-i", "anullsrc=d=3", "-i", piece, "-map", 0, "-map", 1]
    await feeds.ffmpeg(*sources, "-c", "aac", *languages, tmp_path / "two.ts")
    changing, welsh = new_id(), new_id()
    async with feeds.web_server(tmp_path, 0) as web:
        listed = [
            {"id": changing, "url": f"{web}/changing.{kind}"},
            {"id": welsh, "url": f"{web}/two.ts", "track": "CYM"},
        ]
        async with running_site(bus, feeds=listed) as site:
            await wait_for(lambda: site.heard_s(changing) >= 9 and site.heard_s(welsh) >= 2)
            await asyncio.sleep(1.3)
            assert site.heard_s(changing) < 10  # a recording is not played again
    heard = audio_of(site.leg(changing))[: 9 * 16_000]
    for start_s in (1, 4, 7):
        assert holds(heard, real[start_s * 16_000 : (start_s + 1) * 16_000]) == pytest.approx(start_s, abs=0.4)
    holds(audio_of(site.leg(welsh)), real[100_000:120_000])
    with pytest.raises(InputError, match=r"0 \(eng\), 1 \(cym\)"):
        Decoder(tmp_path / "two.ts", "2")


@needs("ffmpeg")
async def test_a_playlist_whose_encoder_has_died_is_not_played_again(bus, speech, tmp_path, monkeypatch):
    monkeypatch.setattr(urls, "_PLAYLIST_TIMEOUT_S", 1)
    frozen, name = ["-hls_time", 2, "-hls_flags", "omit_endlist", tmp_path / "live.m3u8"], new_id()
    await feeds.ffmpeg("-i", write_audio(tmp_path / "a.wav", speech[:80_000]), "-c", "aac", *frozen)
    with capture_logs() as logs:
        async with (
            feeds.web_server(tmp_path, 0) as web,
            running_site(bus, feeds=[{"id": name, "url": f"{web}/live.m3u8"}]) as site,
        ):
            await wait_for(lambda: sum(line["event"].startswith("feed is down") for line in logs) >= 2)
    assert [line["event"] for line in logs].count("feed connected") == 1
    assert 4 <= site.heard_s(name) < 6


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:hunter2@127.0.0.1/a",
        "rtmps://127.0.0.1/live/hunter2",
        "http://me:hunter2/x@127.0.0.1/a",
        "http://me:12/hunter2@127.0.0.1/a",
        "http://me:hun@hunter2@127.0.0.1/a",
        "srt://127.0.0.1:9?passphrase=hunter2",
        "https://127.0.0.1/a.m3u8;token=hunter2",
        "ftp://me:hunter2@127.0.0.1/a",
    ],
)
def test_a_url_is_named_without_its_secrets(url):
    assert "hunter2" not in display_name(url)


async def test_a_watched_folder_waits_for_a_file_and_sends_it_once(nats_url, speech, tmp_path):
    whole, (slow, broken, late) = write_audio(tmp_path / "a.wav", speech).read_bytes(), [new_id() for _ in range(3)]
    (folder := tmp_path / "in").mkdir()
    watched = [{"path": folder, "settle_s": 0.1}]
    async with running_site(nats_url, folders=watched) as site:
        with (folder / f"{slow}.wav").open("wb", buffering=0) as copy:
            copy.write(whole[:100_000])
            (folder / f"{broken}.mp3").write_text("not audio")
            assert (await site.ended(broken))[-1].note
            await asyncio.sleep(0.2)
            assert not site.clips[slow]
            copy.write(whole[100_000:])
        np.testing.assert_allclose(audio_of(await site.ended(slow)), speech, atol=1e-4)
        await asyncio.sleep(0.2)
    (folder / f"{late}.wav").write_bytes(whole)
    async with running_site(nats_url, folders=watched) as site:
        await site.ended(late)
        await asyncio.sleep(0.2)
        assert set(site.clips) == {late}


@needs("pulseaudio")
async def test_inputs_are_listed_and_a_wrong_name_is_explained(tmp_path_factory):
    async with peers.pulseaudio(tmp_path_factory.mktemp("p") / "p") as environment:
        assert any(device["is_default"] for device in json_lines(cli("devices", "--json", env=environment).stdout))
        done = cli("watch", "mic:no such thing", env=environment)
    assert (done.returncode, "earwitness devices" in done.stderr) == (2, True)


def test_a_missing_portaudio_affects_the_microphone_alone():
    script = "import ctypes.util; ctypes.util.find_library = lambda name: None; import streamer.ingest; "
    done = cli("devices", command=[sys.executable, "-c", script + "from earwitness.cli.app import main; main()"])
    assert (done.returncode, "libportaudio2" in done.stderr) == (2, True)


@pytest.mark.parametrize("step", ["Decoder", "stream_name"])
async def test_a_bug_fails_one_file_of_a_watched_folder(nats_url, speech, tmp_path, monkeypatch, step):
    sound, name = getattr(watching, step), f"z{new_id()}"
    monkeypatch.setattr(watching, step, lambda given: {}["bug"] if "cursed" in str(given) else sound(given))
    for stem in ("cursed", name):
        write_audio(tmp_path / f"{stem}.wav", speech)
    with capture_logs() as logs:
        async with running_site(nats_url, folders=[{"path": tmp_path, "settle_s": 0.1}]) as site:
            assert len(audio_of(await site.ended(name))) == len(speech)
    [failure] = [line for line in logs if "cause" in line]
    assert failure["file"].endswith("cursed.wav") and failure["cause"].startswith("an internal error, KeyError")


async def test_a_watched_folder_stops_though_a_request_loses_the_cancellation(nats_url, speech, tmp_path, monkeypatch):
    asked = asyncio.Event()

    async def wait_for_room(_):
        asked.set()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)

    monkeypatch.setattr(watching, "wait_for_room", wait_for_room)
    write_audio(tmp_path / "a.wav", speech)
    async with running_site(nats_url, folders=[{"path": tmp_path, "settle_s": 0.1}]) as site:
        await asked.wait()
        stopping = asyncio.create_task(site.running.aclose())
        assert (await asyncio.wait([stopping], timeout=30))[0]


async def test_a_feed_outlives_a_bug_and_keeps_its_url_out_of_the_log(bus, speech, tmp_path, monkeypatch):
    def open_source(url, track, is_feed):
        monkeypatch.undo()
        raise ValueError(f"cannot open {url}")

    monkeypatch.setattr("streamer.sources.feeds.open_source", open_source)
    name, file = new_id(), write_audio(tmp_path / "hunter2.wav", speech)
    with capture_logs() as logs:
        async with (
            feeds.web_server(tmp_path, 0) as web,
            running_site(bus, feeds=[{"id": name, "url": f"{web}/{file.name}"}]) as site,
        ):
            await wait_for(lambda: site.heard_s(name) >= 2)
    assert "an internal error, ValueError" in repr(logs) and "hunter2" not in repr(logs)
