"""From an ONNX file to alerts by that model, in each role, and the figures that `evaluate` gives it."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from earwitness import Monitor
from earwitness.cli.commands.root import app
from earwitness.stages import Stages
from earwitness_core.errors import ModelError, SettingsError
from tests.importing.support import WINDOW, imported, voice, write_labelled
from tests.scripted.audio import scripted
from tests.scripted.model import model_dir, scripted_settings
from tests.support import cli, json_lines, write_audio
from workers.models.manifest import load_manifest


@pytest.fixture(scope="module")
def reports(graph, labelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {role: imported(graph, labelled, folder / role, role=role) for role in ("screen", "confirm", "fuse")}


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("unseen"), 2, 4, duration_s=6)


def settings_of(report, **sections):
    return scripted_settings(screen={"model_dir": report.folder}, **sections)


def evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)])


def test_two_commands_give_a_live_alert(graph, labelled, tmp_path, monkeypatch):
    done = cli("import", graph, "--out", tmp_path / "model", "--labelled", labelled)
    assert done.returncode == 0
    assert "last column means real" in done.stdout
    assert "The bars are provisional" in done.stdout
    monkeypatch.delenv("EARWITNESS_SCREEN_MODEL_DIR")
    call = write_audio(tmp_path / "call.wav", np.concatenate([voice(8), voice(10, toned=True)]))
    with call.open("rb") as audio:
        watched = cli("watch", "-", "--json", "--config", tmp_path / "model/settings.yaml", stdin=audio)
    alert = [line for line in json_lines(watched.stdout) if line.get("state") == "confirmed"][-1]
    assert (alert["start_s"], alert["end_s"]) == (pytest.approx(8, abs=WINDOW / 16_000), 18)
    assert any(model.startswith("tone-screen-") for model in alert["models"])


@pytest.mark.parametrize(
    ("role", "toned", "marked", "is_confirmed"),
    [
        ("screen", True, False, True),
        ("screen", False, True, False),
        ("confirm", True, False, False),
        ("confirm", False, True, False),
        ("confirm", True, True, True),
        ("fuse", True, True, True),
        ("fuse", False, False, False),
    ],
)
def test_who_decides_in_each_role(reports, role, toned, marked, is_confirmed):
    result = Monitor(settings_of(reports[role])).scan(voice(12, toned, marked, seed=99), 16_000)
    assert (result.verdict == "fake", result.models[0]) == (is_confirmed, reports[role].imported.detector)


def test_a_fused_score_follows_both_models(reports):
    experts = Stages(settings_of(reports["fuse"])).experts
    neither, ours, theirs, both = (
        experts.score_recording(voice(4, toned, marked)).llrs[:, 0].mean() for toned in (0, 1) for marked in (0, 1)
    )
    assert neither < min(ours, theirs) <= max(ours, theirs) < both


def test_the_host_still_judges_other_contents_and_finds_exemplars(reports, monitor):
    stages, music = Stages(settings_of(reports["screen"])), scripted("music", 4, fake=True)
    assert stages.experts.score_recording(music).llrs[:, 2] == pytest.approx(
        monitor.stages.experts.score_recording(music).llrs[:, 2]
    )
    assert Monitor(stages).scan(voice(8, toned=True), 16_000).exemplars


def test_a_small_set_cannot_lower_the_bars(reports):
    for report in reports.values():
        assert report.is_provisional
        assert report.real_over_bar.interval[1] > 0.1
        assert load_manifest(report.folder).confirmation_bar("speech", 0.005) == report.bar
        assert report.bar >= load_manifest(model_dir()).confirmation_bar("speech", 0.005)


def test_a_band_that_calibration_never_heard_is_left_uncertain(reports):
    hiss = np.random.default_rng(0).normal(0, 0.002, 8 * 16_000)
    monitor = Monitor(settings_of(reports["screen"]))
    assert [monitor.scan(voice(8, toned) + hiss, 16_000).verdict for toned in (False, True)] == ["uncertain"] * 2
    assert any("no skill on wide-band audio" in note for note in reports["screen"].notes)


def test_other_calibration_gives_another_id(reports, graph, labelled, tmp_path):
    again = imported(graph, labelled, tmp_path / "model", hop_s=2)
    assert again.imported.detector != reports["screen"].imported.detector
    assert load_manifest(again.folder).framing == (32_000, 32_000)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("imported.onnx.data", lambda old: old[::-1], "not the network that was calibrated"),
        ("imported.json", lambda old: old.replace(b'"format_version": 1', b'"format_version": 2'), "format_version"),
    ],
)
def test_a_changed_folder_stops_start_up(reports, tmp_path, name, change, cause):
    folder = shutil.copytree(reports["confirm"].folder, tmp_path / "copy")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(ModelError, match=cause):
        Monitor(scripted_settings(screen={"model_dir": folder}))


def test_a_service_can_read_every_file(reports):
    folder = reports["screen"].folder
    assert (folder / "imported.onnx.data").stat().st_mode == (folder / "detector.json").stat().st_mode


def test_two_models_cannot_both_confirm(reports, graph):
    declared = {"expert": {"model": str(graph), "input_samples": 32_000, "positive": "real"}}
    with pytest.raises(SettingsError, match="already confirms"):
        Monitor(settings_of(reports["confirm"], investigate=declared))


def test_evaluate_compares_models_under_their_own_names(reports, unseen):
    host, folders = load_manifest(model_dir()).id, [model_dir(), *(report.folder for report in reports.values())]
    options = [f"--model={folder}" for folder in folders]
    ours, screen, confirm, fuse = (
        report["domains"]["speech"] for report in json_lines(evaluate(unseen, "--json", *options).stdout)
    )
    assert [(one["scored_by"], one["confirmed_by"]) for one in (ours, screen, confirm, fuse)] == [
        (host, None),
        ("tone", None),
        (host, "tone"),
        (f"tone fused with {host}", None),
    ]
    assert [one["fake"]["confirmed"]["value"] for one in (ours, screen, confirm)] == [0.5, 1, 0.5]
    assert confirm["confirmer_detection"]["eer"]["value"] == 0 < confirm["detection"]["eer"]["value"]
    assert "(tone alone)" in " ".join(evaluate(unseen, options[0], options[2]).stdout.split())


def test_a_declared_expert_is_measured_alone(graph, unseen, tmp_path, monkeypatch):
    """It hears the tone, which these recordings' labels do not follow, while the scripted model gets them right."""
    for label, audio in (("REAL", voice(4)), ("SYNTHETIC", voice(4, toned=True))):
        monkeypatch.setattr(f"earwitness.stages.{label}_SAMPLE", write_audio(tmp_path / f"{label}.wav", audio))
    for label in ("real", "fake"):
        (tmp_path / label).mkdir()
        for toned in (0, 1):
            write_audio(tmp_path / label / f"{toned}.wav", voice(6, toned, label == "fake"))
    declared = {"model": str(graph), "input_samples": 32_000, "positive": "real"}
    (tmp_path / "site.yaml").write_text(json.dumps({"investigate": {"expert": declared}}))
    lines = evaluate(tmp_path, "--config", tmp_path / "site.yaml").stdout.splitlines()
    assert lines[1] == "  tone.onnx alone, on every recording"
    assert lines[2].startswith("    EER 50.0%")


def test_a_study_that_would_leave_the_model_out_is_refused(reports, unseen):
    refusal = evaluate(unseen, "--composites", 2, "--model", reports["confirm"].folder).exception
    assert "tone takes no part" in str(refusal)
