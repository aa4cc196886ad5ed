import re
import sys

import pytest

from earwitness.cli import doctor
from earwitness_core.settings import IngestSettings, InvestigateSettings
from streamer.media import srt
from tests.scripted.model import scripted_settings


@pytest.fixture
def examine(capsys, nats_url, scripted_samples):
    def lines(**sections):
        status = doctor.run(nats_url, scripted_settings(**sections))
        rows = re.findall(r"^(ok|note|FAILED) +(\w+) +(.*)", capsys.readouterr().out, re.MULTILINE)
        return status, {name: f"{mark} {detail}" for mark, name, detail in rows}

    return lines


def test_both_builds_of_onnx_runtime_are_a_clash(examine, tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, lines = examine()
    assert status == 1
    assert re.match("FAILED .*onnxruntime-gpu 1.0.* are both installed.*make gpu", lines["libraries"])
    assert lines["models"] == "FAILED for the same cause as libraries"
    assert lines["nats"].startswith("ok")


def test_a_missing_part_fails_only_where_the_settings_need_it(examine, monkeypatch):
    monkeypatch.setattr(doctor.shutil, "which", lambda *_: None)
    monkeypatch.setattr(srt, "PYAV_HAS_SRT", False)
    monkeypatch.setitem(sys.modules, "demucs", None)
    monkeypatch.setitem(sys.modules, "workers.models.demucs_separator", None)
    status, lines = examine()
    assert status == 0
    assert lines["ffmpeg"].startswith("note") and "demucs not installed" in lines["extras"]
    assert lines["models"].startswith("ok") and lines["tools"].startswith("ok")

    feeds = [{"id": "radio", "url": "srt://127.0.0.1:9000"}]
    status, lines = examine(ingest=IngestSettings(feeds=feeds), investigate=InvestigateSettings(separator="demucs"))
    assert status == 1
    assert lines["ffmpeg"].startswith("FAILED") and "pip install '.[demucs]'" in lines["extras"]
