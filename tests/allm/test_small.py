"""The bundled small model, for real. Its two bases come from the hub."""

import re
from functools import partial

import numpy as np
import pytest

from earwitness import Monitor
from earwitness.runtime.service import running_workers
from earwitness.stages import SYNTHETIC_SAMPLE
from earwitness.subscribe import read_alerts
from earwitness.training.allm import explain, routing_study
from earwitness.training.corpus.manifest import read_labelled
from earwitness_core.errors import SettingsError
from earwitness_core.nats.bus import connect
from streamer.clipping.clips import read_clips
from streamer.clipping.windowing import new_connection
from streamer.media.decode import Decoder
from streamer.publish import publish_clips
from tests.allm.support import SECOND, settings_with
from tests.support import cli, music, over_chords, until, write_audio, write_list
from workers.investigate.allm.card import BUNDLED

pytestmark = pytest.mark.bundled
bundled_settings = partial(settings_with, screen={"model_dir": None})

SPAN = r"[0-9.]+-[0-9.]+"
SEPARATED = (
    f"Heard: speech {SPAN}, music {SPAN}\nPlan: separate, then check speech, music\nCall: separator\nResult: done\n"
    f"Call: speech detector {SPAN}\nResult: (real|fake)\nCall: music detector {SPAN}\nResult: (real|fake)\n"
    "Evidence: speech \\1, music \\2\nAnswer: (real|fake)"
)


@pytest.fixture(scope="module")
def listener():
    return Monitor(bundled_settings())


@pytest.fixture(scope="module")
def mixed_file(synthetic, tmp_path_factory):
    return write_audio(tmp_path_factory.mktemp("mixed") / "mixed.wav", over_chords(synthetic[: 6 * SECOND], 6))


@pytest.fixture
def loaded_once(listener, monkeypatch):
    """Commands get the model that is loaded already."""
    monkeypatch.setattr(
        "workers.investigate.allm.local.loading.open_local", lambda *_: listener.stages.orchestrator.model
    )


def test_scan_shows_the_models_trajectory_for_speech_over_music(mixed_file):
    done = cli("scan", mixed_file, "--orchestrator", "allm")
    assert re.search(SEPARATED, "\n".join(line.strip() for line in done.stdout.splitlines()))


async def test_a_live_stream_gets_a_trajectory_with_real_calls(listener, nats_url):
    clips = read_clips(Decoder(SYNTHETIC_SAMPLE), new_connection("call-1"), "auto")
    async with connect(nats_url) as client, running_workers(js := client.jetstream(), listener.stages):
        await publish_clips(js, clips, listener.stages.manifest.framing)

        async def directed():
            return [alert async for alert in read_alerts(js, None, replay=True, follow=False) if alert.trajectory]

        alert, *_ = await until(directed, 300)
    assert re.search(f"Call: speech detector {SPAN}\nResult: (real|fake)\n", alert.trajectory)
    assert listener.stages.orchestrator.name in alert.models
    assert "speech_deepfake_detector" in {step.tool for step in alert.trace}


def test_other_audio_gets_another_plan(listener, synthetic):
    for audio, plan in ((synthetic[: 4 * SECOND], "speech"), (0.05 * music(4 * SECOND), "music")):
        tools = listener.stages.toolkit.open(audio)
        direction = listener.stages.orchestrator.direct(tools)
        assert f"Plan: check {plan}\n" in direction.trajectory
        assert [step.tool for step in tools.trace] == [f"{plan}_deepfake_detector"]


def test_the_longest_excerpt_is_covered(listener, real):
    direction = listener.stages.orchestrator.direct(listener.stages.toolkit.open(np.resize(real, 64 * SECOND)))
    assert sum(one.duration_s for one in direction.components if one.content == "speech") > 50


@pytest.mark.usefixtures("loaded_once")
def test_it_gives_no_opinion_of_exemplars(listener, synthetic, monkeypatch):
    tools = listener.stages.toolkit.open(synthetic[: 4 * SECOND])
    monkeypatch.setattr(tools, "out_of_distribution", lambda _: True)
    direction = listener.stages.orchestrator.direct(tools)
    assert (direction.opinion, direction.notes) == (None, [])
    with pytest.raises(SettingsError, match="name a large one"):
        explain.run(None, True, bundled_settings())


@pytest.mark.usefixtures("loaded_once")
def test_the_composite_study_reports_each_system(real, synthetic, tmp_path, capsys):
    assert routing_study.run(read_labelled(write_list(tmp_path, real, synthetic)), 1, 0, False, bundled_settings()) == 0
    shown = capsys.readouterr().out
    assert "100.0% of 3 trajectories parse" in shown
    assert re.search(r"oracle +100.0% +100.0% +100.0%", shown)


def test_only_the_projector_and_the_adapter_are_bundled():
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) <= 10_000_000
