"""Each stage of a call does to the audio what its name says."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from earwitness.training.chain import assets, calls, neural_suppressors, speech_codecs, suppressors
from earwitness.training.chain.rooms import Rooms
from earwitness.training.corpus import channels
from earwitness.training.corpus.tones import tone
from earwitness_core.audio import rms
from earwitness_core.errors import InputError
from workers.models.files import BUNDLED_MODEL_DIR

SPEECH, PAUSE = slice(0, 48_000), slice(56_000, 64_000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def voice(real):
    return np.pad(channels.set_level(real[16_000:64_000], -26), (0, 16_123))


@pytest.fixture
def libraries():
    try:
        assets.check_libraries()
    except InputError as error:
        pytest.skip(str(error))


def decibels(audio, reference):
    return 20 * np.log10(rms(audio) / rms(reference) + 1e-9)


def likeness(one, other):
    """Of their spectra below 3 kHz, which a codec's delay and phase leave alone."""
    spectra = [np.abs(suppressors.analyse(audio, 2048)[:, :384]).ravel() ** 0.5 for audio in (one, other)]
    return np.corrcoef(spectra)[0, 1]


@pytest.mark.parametrize("taper", [0.5, 1])
def test_the_transform_inverts(voice, taper):
    spectrum = suppressors.analyse(voice, 320, taper)
    np.testing.assert_allclose(suppressors.synthesise(spectrum, len(voice), taper), voice, atol=1e-5)


@pytest.mark.parametrize("name", ["oracle_mask", "statistical", "webrtc", "speex", "afftdn", "anlmdn", "separator"])
def test_a_suppressor_lowers_the_noise_and_keeps_the_voice(voice, rng, name, request):
    if name == "speex":
        request.getfixturevalue("libraries")
    suppress = neural_suppressors.separator(BUNDLED_MODEL_DIR) if name == "separator" else getattr(suppressors, name)
    noise = channels.set_level(rng.standard_normal(len(voice), np.float32), -46)
    heard = suppress(voice, noise, rng)
    assert (heard.shape, heard.dtype) == (voice.shape, np.float32)
    assert decibels(heard[PAUSE], noise[PAUSE]) < -4
    assert abs(decibels(heard[SPEECH], voice[SPEECH])) < 2


def test_the_gate_closes_in_a_pause_only(voice, rng):
    noisy = voice + channels.set_level(rng.standard_normal(len(voice), np.float32), -60)
    heard = suppressors.gate(noisy, rng)
    assert decibels(heard[PAUSE], noisy[PAUSE]) < -9
    assert decibels(heard[SPEECH], noisy[SPEECH]) > -0.5


@pytest.mark.parametrize("table", [calls.ACCESS, calls.TRUNKS], ids=["access", "trunks"])
def test_each_leg_keeps_the_speech(voice, rng, table, libraries):
    for name, (_, codec) in table.items():
        heard = codec(voice, rng)
        assert (heard.shape, heard.dtype) == (voice.shape, np.float32), name
        assert likeness(heard, voice) > 0.8, name
        assert np.array_equal(heard, voice) == (name == "none")


@pytest.mark.parametrize(("codec", "options"), [("amr_nb", {"mode": 7}), ("amr_wb", {"mode": 2}), ("g729", {})])
def test_a_speech_codec_conceals_lost_frames(voice, rng, codec, options, libraries):
    whole, lossy = (getattr(speech_codecs, codec)(voice, rng, loss=loss, **options) for loss in (0, 0.2))
    assert 0.7 < likeness(lossy, voice) < likeness(whole, voice) - 0.01


def test_the_share_of_packets_lost_is_the_one_asked_for():
    shares = [channels.lost_packets(3_200_000, np.random.default_rng(seed), 0.1).mean() for seed in range(6)]
    np.testing.assert_allclose(shares, 0.1, atol=0.015)


def test_repeating_the_pitch_period_hides_loss_from_a_steady_tone():
    steady = tone((160,), 8)
    errors = [rms(channels.lose_packets(steady, np.random.default_rng(seed), 0.1) - steady) for seed in range(12)]
    assert 0 < min(errors) < 0.06 * rms(steady) < 0.2 * rms(steady) < max(errors)


def test_held_out_responses_are_not_heard_in_training(tmp_path, rng):
    (tmp_path / "devices").mkdir()
    files = [tmp_path / "devices" / f"{number}.wav" for number in range(8)]
    for number, file in enumerate(files):
        soundfile.write(file, [(number + 1) / 16], 16_000, "FLOAT")

    def heard(rooms):
        return {round(16 * float(rooms.device(np.ones(4, np.float32), rng)[0])) - 1 for _ in range(60)}

    assert heard(Rooms(files)) == {1, 2, 3, 5, 6, 7}
    assert heard(Rooms(files, held_out=True)) == {0, 4}


def test_assets_come_from_their_commit_and_are_copied_once(tmp_path):
    clone = tmp_path / "someone+rooms"
    clone.mkdir()
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for name in ("hall.wav", "run.py"):
        (clone / name).write_text("committed")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add a hall"]):
        subprocess.run(git + arguments, check=True)
    (clone / "hall.wav").write_text("changed")
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    asset = assets.Asset("someone/rooms", commit, "MIT", audio=r"\.wav$")
    for clones in (tmp_path, Path("gone")):
        files = assets.Assets(tmp_path / "assets", clones).files(asset)
        assert [(file.name, file.read_text()) for file in files] == [("hall.wav", "committed")]
