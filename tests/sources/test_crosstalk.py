"""One leg's key presses and speech, as they come back in another."""

import base64
import json
import re
import wave
from io import BytesIO

import aiohttp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from earwitness.adaptation.examples import read_examples
from earwitness.benchmark import call_senders as calls
from earwitness.stages import Stages
from earwitness.training.corpus.manifest import Recording
from earwitness_core.audio import from_pcm16, rms
from streamer.clipping.crosstalk import KEYED_OVER_NOTE
from streamer.clipping.windowing import Windower, new_connection
from streamer.sources.twilio import TwilioCall
from tests.allm.support import endpoint, in_order, settings_with
from tests.scripted.model import scripted_settings
from tests.sources.rig import audio_of, new_id, running_site
from tests.support import cli, write_audio
from workers.investigate.allm.chat import Clip, Deadline, Form

CARD = "4111111111111111"
ROWS, COLUMNS = (697, 770, 852, 941), (1209, 1336, 1477)


def keyed(digits, tone_s=0.1, every_s=0.25):
    """The tones, after a second of silence and before three, and where they are."""
    time_s = np.arange(round(every_s * 16_000)) / 16_000
    places = [divmod("123456789*0#".index(digit), 3) for digit in digits]
    tones = [
        np.sin(2 * np.pi * ROWS[row] * time_s) + np.sin(2 * np.pi * COLUMNS[column] * time_s) for row, column in places
    ]
    is_on = np.pad(np.tile(time_s < tone_s, len(digits)), (16_000, 48_000))
    return (0.2 * is_on * np.pad(np.concatenate(tones), (16_000, 48_000))).astype(np.float32), is_on


def delayed(audio, delay_s):
    return np.pad(audio, (round(delay_s * 16_000), 0))[: len(audio)]


def hiss(samples, level):
    return np.random.default_rng(0).normal(0, level, samples).astype(np.float32)


def audio_in(wav_base64):
    with wave.open(BytesIO(base64.b64decode(wav_base64))) as wav:
        return from_pcm16(wav.readframes(wav.getnframes()))


def legs_of(*channels, mode="split", blank=True):
    windower = Windower(new_connection("test"), mode, blank)
    clips = [*windower.push(np.stack(channels, 1).astype(np.float32)), *windower.finish()]
    return [
        audio_of([clip for clip in clips if clip.leg.channel == one]) for one in sorted({c.leg.channel for c in clips})
    ]


@pytest.mark.parametrize("delay_s", [0, 0.12, 0.5])
def test_keys_are_blanked_in_a_leg_that_holds_only_their_echo_under_speech(real, delay_s):
    tones, is_on = (np.pad(one, (0, 80_000)) for one in keyed(CARD))
    caller, agent = legs_of(tones, 0.03 * delayed(tones, delay_s) + real[: len(tones)])
    assert not caller.any()
    assert not agent[delayed(is_on, delay_s)].any()
    np.testing.assert_array_equal(agent[-32_000:], real[len(tones) - 32_000 : len(tones)])


@pytest.mark.parametrize("hum_hz", [(50, 100, 150), (60, 180, 300, 420), (350, 440)])
def test_keys_are_blanked_under_a_louder_hum(hum_hz):
    tones, is_on = keyed(CARD, every_s=1)
    hum = sum(0.2 * np.sin(2 * np.pi * hz * np.arange(len(tones)) / 16_000) for hz in hum_hz)
    assert not legs_of(0.1 * tones + hum)[0][is_on].any()


def test_faint_keys_are_blanked_in_noise():
    tones, is_on = keyed(CARD, every_s=1)
    assert not legs_of(0.03 * tones + hiss(len(tones), 0.005))[0][is_on].any()


@settings(max_examples=15)
@given(st.text("0123456789", min_size=16, max_size=16), st.floats(0.2, 1.2), st.integers(0, 300_000))
def test_a_card_number_under_speech_as_loud_as_its_tones_loses_all_but_a_digit(real, digits, every_s, offset):
    tones, is_on = keyed(digits, 0.08, every_s)
    speech = np.resize(np.roll(real, offset), len(tones)) * (0.2 / np.sqrt(2) / rms(real))
    [heard] = legs_of((tones + speech) / 2)
    assert (heard[is_on].reshape(16, -1) != 0).mean(axis=1).round().sum() <= 1


