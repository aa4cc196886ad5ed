"""Markers, labels and reports, read back by OpenTimelineIO and a browser."""

import asyncio
import csv
import re
import shutil
from datetime import UTC, datetime, timedelta

import opentimelineio as otio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.async_api import expect

from earwitness import station
from earwitness.reports.marker_formats import WRITERS
from earwitness.reports.markers import Label, Marker, timeline_of
from earwitness_core.errors import InputError, UnknownStreamError
from earwitness_core.timecodes import Timebase
from tests.console.support import HOSTILE, an_alert, open_console
from tests.console.test_browser import browse
from tests.sources.rig import needs, running_site
from tests.station.support import (
    an_item,
    id3,
    publish_programmes,
    running_order,
    with_timecode,
    with_timed_id3,
)
from tests.support import cli, json_lines

pytestmark = needs("ffmpeg")

AUDIO = running_order((7, False), (8, True), (7, False))
NTSC = 30_000 / 1001
TITLE = f"{HOSTILE} --> |D:9 \t\u2028& \x1b[31m"


def in_edl(text, rate):
    """Each marker's timecode, and what follows it."""
    clips = otio.adapters.read_from_string(text, "cmx_3600", rate=rate).find_clips()
    notes = re.findall(r"^ \|C:ResolveColor(\w+) \|M:([^|]*) \|D:(\d+)\r?$", text, re.MULTILINE)
    return [(clip.source_range.start_time, *note) for clip, note in zip(clips, notes, strict=True)]


def in_xml(text):
    """The start, and each marker's first frame from there, its frames and its name."""
    timeline = otio.adapters.read_from_string(text, "fcp_xml")
    markers = [(one.marked_range, one.name) for one in timeline.tracks.markers]
    return timeline.global_start_time, [(span.start_time.value, span.duration.value, name) for span, name in markers]


