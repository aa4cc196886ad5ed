"""Recordings with several audio tracks."""

import asyncio
import csv

import numpy as np
import pytest

import earwitness
from earwitness.benchmark.feed_senders import web_server
from earwitness.stages import Stages
from earwitness_core.errors import InputError
from streamer.clipping.clips import read_clips
from streamer.clipping.windowing import new_connection
from streamer.media.decode import Decoder
from tests.console.support import open_console
from tests.media.support import ffmpeg
from tests.scripted.audio import scripted
from tests.scripted.model import scripted_settings
from tests.sources.rig import assert_tiled, audio_of, needs, new_id, running_site, wait_for
from tests.support import cli, json_lines, write_audio

pytestmark = needs("ffmpeg")


def with_tracks(path, *tracks, options=()):
    files = [write_audio(path.with_name(f"{number}.wav"), audio) for number, audio in enumerate(tracks)]
    maps = [word for number in range(len(files)) for word in ("-map", number)]
    ffmpeg(*(word for file in files for word in ("-i", file)), *maps, "-c:a", "pcm_s16le", *options, path)
    for file in files:
        file.unlink()
    return path


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A real stereo programme, and a shorter synthetic voice-over in Welsh."""
    programme = np.column_stack([scripted("speech", 12)] * 2)
    path, language = tmp_path_factory.mktemp("tracks") / "two.mov", ["-metadata:s:1", "language=wel"]
    return with_tracks(path, programme, scripted("speech", 8, fake=True), options=language)


def places(findings):
    return {(finding["track"], finding["channel"], finding["verdict"]) for finding in findings}


def test_scan_judges_every_track_and_names_the_fake_one(two, tmp_path):
    done = cli("scan", two, "--report", tmp_path / "report.html", "--csv", tmp_path / "findings.csv")
    assert done.returncode == 1
    assert "track 1, channel 2  speech  fake" in done.stdout
    assert "Speech on track 1 from" in done.stdout
    assert "Speech on track 1 from" in (tmp_path / "report.html").read_text()
    rows = csv.DictReader((tmp_path / "findings.csv").read_text("utf-8-sig").splitlines())
    assert {(row["track"], row["verdict"]) for row in rows} == {("0", "real"), ("1", "fake")}
    [narrowed] = json_lines(cli("scan", two, "--track", 0, "--json").stdout)
    assert places(narrowed["findings"]) == {(0, 0, "real")}


def test_the_api_takes_a_track_by_number_or_language(monitor, two):
    assert places(monitor.scan(two).model_dump()["findings"]) == {(0, 0, "real"), (1, 2, "fake")}
    for track in (1, "wel"):
        assert places(earwitness.scan(two, track=track, config=monitor.settings).model_dump()["findings"]) == {
            (1, 0, "fake")
        }
    with pytest.raises(InputError, match="no audio track 2"):
        monitor.scan(two, track=2)


def test_a_master_with_sixteen_mono_tracks_is_heard_to_the_last(monitor, tmp_path):
    tracks = [scripted("speech", 6), *[np.zeros(96_000)] * 14, scripted("speech", 6, fake=True)]
    result = monitor.scan(with_tracks(tmp_path / "master.mov", *tracks))
    assert places(result.model_dump()["findings"]) == {(0, 0, "real"), (15, 15, "fake")}
    assert "track 15" in result.explanation


def test_one_tracks_echo_in_another_raises_no_incident_there(monitor, tmp_path):
    prompt = scripted("speech", 8, fake=True)
    path = with_tracks(tmp_path / "call.mov", 0.1 * np.pad(prompt, (1920, 0))[: len(prompt)], prompt)
    assert places(monitor.scan(path).model_dump()["findings"]) == {(1, 1, "fake")}


def test_a_track_that_cannot_be_decoded_keeps_the_rest_from_being_real(monitor, tmp_path):
    path = with_tracks(tmp_path / "a.mka", scripted("speech", 4), scripted("speech", 4))
    before, _, after = path.read_bytes().rpartition(b"A_PCM/INT/LIT")
    path.write_bytes(before + b"A_NOT/YET/SET" + after)
    result = monitor.scan(path)
    assert (result.verdict, result.problems) == ("uncertain", ["track 1 cannot be decoded: its codec is not supported"])


def test_a_track_that_starts_late_and_ends_early_keeps_its_place_and_never_stalls(tmp_path):
    whole, brief = (write_audio(tmp_path / f"{s}.wav", scripted("speech", s)) for s in (50, 3))
    ffmpeg("-i", whole, "-itsoffset", 20, "-i", brief, "-map", 0, "-map", 1, "-c", "copy", tmp_path / "a.mka")
    clips = list(read_clips(Decoder(tmp_path / "a.mka"), new_connection("a"), "auto"))
    assert_tiled(late := [clip for clip in clips if clip.leg.track == 1])
    assert [clip.start_sample // 16_000 for clip in late if any(clip.pcm)] == [20, 21, 22]
    reached = np.array([clip.end_sample for clip in clips])
    assert (np.maximum.accumulate(reached) - reached).max() <= 13 * 16_000


def test_keys_pressed_on_one_track_are_blanked_on_the_others(tmp_path):
    time_s, hum = np.arange(3200) / 16_000, scripted("sound", 8) / 20
    key = np.pad(0.2 * (np.sin(2 * np.pi * 770 * time_s) + np.sin(2 * np.pi * 1336 * time_s)), (64_000, 60_800))
    path = with_tracks(tmp_path / "call.mov", hum, key)
    clips = read_clips(Decoder(path), new_connection("a"), "auto", blank_keypad_tones=True)
    other = audio_of([clip for clip in clips if clip.leg.track == 0 and clip.samples])
    assert (other[:32_000].any(), other[62_000:72_000].any(), other[112_000:].any()) == (True, False, True)


@pytest.mark.slow
def test_watch_and_evaluate_hear_every_track(two):
    with two.with_suffix(".mka").open("wb+") as piped:
        ffmpeg("-i", two, "-map", 0, "-c", "copy", piped.name)
        *alerts, summary = json_lines(cli("watch", "-", "--json", stdin=piped).stdout)
    assert (alerts[-1]["findings"][0]["track"], summary["verdict"]) == (1, "fake")
    (listed := two.with_name("list.csv")).write_text(f"path,label\n{two.name},fake\n")
    for options, confirmed in (([], 1), (["--track", 0], 0)):
        [report] = json_lines(cli("evaluate", listed, "--json", *options).stdout)
        assert report["domains"]["speech"]["fake"]["confirmed"]["value"] == confirmed


async def test_an_upload_has_every_track_heard_and_its_name_gives_a_headerless_codec(nats_url, two):
    async with open_console(nats_url, Stages(scripted_settings())) as console:

        async def scan(data, **query):
            return await (await console.call("POST", "/api/scan", data=data, params=query)).json()

        assert places((await scan(two.read_bytes()))["findings"]) == {(0, 0, "real"), (1, 2, "fake")}
        assert (await scan(two.read_bytes(), track="0"))["verdict"] == "real"
        call = await scan((scripted("speech", 6, fake=True) * 32768).astype("<i2").tobytes(), name="a.sln16")
    assert (call["verdict"], call["duration_s"]) == ("fake", 6)


async def test_the_workers_get_every_track_from_stream_and_from_a_watched_folder(nats_url, monitor, two, tmp_path):
    sent, dropped = new_id(), new_id()
    watched = [{"path": tmp_path, "settle_s": 0.1}]
    async with running_site(nats_url, folders=watched) as site, site.judged_by(monitor.stages):
        (tmp_path / f"{dropped}.mov").write_bytes(two.read_bytes())
        await asyncio.to_thread(cli, "stream", two, "--id", sent, "--fast", "--nats", nats_url)
        for name in (sent, dropped):
            assert [(await site.summary(name, channel)).verdict for channel in (0, 2)] == ["real", "fake"]
        await wait_for(lambda: len(site.incidents) == 2)
    assert all(alert.findings[0].track == 1 and "track 1" in alert.explanation for alert in site.incidents.values())


async def test_a_feed_names_the_track_that_it_follows(nats_url, two):
    name = new_id()
    async with (
        web_server(two.parent, 0) as web,
        running_site(nats_url, feeds=[{"id": name, "url": f"{web}/{two.name}", "track": "wel"}]) as site,
    ):
        await wait_for(lambda: site.heard_s(name))
    assert {clip.leg.track for clip in site.clips[name]} == {1}
