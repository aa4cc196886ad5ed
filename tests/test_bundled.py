"""The bundled weights from end to end. Each test asks only what any acceptable model must give."""

import os
import re
import runpy
from pathlib import Path

import pytest

from earwitness.benchmark.call_senders import encode, send_twilio
from earwitness.evaluation.metrics import si_sdr_db
from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE
from earwitness_core.settings import Settings
from tests.sources.rig import running_site
from tests.support import COMMAND, cli, json_lines, over_chords
from workers.bank.folder import bundled_folder
from workers.investigate.planner import needs_separation
from workers.models.files import BUNDLED_MODEL_DIR

pytestmark = pytest.mark.bundled

CHECK_GPU = Path(__file__).parents[1] / "scripts" / "check-gpu.py"


def test_scan_tells_the_two_samples_apart(bundled_monitor):
    done = cli("scan", REAL_SAMPLE, SYNTHETIC_SAMPLE, "--json")
    real, fake = json_lines(done.stdout)
    assert (done.returncode, fake["verdict"]) == (1, "fake")
    assert real["verdict"] != "fake"
    assert real["content"] == fake["content"] == "speech"
    assert bundled_monitor.stages.manifest.id in fake["models"]
    assert sorted(exemplar["label"] for exemplar in fake["exemplars"]) == ["fake"] * 5 + ["real"] * 5


def test_the_real_sample_leans_real(bundled_monitor):
    assert bundled_monitor.scan(REAL_SAMPLE).score < 0.5


def test_the_real_sample_is_called_real(bundled_monitor):
    assert bundled_monitor.scan(REAL_SAMPLE).verdict == "real"


@pytest.mark.parametrize("gain", [0.1, 30_000])
def test_level_does_not_change_the_verdict(bundled_monitor, synthetic, gain):
    assert bundled_monitor.scan(synthetic * gain, 16_000).verdict == "fake"


@pytest.fixture(scope="module")
def demo_output(bundled_monitor):
    return cli("demo", "--fast").stdout


def test_the_demo_confirms_the_spoofed_call_alone(demo_output):
    assert re.search(r"The console is at http://127.0.0.1:\d+\n", demo_output)
    assert re.findall(r"^([\w-]+): confirmed from", demo_output, re.MULTILINE) == ["spoofed-call"]


def test_the_demo_raises_no_alert_on_the_real_call(demo_output):
    assert "real-call: no alert" in demo_output


def test_the_demos_incident_starts_with_the_synthetic_voice(bundled_monitor, demo_output):
    onset_s = float(re.search(r"a synthetic voice from (\d+) s on", demo_output)[1])
    start_s = float(re.search(r"spoofed-call: confirmed from ([\d.]+) s to [\d.]+ s\n", demo_output)[1])
    assert start_s == pytest.approx(onset_s, abs=bundled_monitor.stages.manifest.window_s)


def test_doctor_passes():
    done = cli("doctor")
    assert done.returncode == 0, done.stdout


async def test_a_telephone_call_through_nats_is_confirmed_on_its_synthetic_leg(
    bundled_monitor, nats_url, real, synthetic
):
    legs = {"inbound": encode(synthetic, "pcmu"), "outbound": encode(real[: len(synthetic)], "pcmu")}
    async with running_site(nats_url, screen={"model_dir": None}) as site, site.judged_by(bundled_monitor.stages):
        await send_twilio(f"{site.url}/twilio", "call", legs, 100)
        ends = [await site.summary("call", channel) for channel in (0, 1)]
    assert [(end.verdict == "fake", end.not_analysed_s) for end in ends] == [(True, 0), (False, 0)]
    assert {alert.channel for alert in site.incidents.values() if alert.state == "confirmed"} == {0}


def test_the_scene_network_hears_music_and_brings_the_voice_out(bundled_monitor, real):
    voice = real[:128_000]
    plain, mixed = map(bundled_monitor.stages.toolkit.open, (voice, over_chords(voice, 3)))
    assert not needs_separation(plain.components())
    assert {part.content for part in mixed.components()} == {"speech", "music"}
    # It at least halves the music's power.
    assert si_sdr_db(voice, mixed.separate().voice) > si_sdr_db(voice, mixed.audio) + 3


def test_the_gpus_graph_agrees_with_the_cpus_as_the_gpu_check_requires():
    check, settings = runpy.run_path(CHECK_GPU), Settings(screen={"batch_size": 4})
    clips = check["_clips"]([REAL_SAMPLE, SYNTHETIC_SAMPLE], settings)
    assert check["_compare"](settings, clips[::3], rehearse=True)


@pytest.mark.slow
def test_the_gpu_check_runs_as_a_rehearsal():
    script = [COMMAND[0], CHECK_GPU]
    environment = os.environ | {"EARWITNESS_SCREEN_BATCH_SIZE": "4"}
    done = cli("--rehearse", "--duration", 0.2, "--workers", 2, command=script, env=environment)
    assert done.returncode == 0
    assert ": agrees" in done.stdout and "streams with 2 worker(s)" in done.stdout


def test_the_bundled_weights_are_small_and_hold_only_audio_that_may_be_shared():
    assert sum(path.stat().st_size for path in BUNDLED_MODEL_DIR.rglob("*")) <= 40e6
    heard = [entry for entry in bundled_folder().entries() if entry.pcm]
    assert {entry.source for entry in heard} == {"own/piper", "own/kokoro", "asterisk/prompts"}
    assert all(entry.playable for entry in heard)
