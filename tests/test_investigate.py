"""The tools, the planner and the investigator, on the bundled models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness import Monitor
from earwitness.evaluation.metrics import si_sdr_db
from earwitness.stages import Stages
from earwitness_core.audio import rms
from earwitness_core.errors import ModelError, OrchestratorError
from earwitness_core.settings import Settings
from tests.manifests import scripted_manifest
from tests.support import ONSET_S, music
from workers.investigate.components import Component
from workers.investigate.orchestrator import Direction
from workers.investigate.planner import Planner, is_overlapped
from workers.investigate.segmentation import find_components
from workers.investigate.spans import strongest_run
from workers.models.scene import Scene
from workers.models.spectrogram import analyse, synthesise


def over_music(voice, snr_db=8):
    return voice + music(len(voice)) * np.float32(rms(voice) * 10 ** (-snr_db / 20))


def monitor_led_by(direct):
    stages = Stages(Settings())
    stages.orchestrator = type("Scripted", (), {"name": "scripted", "direct": staticmethod(direct)})
    return Monitor(stages)


def test_the_separator_brings_the_voice_out(monitor, real):
    voice = real[:128_000]
    mixture = over_music(voice, 3)
    stems = monitor.stages.toolkit.open(mixture).separate()
    assert si_sdr_db(voice, stems.voice) > si_sdr_db(voice, mixture) + 3
    np.testing.assert_allclose(stems.voice + stems.background, mixture, atol=1e-6)


def test_the_planner_separates_only_a_voice_over_a_background(monitor, real):
    calls = {}
    for name, audio in (("plain", real[:96_000]), ("mixed", over_music(real[:96_000]))):
        tools = monitor.stages.toolkit.open(audio)
        Planner().direct(tools)
        calls[name] = [(step.tool, step.stem) for step in tools.trace]
    assert calls["plain"] == [("speech_deepfake_detector", "mixture")]
    assert calls["mixed"] == [
        ("source_separator", "mixture"),
        ("speech_deepfake_detector", "voice"),
        ("music_deepfake_detector", "background"),
    ]


def test_an_alert_carries_its_span_trace_and_exemplars(monitor, spoofed):
    result = monitor.scan(spoofed, 16_000)
    assert result.findings[0].start_s == pytest.approx(ONSET_S, abs=1)
    assert sorted(exemplar.label for exemplar in result.exemplars) == ["fake"] * 5 + ["real"] * 5
    assert "speech_deepfake_detector" in {step.tool for step in result.trace}


def test_spliced_words_are_found_and_a_cut_alone_is_not_fake(monitor, real, synthetic):
    def spliced(words):
        return np.concatenate([real[:80_000], words * np.float32(rms(real) / rms(words)), real[80_000:160_000]])

    result = monitor.scan(spliced(synthetic[16_000:56_000]), 16_000)
    finding = max(result.findings, key=lambda finding: finding.score)
    assert finding.verdict != "real"
    assert (finding.start_s, finding.end_s) == pytest.approx((5, 7.5), abs=1)
    cut = monitor.scan(spliced(real[250_000:290_000]), 16_000)
    assert cut.verdict != "fake"
    assert cut.score < finding.score


def test_an_orchestrator_that_calls_nothing_cannot_clear_an_incident(spoofed):
    assert monitor_led_by(lambda tools: Direction([])).scan(spoofed, 16_000).verdict == "fake"


def test_the_planner_finishes_for_a_failed_orchestrator_and_says_so(spoofed):
    def fail(tools):
        raise OrchestratorError("its reply was cut off")

    result = monitor_led_by(fail).scan(spoofed, 16_000)
    assert result.verdict == "fake"
    assert "The planner finished this, because scripted failed: its reply was cut off." in result.explanation


def test_a_failed_tool_leaves_the_incident_inconclusive_with_the_reason(synthetic):
    def fail(audio, scene):
        raise ModelError("the separator ran out of memory")

    monitor = Monitor()
    monitor.stages.toolkit.separator = type("Broken", (), {"name": "broken", "separate": staticmethod(fail)})
    live = monitor.stream("call", 16_000)
    alerts = live.feed(over_music(synthetic, 14)) + live.close()
    assert {alert.state for alert in alerts} == {"suspected", "inconclusive"}
    assert "the separator ran out of memory" in alerts[-1].explanation
    assert any(step.error for step in alerts[-1].trace)
    assert live.result().verdict == "uncertain"


def test_a_brief_overlap_does_not_call_for_separation():
    speech, jingle = Component("speech", 0, 10), Component("music", 9, 11)
    assert (is_overlapped(speech, [speech, jingle]), is_overlapped(jingle, [speech, jingle])) == (False, True)


@given(st.integers(1, 5000), st.integers(0, 99))
def test_the_transform_is_undone_exactly(samples, seed):
    audio = np.random.default_rng(seed).standard_normal(samples, np.float32)
    np.testing.assert_allclose(synthesise(analyse(audio), samples)[320:-640], audio[320:-640], atol=1e-4)


@given(st.integers(0, 100), st.integers(15, 100), st.integers(0, 99))
def test_a_run_is_located_through_noise(start, length, seed):
    llr = np.random.default_rng(seed).normal(-3, 1, 200)
    llr[start : start + length] += 7
    assert strongest_run(llr, np.ones(200), scripted_manifest().spans) == pytest.approx((start, start + length), abs=2)


@given(st.lists(st.tuples(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.integers(1, 90)), min_size=1))
def test_components_of_one_layer_are_ordered_and_inside_the_audio(monitor, runs):
    heard = np.repeat([row for row, _ in runs], [count for _, count in runs], axis=0).astype(np.float32)
    found = find_components(
        Scene(heard, heard, *heard.T[:3]), heard, len(heard) / 50, monitor.stages.toolkit.calibration.segmentation
    )
    for is_voice in (True, False):
        edges = [edge for one in found if one.is_voice == is_voice for edge in (one.start_s, one.end_s)]
        assert [0, *edges, len(heard) / 50] == sorted([0, *edges, len(heard) / 50])
