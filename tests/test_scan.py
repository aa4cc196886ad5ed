import gc
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import psutil
import pytest

import earwitness
from earwitness.training.corpus import channels, tones
from earwitness_core.errors import InputError
from streamer.media.decode import read_mono
from tests.scripted.audio import END_S, ONSET_S
from tests.scripted.model import FRAME_S, LLR, score_of
from tests.support import cli, json_lines, write_audio

FORMATS = [
    ("a.wav", "pcm_s24le", 44_100),
    ("a.WAV", "pcm_f32le", 48_000),
    ("a.wav", "pcm_mulaw", 16_000),
    ("a.wav", "pcm_alaw", 22_050),
    ("a.flac", "flac", 96_000),
    ("a.mp3", "libmp3lame", 44_100),
    ("a.m4a", "aac", 44_100),
    ("a.aac", "aac", 32_000),
    ("a.ogg", "libopus", 48_000),
    ("a.webm", "libopus", 48_000),
    ("a.mp4", "aac", 48_000),
]


def test_real_speech_is_real(monitor, real_voice):
    result = monitor.scan(real_voice, 16_000)
    assert (result.verdict, result.score, result.content, result.trace) == ("real", score_of(8, -LLR), "speech", [])


@pytest.mark.parametrize(("name", "codec", "rate"), FORMATS)
def test_every_format_finds_the_synthetic_span(monitor, spoofed, tmp_path, name, codec, rate):
    result = monitor.scan(write_audio(tmp_path / name, spoofed, codec, rate, video=name.endswith("mp4")))
    [finding] = [finding for finding in result.findings if finding.verdict == "fake"]
    assert (result.verdict, result.problems) == ("fake", [])
    # Bare AAC has no header to say that its first 1024 samples are the encoder's.
    delay_s = 1024 / rate * name.endswith(".aac")
    assert (finding.start_s, finding.end_s) == pytest.approx((ONSET_S + delay_s, END_S + delay_s), abs=FRAME_S)


@pytest.mark.parametrize(("name", "codec", "rate"), [row for row in FORMATS if row[1] != "aac"])
def test_a_truncated_file_is_judged_as_far_as_it_goes(monitor, real_voice, tmp_path, name, codec, rate):
    path = write_audio(tmp_path / name, real_voice, codec, rate)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = monitor.scan(path)
    assert result.verdict == "uncertain"
    assert "truncated" in result.explanation
    assert 9 < result.duration_s < 15


def test_decoding_leaves_no_thread_behind(real_voice, tmp_path):
    path, process = write_audio(tmp_path / "a.wav", real_voice[:16_000], rate=8000), psutil.Process()
    gc.disable()
    try:
        before = process.num_threads()
        for _ in range(30):
            read_mono(path)
        assert process.num_threads() < before + 10
    finally:
        gc.enable()


def test_a_call_is_judged_leg_by_leg_and_a_programme_once(monitor, real_voice, fake_voice):
    call = monitor.scan(np.column_stack([real_voice[: len(fake_voice)], fake_voice]), 16_000)
    assert {(finding.channel, finding.verdict) for finding in call.findings} == {(0, "real"), (1, "fake")}
    programme = monitor.scan(np.stack([fake_voice, 0.9 * fake_voice]), 16_000)
    assert [(finding.channel, finding.verdict) for finding in programme.findings] == [(0, "fake")]


def test_arrays_files_and_live_blocks_agree(monitor, spoofed, spoofed_file):
    expected = monitor.scan(spoofed_file)
    assert earwitness.scan((spoofed * 32768).astype(np.int16), 16_000).findings == expected.findings
    live = monitor.stream("call-1", 16_000, {"caller": "<b>"})
    alerts = [alert for block in np.array_split(spoofed, 997) for alert in live.feed(block)] + live.close()
    assert live.result().findings == expected.findings
    assert (alerts[0].state, alerts[-1].state, alerts[-1].metadata) == ("suspected", "confirmed", {"caller": "<b>"})
    assert len({alert.incident_id for alert in alerts}) == 1


@pytest.mark.parametrize("gain", [0.1, 3, 30_000])
def test_level_does_not_move_the_score(monitor, fake_voice, gain):
    assert monitor.scan(fake_voice * gain, 16_000).score == score_of(16)


def test_silence_and_tones_are_no_signal(monitor):
    signals = [np.zeros(80_000, np.float32), np.full(80_000, 0.2, np.float32)]
    signals += [np.resize(tones.tone(*pattern), 160_000) for pattern in tones.CALL_TONES]
    signals += [tones.key_presses(160_000, np.random.default_rng(seed)) for seed in range(6)]
    for audio in signals + [channels.g711(audio) for audio in signals]:
        result = monitor.scan(audio, 16_000)
        assert (result.verdict, result.score) == ("no_signal", None)


def test_nan_samples_are_never_called_real(monitor, real_voice, tmp_path):
    damaged = real_voice.copy()
    damaged[100_000] = np.nan
    result = monitor.scan(write_audio(tmp_path / "nan.wav", damaged, "pcm_f32le"))
    assert (result.verdict, result.not_analysed_s) == ("uncertain", 1)
    assert "NaN" in result.explanation
    with pytest.raises(InputError, match="NaN"):
        monitor.scan(np.full(40_000, np.nan), 16_000)


def test_bad_inputs_get_one_line_each_and_the_rest_are_scanned(real_voice, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio\n" * 100)
    (tmp_path / "folder").mkdir()
    write_audio(tmp_path / "short.wav", real_voice[16_000:20_000])
    causes = {
        "empty.wav": "empty",
        "text.wav": "not audio",
        "short.wav": "too short",
        "gone.wav": "No such",
        "folder": "no audio",
    }
    done = cli("scan", *causes, write_audio(tmp_path / "good.wav", real_voice), "--json", cwd=tmp_path)
    *failures, good = json_lines(done.stdout)
    assert (done.returncode, good["verdict"]) == (2, "real")
    for failure, (name, cause) in zip(failures, causes.items(), strict=True):
        assert failure.keys() == {"source", "error"}
        assert failure["source"] == name
        assert cause in failure["error"]


def test_a_fake_decides_the_exit_code_and_names_stay_text(spoofed, tmp_path):
    write_audio(tmp_path / "[bold]x\x1b[2J.wav", spoofed)
    done = cli("scan", tmp_path, "gone.wav")
    assert done.returncode == 1
    assert "[bold]x" in done.stdout
    assert "\x1b" not in done.stdout


def test_urls_and_standard_input(monitor, spoofed_file):
    expected = monitor.scan(spoofed_file)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=spoofed_file.parent)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            place = f"127.0.0.1:{server.server_port}"
            result = monitor.scan(f"http://user:secret@{place}/spoofed.wav?key=secret")
            with pytest.raises(InputError, match="404") as missing:
                monitor.scan(f"http://user:secret@{place}/gone.wav")
        finally:
            server.shutdown()
    assert result.findings == expected.findings
    assert "secret" not in result.model_dump_json() + str(missing.value)
    with spoofed_file.open("rb") as audio:
        *alerts, summary = json_lines(cli("watch", "-", "--json", stdin=audio).stdout)
    assert (alerts[-1]["state"], summary["score"]) == ("confirmed", expected.score)
