"""A few synthetic words inside real speech, on the scripted model."""

import shutil

import numpy as np
import pytest

from earwitness import Monitor
from tests.scripted.audio import scripted
from tests.scripted.model import model_dir, scripted_settings
from tests.support import cli, json_lines, write_audio
from workers.models.files import write_model_file
from workers.models.manifest import MANIFEST_FILE, load_manifest


@pytest.fixture
def folder(tmp_path):
    """With the shortest stretch that the bundled detector has."""
    manifest = load_manifest(copy := shutil.copytree(model_dir(), tmp_path / "model"))
    manifest.tracking.words_s = 3
    write_model_file(manifest, copy / MANIFEST_FILE)
    return copy


@pytest.mark.parametrize(("start_s", "length_s", "budget"), [(40.1, 2.9, 0.05), (40.8, 2.9, 0.05), (40.9, 2.3, 0.2)])
def test_words_deep_in_a_stream_are_confirmed(folder, start_s, length_s, budget):
    """The last fill two clips only. They need a low bar to be suspected, and their own span to be confirmed."""
    settings = scripted_settings(screen={"model_dir": folder}, track={"suspicion_budget": budget})
    pieces = scripted("speech", start_s), scripted("speech", length_s, fake=True), scripted("speech", 10)
    result = Monitor(settings).scan(np.concatenate(pieces), 16_000)
    [found] = [one for one in result.findings if one.verdict == "fake"]
    assert (found.start_s, found.end_s) == pytest.approx((start_s, start_s + length_s), abs=0.1)


def test_evaluate_counts_splices_in_short_files_and_in_streams(folder, tmp_path):
    for label, duration_s in (("real", 5), ("fake", 5), ("brief", 1.5)):
        write_audio(tmp_path / f"{label}.wav", scripted("speech", duration_s, label != "real"))

    def splices(fake):
        (tmp_path / "list.csv").write_text(f"path,label\nreal.wav,real\n{fake}.wav,fake\n")
        return cli("evaluate", tmp_path / "list.csv", "--splices", 2, "--model", folder, "--json")

    [report] = json_lines(splices("fake").stdout)
    for kind in ("short_files", "streams"):
        assert [(one["count"], one["confirmed"]["value"]) for one in report[kind].values()] == [(2, 1), (2, 0)]
    assert report["other_incidents"] == 0 and 120 <= report["streams_s"] <= 140
    assert "too few of the list's recordings hold 2 s of speech" in splices("brief").stderr
