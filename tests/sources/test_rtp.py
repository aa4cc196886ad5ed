"""RTP's hazards, against a clock that the test turns."""

import random
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earwitness.benchmark.call_senders import encode, rtp_packet, rtp_packets
from earwitness_core.messages import STALLED_NOTE
from streamer.media.gaps import LOSS_NOTE
from streamer.net.rtp_packets import Packet, parse_packet
from tests.sources.line import Line, impaired
from tests.sources.rig import assert_tiled, audio_of, delay_of, gaps_of, likeness


def on_time(packets, start_s=0.0):
    return [(start_s + 0.02 * number, packet) for number, packet in enumerate(packets)]


def received(arrivals):
    clips = Line().play(arrivals)
    assert_tiled(clips)
    return clips


@pytest.fixture(scope="module")
def packets(mulaw):
    return rtp_packets(mulaw, "pcmu")


@pytest.fixture(scope="module")
def clean(packets):
    return audio_of(received(on_time(packets)))


@pytest.mark.parametrize("codec", ["pcmu", "pcma", "g722", "opus"])
def test_each_codec_keeps_its_length_and_sound_as_the_counters_wrap(codec, speech):
    heard = audio_of(received(on_time(rtp_packets(encode(speech, codec), codec))))
    assert len(heard) == pytest.approx(len(speech), abs=400)
    assert likeness(heard[max(0, delay_of(heard, speech)) :], speech) > 0.8


@given(st.integers(0, 10**6))
def test_reordered_and_repeated_packets_give_the_same_audio(packets, clean, seed):
    arrivals = impaired(packets, loss=0, jitter_s=0.1, seed=seed)
    arrivals += [(at + 0.05, packet) for at, packet in random.Random(seed).sample(arrivals, 20)]
    np.testing.assert_array_equal(audio_of(received(sorted(arrivals))), clean)


@given(st.integers(0, 10**6))
def test_a_little_loss_is_concealed_and_moves_nothing(packets, clean, seed):
    ends = [(0, packets[0]), (6, packets[-1])]
    clips = received(sorted([*ends, *impaired(packets, loss=0.05, jitter_s=0.06, seed=seed)]))
    assert (gaps_of(clips), clips[-1].end_sample) == ([], len(clean))
    assert likeness(audio_of(clips), clean) > 0.85


@pytest.mark.parametrize("lost", [range(110, 140), range(102, 150, 2)])
def test_much_loss_is_a_gap(packets, clean, lost):
    clips = received([one for number, one in enumerate(on_time(packets)) if number not in lost])
    assert gaps_of(clips) == [(2, 3, LOSS_NOTE)]
    np.testing.assert_allclose(audio_of(clips)[49_000:], clean[49_000:], atol=1e-4)


@pytest.mark.parametrize("announcement", [[], [(13, b"\x40")], [(101, b"\x07\x8a\x03\x20")] * 3])
@pytest.mark.parametrize("quiet_s", [0.5, 4])
def test_suppressed_silence_comfort_noise_and_key_presses_are_silence(mulaw, clean, announcement, quiet_s):
    sent = [(0.02 * number, 0, frame) for number, frame in enumerate(mulaw[:100])]
    sent += [(2.0, kind, payload) for kind, payload in announcement]
    sent += [(2 + quiet_s + 0.02 * number, 0, frame) for number, frame in enumerate(mulaw[100:])]
    clips = received(
        [(at, rtp_packet(kind, number, round(at * 8000), 1, one)) for number, (at, kind, one) in enumerate(sent)]
    )
    heard, resumes = audio_of(clips), round((2 + quiet_s) * 16_000)
    assert gaps_of(clips) == []
    assert not heard[32_100 : resumes - 100].any()
    is_key = any(kind == 101 for kind, _ in announcement)  # its echo is blanked, and anything like a further key
    kept = heard[resumes + 100 :] != 0 if is_key else np.ones(len(clean) - 32_100, bool)
    assert kept.mean() > 0.5
    np.testing.assert_allclose(heard[resumes + 100 :][kept], clean[32_100:][kept], atol=1e-4)


@pytest.mark.parametrize(
    ("ssrc", "sequence", "timestamp"), [(2, 9, 77), (1, 30_000, 5), (1, 150, 10**9), (1, 150, -(10**6))]
)
def test_a_new_ssrc_sequence_or_timebase_carries_on_in_place(mulaw, clean, ssrc, sequence, timestamp):
    before = [rtp_packet(0, number, 160 * number, 1, frame) for number, frame in enumerate(mulaw[:150])]
    after = [rtp_packet(0, sequence + n, timestamp + 160 * n, ssrc, frame) for n, frame in enumerate(mulaw[150:])]
    np.testing.assert_array_equal(audio_of(received(on_time(before + after))), clean)


@pytest.mark.parametrize(("ssrc", "lost"), [(1, 0), (1, 1000), (2, 0)])
def test_audio_after_an_outage_is_placed_by_the_clock(mulaw, packets, clean, ssrc, lost):
    rest = rtp_packets([b""] * (150 + lost) + mulaw[150:], "pcmu", ssrc)[150 + lost :]
    clips = received(on_time(packets[:150]) + on_time(rest, 23))
    assert gaps_of(clips)[0][::2] == (3, STALLED_NOTE)
    assert delay_of(audio_of(clips), clean[64_000:]) / 16_000 == pytest.approx(24, abs=0.3)


def test_a_codec_may_change_mid_call(speech, packets):
    wide = [rtp_packet(9, n - 70, (n - 130) * 160, 1, frame) for n, frame in enumerate(encode(speech, "g722"))]
    heard = audio_of(received(on_time(packets[:150] + wide[150:])))
    assert len(heard) == len(speech)
    assert delay_of(heard[64_000:], speech[64_000:]) == pytest.approx(0, abs=30)


def test_an_unknown_codec_is_never_decoded_and_is_named():
    clips = received(on_time([rtp_packet(4, number, 160 * number, 1, bytes(20)) for number in range(100)]))
    assert {clip.kind for clip in clips} == {"gap", "end"}
    assert "payload type 4" in gaps_of(clips)[0][2]


def test_contributors_extensions_and_padding_are_not_audio():
    header = struct.pack("!BBHII", 0xB2, 0x88, 5, 6, 7) + bytes(8) + b"\xbe\xde\x00\x01abcd"
    assert parse_packet(header + b"audio\0\0\3") == Packet(5, 6, 7, 8, b"audio")
    assert parse_packet(b"\x80\xc8\x00\x06" + bytes(24)) is None  # RTCP


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 40), st.binary(min_size=1, max_size=8)), max_size=60))
def test_damaged_packets_never_break_the_timeline(packets, opus_packets, damage):
    for sent in (list(packets[:100]), list(opus_packets[:100])):
        for number, place, junk in damage:
            sent[number] = sent[number][:place] + junk + sent[number][place + len(junk) :] * (junk[0] % 4 > 0)
        assert received(on_time(sent))[-1].end_sample < 90 * 16_000


@pytest.fixture(scope="module")
def opus_packets(speech):
    return rtp_packets(encode(speech, "opus"), "opus")
