"""Sources with no timestamps, and what is blanked."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.benchmark.call_senders import encode, rtp_packets
from earwitness_core.messages import STALLED_NOTE
from streamer.clipping.windowing import Windower, new_connection
from tests.sources.line import Line, impaired
from tests.sources.rig import assert_tiled, audio_of, delay_of, gaps_of

NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 40 * 16_000).astype(np.float32)
KEYS = [(low, high) for low in (697, 770, 852, 941) for high in (1209, 1336, 1477, 1633)]


def speak(line, start_s, end_s, arrival=lambda due_s: due_s):
    for start in range(start_s * 16_000, end_s * 16_000, 1600):
        line.wait_until(max(line.now, arrival((start + 1600) / 16_000)))
        line.leg_clock.push(NOISE[start : start + 1600, None], 16_000)


def test_a_backlog_that_arrives_late_loses_nothing():
    line = Line()
    speak(line, 0, 12, lambda due_s: 7.5 if 3 < due_s < 7.5 else due_s)
    np.testing.assert_allclose(audio_of(line.finish()), NOISE[: 12 * 16_000], atol=1e-4)


def test_a_backlog_that_was_given_up_on_does_not_shift_what_follows():
    line = Line()
    speak(line, 0, 20, lambda due_s: 12.5 if 3 < due_s < 12.5 else due_s)
    assert gaps_of(line.finish()) == [(3, 7, STALLED_NOTE)]
    np.testing.assert_allclose(audio_of(line.clips)[7 * 16_000 :], NOISE[7 * 16_000 : 20 * 16_000], atol=1e-4)


@pytest.mark.parametrize("outage_s", [3, 25])
def test_time_in_which_nothing_was_sent_is_a_gap(outage_s):
    line = Line()
    speak(line, 0, 4)
    line.wait_until(4 + outage_s)
    assert sum(clip.samples for clip in line.clips) >= (outage_s - 2) * 16_000  # reported while it lasts
    speak(line, 4 + outage_s, 10 + outage_s)
    assert gaps_of(line.finish()) == [(4, 4 + outage_s, STALLED_NOTE)]
    assert delay_of(audio_of(line.clips), NOISE) == 0


def test_a_feed_that_opens_with_a_burst_is_not_shifted_by_a_cut():
    line = Line()
    speak(line, 0, 10, lambda due_s: due_s - 4)
    line.leg_clock.cut()
    speak(line, 20, 30, lambda due_s: max(20, due_s - 4))
    assert gaps_of(line.finish()) == [(10, 20, STALLED_NOTE)]


@given(st.lists(st.tuples(st.sampled_from(["push", "wait", "gap", "quiet", "lose", "cut", "key"]), st.floats(0, 7))))
def test_clips_always_tile_the_timeline(steps):
    line, rates = Line(), [8000, 44_100, 16_000]
    for step, size_s in steps:
        leg_clock, rate = line.leg_clock, rates[round(10 * size_s) % 3]
        {
            "push": lambda: leg_clock.push(NOISE[: round(size_s * rate / 4), None], rate),  # noqa: B023
            "wait": lambda: line.wait_until(line.now + size_s),  # noqa: B023
            "gap": lambda: leg_clock.skip(size_s, "why"),  # noqa: B023
            "quiet": lambda: leg_clock.skip(size_s, None),  # noqa: B023
            "lose": lambda: leg_clock.lose(size_s / 50),  # noqa: B023
            "cut": leg_clock.cut,
            "key": leg_clock.key_pressed,
        }[step]()
    assert_tiled(line.finish())


def dial(tone_s, level, detune=1.0):
    """Every key, 200 ms apart, and where the tones are."""
    time_s = np.arange(3200) / 16_000
    is_on = time_s < tone_s
    tones = [level * is_on * sum(np.sin(2 * np.pi * detune * hz * time_s) for hz in key) for key in KEYS]
    return np.pad(np.concatenate(tones), 8077).astype(np.float32), np.pad(np.tile(is_on, 16), 8077)


def blanked(audio, block=1000):
    windower = Windower(new_connection("keys"), "auto", blank_keypad_tones=True)
    clips = [
        clip for start in range(0, len(audio), block) for clip in windower.push(audio[start : start + block, None])
    ]
    return audio_of([*clips, *windower.finish()])


@pytest.mark.parametrize(("tone_s", "level", "detune"), [(0.04, 0.3, 1), (0.1, 0.01, 1.015), (0.15, 0.1, 0.985)])
def test_every_key_is_blanked_whole_even_on_a_noisy_line(tone_s, level, detune):
    tones, is_on = dial(tone_s, level, detune)
    assert not blanked(tones + level * NOISE[: len(tones)])[is_on].any()


@given(st.integers(0, 10**6))
def test_lost_packets_leave_nothing_of_a_key_to_hear(seed):
    tones, _ = dial(0.1, 0.2)
    heard = audio_of(Line().play(impaired(rtp_packets(encode(tones, "pcmu"), "pcmu"), 0.05, 0.03, seed)))
    assert np.abs(heard).max() < 0.01


@given(st.integers(100, 40_000))
def test_speech_is_left_as_it_is_whatever_the_block_size(real, block):
    np.testing.assert_array_equal(blanked(real[:100_000], block), real[:100_000])