def test_speech_that_keys_would_hide_counts_as_not_analysed(real):
    def notes(audio):
        windower = Windower(new_connection("test"), "auto", blank_keypad_tones=True)
        return {clip.note for clip in [*windower.push(audio[:, None]), *windower.finish()] if clip.kind == "gap"}

    tones, one_key = keyed(CARD * 2, every_s=0.5)[0], keyed("1")[0]
    assert notes(tones + real[: len(tones)]) == {KEYED_OVER_NOTE}
    assert notes(tones + hiss(len(tones), 0.003)) == notes(one_key + real[: len(one_key)]) == set()


HANDSET = signal.butter(3, (400, 3000), "band", fs=16_000, output="sos")
ROOM = np.append(1, hiss(1600, 0.02) * np.exp(-np.arange(1600) / 400))
ECHO_PATHS = {
    "hybrid": lambda audio: 0.1 * delayed(audio, 0.12),
    "handset": lambda audio: 0.3 * delayed(signal.sosfilt(HANDSET, audio), 0.45),
    "room": lambda audio: 0.1 * delayed(signal.fftconvolve(audio, ROOM)[: len(audio)], 0.25),
}


@pytest.mark.parametrize("path", ECHO_PATHS)
def test_a_leg_that_only_echoes_the_other_is_silent(synthetic, path):
    prompt = synthetic[:192_000]
    echo = ECHO_PATHS[path](prompt)
    caller, agent = legs_of(echo + hiss(len(echo), 1e-4), prompt, blank=False)
    assert rms(caller) < 0.1 * rms(echo)
    np.testing.assert_array_equal(agent, prompt)


@pytest.mark.parametrize(("own_level", "echo_level"), [(1, 0.1), (0.1, 0), (0.1, 0.01)])
def test_a_caller_who_talks_over_the_other_leg_is_heard_whole(real, synthetic, own_level, echo_level):
    prompt = synthetic[:192_000]
    said = own_level * real[:192_000] + echo_level * delayed(prompt, 0.12)
    np.testing.assert_allclose(legs_of(said, prompt, blank=False)[0], said, atol=1e-4)


@pytest.mark.parametrize("mode", ["mix", "auto"])
def test_channels_in_opposite_phase_are_one_programme_and_not_silence(synthetic, mode):
    programme, *others = legs_of(synthetic, -synthetic, mode=mode, blank=False)
    np.testing.assert_array_equal(programme, synthetic)
    assert not np.any(others)


def test_a_voice_in_opposite_phase_is_not_cancelled_under_a_bed(real):
    voice, bed = real[:80_000], hiss(80_000, 0.1 * rms(real))
    [programme] = legs_of(bed + voice, bed - voice, mode="mix", blank=False)
    assert np.corrcoef(programme, voice)[0, 1] > 0.95


async def twilio_call(site, tracks, between=lambda number: None):
    call, frames = new_id(), {track: calls.encode(audio, "pcmu") for track, audio in tracks.items()}
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{site.url}/twilio") as line:
        await line.send_json(calls.twilio_start(call, list(tracks)))
        for number, together in enumerate(zip(*frames.values(), strict=True)):
            for track, frame in zip(frames, together, strict=True):
                await line.send_json(calls.twilio_media(number, track, frame))
            if message := between(number):
                await line.send_json(message)
        await line.send_json({"event": "stop"})
        await site.ended(call)
    return call


