"""The tools, the planner and the investigator, on the scripted model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness import Monitor
from earwitness.stages import Stages
from earwitness_core.errors import ModelError, OrchestratorError
from tests.manifests import scripted_manifest
from tests.scripted.audio import END_S, ONSET_S, UNFAMILIAR_SPEAKER, over_music, scripted
from tests.scripted.model import score_of, scripted_settings
from workers.investigate.components import Component
from workers.investigate.explanation import about_bar
from workers.investigate.orchestrator import Direction
from workers.investigate.planner import Planner, is_overlapped
from workers.investigate.segmentation import find_components
from workers.investigate.spans import strongest_run
from workers.models.scene import Scene
from workers.models.spectrogram import HOP, analyse, synthesise


def monitor_led_by(direct):
    stages = Stages(scripted_settings())
    stages.orchestrator = type("Scripted", (), {"name": "scripted", "direct": staticmethod(direct)})
    return Monitor(stages)


def test_the_stems_are_the_voice_and_the_rest(monitor, real_voice):
    mixture = over_music(voice := real_voice[:128_000])
    stems = monitor.stages.toolkit.open(mixture).separate()
    np.testing.assert_allclose(stems.voice[640:-640], voice[640:-640], atol=1e-3)
    np.testing.assert_allclose(stems.voice + stems.background, mixture, atol=1e-6)


@pytest.mark.parametrize(
    ("fake_speech", "fake_music", "verdict", "parts"),
    [
        (False, False, "real", ("real", "real")),
        (True, False, "fake", ("fake", "real")),
        (False, True, "uncertain", ("real", "uncertain")),  # the music expert keeps no budget
    ],
)
def test_each_part_of_a_mixture_gets_its_own_verdict(monitor, fake_speech, fake_music, verdict, parts):
    result = monitor.scan(over_music(scripted("speech", 8, fake_speech), fake_music), 16_000)
    assert result.verdict == verdict
    assert [(one.content, one.stem, one.verdict, one.start_s, one.end_s) for one in result.findings] == [
        ("speech", "voice", parts[0], 0, 8),
        ("music", "background", parts[1], 0, 8),
    ]


@pytest.mark.parametrize("speaker", [0, UNFAMILIAR_SPEAKER])
def test_the_explanation_tells_of_an_unfamiliar_speaker(monitor, speaker):
    explanation = monitor.scan(scripted("speech", 8, True, speaker), 16_000).explanation
    assert ("often wrong about audio like this" in explanation) == (speaker == UNFAMILIAR_SPEAKER)


def test_the_planner_separates_only_a_voice_over_a_background(monitor, real_voice):
    calls = {}
    for name, audio in (("plain", real_voice[:96_000]), ("mixed", over_music(real_voice[:96_000]))):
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
    assert [(one.start_s, one.end_s, one.score) for one in result.findings] == [(ONSET_S, END_S, score_of(16))]
    assert sorted(exemplar.label for exemplar in result.exemplars) == ["fake"] * 5 + ["real"] * 5
    assert "speech_deepfake_detector" in {step.tool for step in result.trace}


def test_spliced_words_are_found_and_a_cut_alone_is_not_fake(monitor, real_voice, fake_voice):
    def spliced(words):
        return np.concatenate([real_voice[:80_000], words, real_voice[80_000:160_000]])

    result = monitor.scan(spliced(fake_voice[:38_400]), 16_000)
    assert [(one.verdict, one.start_s, one.end_s) for one in result.findings] == [("fake", 5, 7.4)]
    assert monitor.scan(spliced(scripted("speech", 2.4, speaker=2)), 16_000).verdict == "real"


def test_an_orchestrator_that_calls_nothing_cannot_clear_an_incident(spoofed):
    assert monitor_led_by(lambda tools: Direction([])).scan(spoofed, 16_000).verdict == "fake"


def test_the_planner_finishes_for_a_failed_orchestrator_and_says_so(spoofed):
    def fail(tools):
        raise OrchestratorError("its reply was cut off")

    result = monitor_led_by(fail).scan(spoofed, 16_000)
    assert result.verdict == "fake"
    assert "The planner finished this, because scripted failed: its reply was cut off." in result.explanation


def test_a_failed_tool_leaves_the_incident_inconclusive_with_the_reason(fake_voice):
    def fail(audio, scene):
        raise ModelError("the separator ran out of memory")

    monitor = Monitor()
    monitor.stages.toolkit.separator = type("Broken", (), {"name": "broken", "separate": staticmethod(fail)})
    live = monitor.stream("call", 16_000)
    alerts = live.feed(over_music(fake_voice)) + live.close()
    assert {alert.state for alert in alerts} == {"suspected", "inconclusive"}
    assert "the separator ran out of memory" in alerts[-1].explanation
    assert any(step.error for step in alerts[-1].trace)
    assert live.result().verdict == "uncertain"


def test_a_brief_overlap_does_not_call_for_separation():
    speech, jingle = Component("speech", 0, 10), Component("music", 9, 11)
    assert (is_overlapped(speech, [speech, jingle]), is_overlapped(jingle, [speech, jingle])) == (False, True)


@given(st.integers(3 * HOP, 5000), st.integers(0, 99))
def test_the_transform_is_undone_but_for_the_first_and_last_hop(samples, seed):
    audio = np.random.default_rng(seed).standard_normal(samples, np.float32)
    restored = synthesise(analyse(audio), samples)
    np.testing.assert_allclose(restored[HOP:-HOP], audio[HOP:-HOP], atol=1e-4, strict=True)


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


@pytest.mark.parametrize(
    ("times", "said"),
    [
        (1.2, "The evidence is just past the bar for confirming it."),
        (0.9, "The evidence is just short of the bar for confirming it."),
        (6, "The evidence is 6 times as strong as confirming it needs."),
        (1e200, "The evidence is over 100 times as strong as confirming it needs."),
        (1 / 4, "Confirming it would need evidence 4 times as strong."),
    ],
)
def test_the_explanation_says_how_far_from_the_bar_the_evidence_lies(times, said):
    assert about_bar(3 + np.log(times), 3) == said


def test_the_explanation_says_what_was_heard_and_on_what_line(monitor, fake_voice):
    explanation = monitor.scan(fake_voice, 16_000).explanation
    for said in ("as strong as confirming it needs", "It is of telephone quality.", "Only speech is heard."):
        assert said in explanation
