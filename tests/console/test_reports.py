"""The files that `scan` writes."""

import base64
import csv
import hashlib
import io
import re
import shutil

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness import terminal
from earwitness.reports.outputs import Outputs
from earwitness.reports.picture import COLUMNS, draw
from earwitness.reports.recording import Illustrator, RecordingDecoder
from earwitness.reports.spreadsheet import csv_lines
from earwitness_core.audio import as_wav
from earwitness_core.errors import InputError
from earwitness_core.results import Finding, Opinion
from streamer.media.decode import read_mono
from tests.console.support import an_alert
from tests.scripted.audio import END_S, ONSET_S
from tests.support import cli, json_lines, write_audio


@pytest.fixture(scope="module")
def result(monitor, real_voice):
    return monitor.scan(real_voice[:32_000], 16_000)


def test_scan_writes_every_format_with_the_same_findings(spoofed, spoofed_file, real_voice, tmp_path):
    hostile = shutil.copy(spoofed_file, tmp_path / "=<b>&'.wav")
    write_audio(tmp_path / "real.wav", real_voice[:80_000])
    outputs = ("--report", "out/r.html", "--csv", "out/r.csv", "--labels", "out", "--vtt", "out")
    done = cli("scan", hostile.name, "real.wav", "missing.wav", "--json", *outputs, cwd=tmp_path)
    fake, _, _ = json_lines(done.stdout)
    spans = [(finding["start_s"], finding["end_s"]) for finding in fake["findings"]]
    assert (done.returncode, fake["verdict"], spans) == (1, "fake", [(ONSET_S, END_S)])

    labels = (tmp_path / "out" / f"{hostile.name}.txt").read_text().splitlines()
    assert sorted(tuple(map(float, line.split("\t")[:2])) for line in labels) == spans
    with av.open(str(tmp_path / "out" / f"{hostile.name}.vtt")) as cues:
        assert sorted((cue.pts / 1000, (cue.pts + cue.duration) / 1000) for cue in cues.demux() if cue.size) == spans
    with (tmp_path / "out/r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert sorted((float(row["start_s"]), float(row["end_s"])) for row in rows if row["source"][:2] == "'=") == spans
    assert (rows[-1]["source"], rows[-1]["file_verdict"]) == ("missing.wav", "error")

    report = (tmp_path / "out/r.html").read_text()
    assert "=&lt;b&gt;&amp;&#39;.wav" in report and "missing.wav" in report and 'class="mark fake"' in report
    assert all(text in report for text in (hashlib.sha256(hostile.read_bytes()).hexdigest(), *fake["models"]))
    assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:src|href)="(.*?)"', report))
    embedded = base64.b64decode(re.search(r"data:audio/wav;base64,(.*?)\"", report)[1])
    np.testing.assert_allclose(read_mono(io.BytesIO(embedded)), spoofed, atol=1e-4)


def test_an_output_never_replaces_a_recording_and_is_checked_before_the_scan(tmp_path):
    (recording := tmp_path / "call").touch()
    for outputs, cause in [
        (Outputs(report=tmp_path / "forgot-the-name.WAV"), "names a recording"),
        (Outputs(csv=recording), "names a recording"),
        (Outputs(report=tmp_path / "same", csv=tmp_path / "same"), "another output"),
        (Outputs(labels=tmp_path / "one.txt"), "name a folder"),
        (Outputs(report=tmp_path), "cannot be written"),
    ]:
        with pytest.raises(InputError, match=cause):
            outputs.check([str(recording), "other.wav"])


def test_recordings_with_one_name_get_a_label_file_each(result, tmp_path):
    sources = ["a/call.wav", "b/CALL.wav", "call.wav-2", "c/call.wav", "é" * 127]
    Outputs(labels=tmp_path).write([result.model_copy(update={"source": source}) for source in sources], [])
    assert len({path.name.casefold() for path in tmp_path.iterdir()}) == len(sources)


def test_a_long_recording_shows_an_overview_and_embeds_only_its_findings(monitor, result):
    wav = as_wav(np.linspace(-0.9, 0.9, 600 * 16_000, dtype=np.float32))
    recording = RecordingDecoder(wav, io.BytesIO())
    assert sum(map(len, recording)) == 600 * 16_000
    finding = Finding(start_s=400, end_s=410, channel=0, content="speech", verdict="fake", score=0.99)
    long = result.model_copy(update={"duration_s": 600, "findings": [finding], "trace": []})
    overview, excerpt = Illustrator(monitor.stages).illustrate(long, recording, wav).excerpts
    assert (overview.end_s, overview.tracks[0].wav, excerpt.start_s, excerpt.end_s) == (600, b"", 398, 412)
    assert read_mono(io.BytesIO(excerpt.tracks[0].wav))[0] == pytest.approx(-0.9 + 1.8 * 398 / 600, abs=1e-3)


def test_the_picture_shows_a_tone_at_its_time_and_pitch():
    time = np.arange(64_000) / 16_000
    picture = draw([(0.5 * np.sin(2 * np.pi * 6000 * time) * (time > 2)).astype(np.float32)])
    with av.open(io.BytesIO(picture.spectrogram)) as image:
        brightness = next(image.decode(video=0)).to_ndarray(format="gray")
    assert brightness[:, 750].argmax() / len(brightness) == pytest.approx(0.25, abs=0.02)
    assert brightness[:, : COLUMNS // 2 - 20].max() < 40
    assert " 250,-1 " in picture.waveform and " 750,-96 " in picture.waveform


@given(st.text("=+-@ \t\r\n,;\"'a1\uff1d"))
def test_no_cell_is_a_formula_and_none_is_lost(text):
    [[cell, number]] = csv.reader(io.StringIO(csv_lines([[text, -1.5]]), newline=""))
    assert cell in (text, f"'{text}") and number == "-1.5"
    assert not cell.lstrip().startswith(tuple("=+-@\uff1d"))


def test_the_terminal_shows_a_models_words_as_plain_text():
    opinion = Opinion(model="m", label="fake", for_real="", for_fake="", reconciliation="[red]Flat.", log_odds=0.5)
    text = terminal.format_alert(an_alert(trajectory="<plan>\n\x1b[2Jseparate", opinion=opinion)).plain
    assert "    <plan>\n    \ufffd[2Jseparate\n  Opinion of m, not a measurement: fake. [red]Flat." in text