async def test_an_unwatched_legs_keys_and_prompt_do_not_reach_nats_as_echo(bus, real, synthetic):
    tones, is_on = keyed("4111")
    agent = np.concatenate([tones, synthetic[:48_000], np.zeros(48_000)])
    said = np.concatenate([real[:48_000], np.zeros(80_000), real[48_000:96_000]])
    async with running_site(bus, legs="caller") as site:
        call = await twilio_call(site, {"inbound": said + 0.05 * delayed(agent, 0.12), "outbound": agent})
    heard = audio_of(site.leg(call))
    assert site.leg(call, 1) == []
    assert not heard[: len(is_on)][delayed(is_on, 0.12)].any()
    assert not heard[96_000:128_000].any()
    assert np.corrcoef(heard[-32_000:], said[-32_000:])[0, 1] > 0.9


@pytest.mark.parametrize("order", [("inbound", "outbound"), ("outbound", "inbound")])
async def test_a_backlog_that_arrives_at_once_is_cleaned_as_live_audio_is(bus, synthetic, order):
    agent, call = np.concatenate([keyed("4111")[0], synthetic[:128_000]]), new_id()
    tracks = {"inbound": calls.encode(0.05 * delayed(agent, 0.12), "pcmu"), "outbound": calls.encode(agent, "pcmu")}
    media = [calls.twilio_media(n, track, tracks[track][n]) for n in range(len(agent) // 320) for track in order]
    async with running_site(bus, legs="caller") as site:
        twilio = TwilioCall(site.intake, site.intake.connect("twilio"))
        for message in (calls.twilio_start(call, list(order)), *media, {"event": "stop"}):
            twilio.handle(json.dumps(message))
        heard = audio_of(await site.ended(call))
    assert (len(heard), heard[:64_000].any(), heard[96_000:].any()) == (len(agent), False, False)


async def test_a_key_that_the_protocol_announces_is_blanked_in_every_leg(bus):
    noise = hiss(160_000, 0.1).reshape(2, -1)
    async with running_site(bus, legs="all") as site:
        announcement = {"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": "7"}}
        call = await twilio_call(site, {"inbound": noise[0], "outbound": noise[1]}, lambda n: n == 124 and announcement)
        await site.ended(call, 1)
    for channel in (0, 1):
        heard = audio_of(site.leg(call, channel))
        assert (heard[33_000:48_000].any(), rms(heard[:16_000]) > 0.03, rms(heard[-8000:]) > 0.03) == (
            False,
            True,
            True,
        )


def test_an_endpoint_gets_no_key_from_a_scan():
    tones, is_on = keyed(CARD)
    with endpoint(in_order("hello")) as server:
        model = Stages(settings_with(server.allm)).orchestrator.model
        model.chat("rules", Deadline(30)).ask([Clip(tones + hiss(len(tones), 0.01))], Form())
    [part] = server.requests[0]["messages"][1]["content"]
    sent = audio_in(part["input_audio"]["data"])
    assert (sent[is_on].any(), sent[-16_000:].any()) == (False, True)


def test_an_exemplar_holds_no_key(real, tmp_path):
    tones, site = keyed("1234")[0][:64_000], scripted_settings(bank={"dir": tmp_path / "bank"})
    file = write_audio(tmp_path / "call.wav", tones + 0.3 * real[:64_000])
    [[example]] = read_examples(Stages(site).bank, [Recording(file, "real")], site.audio.blank_keypad_tones)
    stored = from_pcm16(example.entry.pcm)
    assert (stored[tones != 0].any(), stored[:8000].any()) == (False, True)


def test_a_report_holds_no_key_from_any_leg(real, tmp_path):
    tones, is_on = keyed(CARD)
    caller, agent = np.concatenate([tones, real[:64_000]]), np.pad(0.03 * tones, (0, 64_000))
    file = write_audio(tmp_path / "call.wav", np.stack([caller, agent + hiss(len(agent), 0.005)], 1))
    cli("scan", file, "--report", tmp_path / "report.html")
    embedded = re.findall(r"data:audio/wav;base64,([\w+/=]+)", (tmp_path / "report.html").read_text())
    tracks = list(map(audio_in, embedded))
    assert sum(track[-32_000:].any() for track in tracks) >= 2  # each leg, and any stems that are not empty
    assert not any(track[: len(is_on)][is_on].any() for track in tracks)