def test_scan_writes_each_editors_markers_and_puts_the_timecode_in_its_other_files(tmp_path):
    path = with_timecode(tmp_path / "late.mxf", AUDIO, "30000/1001", "23:59:55;10")
    titled = with_timed_id3(tmp_path / "radio.ts", AUDIO, {0: id3("News"), 7: id3(TITLE), 15: id3("Weather")})
    out = tmp_path / "out"
    files = "--labels", out, "--vtt", out, "--markers", out, "--csv", out / "a.csv", "--report", out / "a.html"
    shown = cli("scan", path, titled, *files).stdout
    start, end = "00:00:02;09", "00:00:10;09"

    ((at, colour, caption, frames),) = in_edl((out / "late.mxf.edl").read_text(), NTSC)
    assert (at.to_timecode(NTSC, True), colour, frames) == (start, "Red", "240")
    assert caption.startswith("Likely synthetic speech: synthetic score")
    begins, markers = in_xml((out / "late.mxf.xml").read_text())
    assert (begins.to_timecode(NTSC, True), markers) == ("23:59:55;10", [(209, 240, "Likely synthetic speech")])
    assert (out / "late.mxf.avid.txt").read_text().split("\t")[1:4] == [start, "V1", "red"]
    for text in (shown, *((out / name).read_text() for name in ("late.mxf.txt", "late.mxf.vtt"))):
        assert f"timecode {start} to {end}" in text
    rows = list(csv.DictReader((out / "a.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["timecode"], rows[0]["end_timecode"]) == (start, end)
    assert rows[1]["programme"].startswith("'=1+1")

    found = [(at.to_timecode(), colour) for at, colour, *_ in in_edl((out / "radio.ts.edl").read_text(), 25)]
    # MP2 delays its audio by 30 ms.
    assert found == [("00:00:00:00", "Blue"), ("00:00:07:00", "Blue"), ("00:00:07:01", "Red"), ("00:00:15:00", "Blue")]
    report, cues = ((out / name).read_text() for name in ("a.html", "radio.ts.vtt"))
    assert f"{start} \u2013 {end}" in report and "Weather" in report and "<img src=x" not in report + cues
    assert cues.count("-->") == 1 and "\x1b" not in shown
    assert "“Weather”  real, 0% synthetic" in shown


@given(
    st.text(max_size=40),
    st.sampled_from([Timebase(25), Timebase(23.976), Timebase(29.97, True), Timebase(59.94, True)]),
    st.integers(0, 2_000_000),
)
def test_any_title_stays_one_marker_on_its_frame(title, base, frame):
    timeline = timeline_of(title, base, 0, 0, [Marker(frame, 9, Label("blue", title, title))])
    ((at, _, _, frames),) = in_edl(WRITERS["edl"].render(timeline), base.frames_per_s)
    assert (round(at.value), frames) == (frame, "9")
    assert [found[:2] for found in in_xml(WRITERS["xml"].render(timeline))[1]] == [(frame, 9)]
    assert [len(line.split("\t")) for line in WRITERS["txt"].render(timeline).splitlines()] == [6]


async def test_a_watched_files_markers_from_the_console_are_those_of_scan(nats_url, monitor, tmp_path):
    (watched := tmp_path / "in").mkdir()
    path = with_timecode(watched / "late.mov", AUDIO, "30000/1001", "23:59:55;10")
    async with (
        running_site(nats_url, folders=[{"path": watched, "settle_s": 0.1}]) as site,
        site.judged_by(monitor.stages),
        open_console(nats_url, monitor.stages) as console,
    ):
        await site.summary("late")
        (incident,) = await console.until("/api/incidents", lambda found: found and found[0]["end_s"] > 14)
        assert "00:00:02;09 \u2013 00:00:10;09" in await console.get(f"/incidents/{incident['incident_id']}")
        assert '"00:00:02;09","00:00:10;09"' in await console.get("/api/incidents.csv")
        edl, xml = [await console.get("/api/markers", stream_id="late", format=kind) for kind in ("edl", "xml")]
        await console.call("PUT", f"/api/incidents/{incident['incident_id']}/review", json={"decision": "real"})
        assert "|M:" not in await console.get("/api/markers", stream_id="late")
        assert (await console.call("GET", "/api/markers")).status == 400
        assert (await console.call("GET", "/api/markers?stream_id=lote")).status == 404
    cli("scan", path, "--markers", tmp_path / "scan.edl")
    assert in_edl(edl, NTSC) == in_edl((tmp_path / "scan.edl").read_text(), NTSC)
    assert (in_xml(xml)[0].to_timecode(NTSC, True), in_xml(xml)[1][0][:2]) == ("23:59:55;10", (209, 240))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
async def test_an_operator_sees_a_feeds_items_and_takes_its_markers_by_the_local_clock(nats_url):
    at = datetime(2026, 3, 1, 14, 59, 30, tzinfo=UTC)
    later = at + timedelta(seconds=60)
    async with open_console(nats_url) as console, browse() as page:
        await publish_programmes(
            console.js,
            an_item(title=HOSTILE, started_at=at, revision=1, verdict=None),
            an_item(title=HOSTILE, started_at=at, verdict="fake", synthetic_share=0.25),
            an_item(start_s=60, started_at=later, revision=1, verdict=None),
            an_item("other", started_at=at - timedelta(hours=1)),
        )
        await console.raise_alerts(an_alert("radio", started_at=at + timedelta(seconds=40.5), connection_id="c"))
        await page.goto(f"{console.url}/programmes")
        await expect(page.locator("tbody tr")).to_have_count(3)
        await page.get_by_role("link", name="radio").first.click()
        await expect(page.locator("tbody tr")).to_contain_text(["No verdict yet", "25%"])
        await expect(page.locator("tbody b").last).to_have_text(HOSTILE)
        await expect(link := page.get_by_role("link", name="Resolve")).to_have_attribute("href", re.compile("Tokyo"))
        async with page.expect_download() as download:
            await link.click()
        edl = (await (await download.value).path()).read_text()
    assert re.findall(r"C {8}(\S+)", edl) == ["23:59:30:00", "00:00:10:12", "00:00:30:00"]


async def test_python_marks_items_a_subscriber_reads_them_and_an_erasure_removes_them(nats_url, monitor):
    async with (
        running_site(nats_url) as site,
        site.judged_by(monitor.stages),
        open_console(nats_url, monitor.stages) as console,
    ):
        (connection := site.intake.connect("test")).start("studio", {})
        for title, audio in (("News", AUDIO[:112_000]), ("Advert", AUDIO[112_000:240_000])):
            await station.mark_programme("studio", title, nats_url)
            connection.leg().push(audio[:, None], 16_000)
        with pytest.raises(InputError, match="timezone"):
            await station.mark_programme("studio", "Late", nats_url, at=datetime.now())
        connection.close()
        with pytest.raises(UnknownStreamError):
            await station.mark_programme("studio", "Late", nats_url)
        await site.summary("studio")
        told = [item async for item in station.programmes(nats_url, "studio", replay=True, follow=False)]
        assert [(one.title, one.verdict) for one in told if one.revision == 2] == [("News", "real"), ("Advert", "fake")]
        printed = await asyncio.to_thread(cli, "programmes", "--nats", nats_url, "--no-follow", "--json")
        assert json_lines(printed.stdout) == [one.model_dump(mode="json") for one in told]
        assert [one["title"] for one in await console.get("/api/programmes", stream_id="studio")] == ["Advert", "News"]
        assert (await console.call("DELETE", "/api/streams/studio")).ok
        assert await console.get("/api/programmes") == []
