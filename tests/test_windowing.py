import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness_core.audio import from_pcm16
from earwitness_core.errors import InputError, MessageError
from earwitness_core.messages import Clip
from streamer.clipping.windowing import Windower, new_connection

LEG = new_connection("test")


def cut(blocks, mode="auto"):
    windower = Windower(LEG, mode)
    return [clip for block in blocks for clip in windower.push(block)] + list(windower.finish())


def noise(samples, channels=1):
    return np.random.default_rng(0).uniform(-0.5, 0.5, (samples, channels)).astype(np.float32)


@given(st.integers(1, 70_000), st.integers(1, 3), st.lists(st.integers(0, 70_000), max_size=12))
def test_any_block_size_gives_the_same_clips_and_loses_no_sample(samples, channels, cuts):
    audio = noise(samples, channels)
    clips = cut(np.split(audio, sorted(cuts)), "split")
    assert clips == cut([audio], "split")
    for channel in range(channels):
        own = [from_pcm16(clip.pcm)[-clip.samples :] for clip in clips if clip.leg.channel == channel and clip.pcm]
        np.testing.assert_allclose(np.concatenate(own), audio[:, channel], atol=2e-5)
    assert [Clip.decode(clip.encode()) for clip in clips] == clips


def test_legs_that_start_identical_are_still_told_apart():
    audio = noise(64_000, 2)
    audio[:32_000, 1] = 0.95 * audio[:32_000, 0]
    kinds = [clip.kind for clip in cut([audio]) if clip.leg.channel == 1]
    assert kinds == ["mirror", "mirror", "audio", "audio", "end"]


@given(st.binary(max_size=200), st.integers(0, 200))
def test_a_damaged_message_is_refused_cleanly(junk, place):
    good = cut([noise(16_000)])[0].encode()
    with pytest.raises(MessageError):
        Clip.decode(good[:place] + junk)


@pytest.mark.parametrize("name", ["", "a.b", "a b", "*", ">", "a\n", "x" * 129])
def test_a_stream_id_cannot_change_the_subject(name):
    with pytest.raises(InputError, match="stream id"):
        new_connection(name)
