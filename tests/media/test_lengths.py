"""Files that stop before their stated end, go on after it, leave time out, or have no header."""

import os
import signal
import struct
import threading
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from earwitness_core.errors import InputError
from tests.media.support import delivered, ffmpeg, heard, serving
from tests.scripted.audio import scripted
from tests.sources.rig import likeness, needs
from tests.support import write_audio

pytestmark = needs("ffmpeg")

WAYS = ("file", "upload", "pipe", "url")
CONTAINERS = {
    "a.wav": [],
    "rf64.wav": ["-rf64", "always"],
    "adpcm.wav": ["-c:a", "adpcm_ima_wav"],
    "a.w64": [],
    "a.aiff": [],
    "a.caf": [],
    "a.au": [],
    "a.avi": ["-c:a", "pcm_s16le"],
    "a.m4a": ["-movflags", "faststart"],
    "fragments.mp4": ["-movflags", "empty_moov", "-frag_duration", "700000"],
    "a.mka": ["-c:a", "flac"],
    "a.flv": ["-c:a", "aac"],
    "a.wma": [],
    "a.flac": [],
    "a.tta": [],
    "a.opus": [],
    "a.mp3": [],
    "a.mxf": ["-map", "1", "-map", "0", "-ar", "48000"],
}
ALL = [*CONTAINERS, "a.sph"]


@pytest.fixture(scope="module")
def voice():
    return scripted("speech", 4)


@pytest.fixture(scope="module")
def containers(voice, tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    source = write_audio(folder / "source.wav", voice)
    maps = {name: options if "-map" in options else ["-map", "0", *options] for name, options in CONTAINERS.items()}
    outputs = [word for name, options in maps.items() for word in (*options, folder / name)]
    ffmpeg("-i", source, "-f", "lavfi", "-i", "color=s=32x32:d=4", *outputs)
    fields = "sample_count -i 64000\nsample_n_bytes -i 2\nchannel_count -i 1\nsample_rate -i 16000\n"
    header = f"NIST_1A\n   1024\n{fields}sample_byte_format -s2 01\nend_head\n".encode().ljust(1024)
    (folder / "a.sph").write_bytes(header + (voice * 32768).astype("<i2").tobytes())
    return folder


def wav(audio, rate=16_000, stated=None, after=b""):
    samples = (audio * 32768).astype("<i2").tobytes()
    size = len(samples) if stated is None else stated
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16)
    riff_size = min(size + 36 + len(after), 2**32 - 1)
    return (
        struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE") + form + struct.pack("<4sI", b"data", size) + samples + after
    )


def written(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ALL)
def test_a_cut_is_never_real_in_any_container_that_states_a_length(monitor, containers, tmp_path, name):
    whole, content = monitor.scan(containers / name), (containers / name).read_bytes()
    assert (whole.verdict, whole.problems) == ("real", [])
    cut = monitor.scan(written(tmp_path / name, content[: len(content) * 2 // 3]))
    assert (cut.verdict, "truncated" in cut.explanation) == ("uncertain", True)


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("name", ["a.wav", "rf64.wav", "a.au", "a.sph", "a.mka", "a.flv", "a.wma", "a.mp3"])
def test_a_cut_shows_however_the_file_arrives(containers, tmp_path, name, way):
    content = (containers / name).read_bytes()
    for size, is_cut in ((len(content), False), (len(content) * 2 // 3, True)):
        with delivered(written(tmp_path / name, content[:size]), way) as source:
            assert bool(heard(source)[1]) == is_cut


@pytest.mark.parametrize("name", ALL)
def test_containers_written_end_to_end_are_all_heard(containers, tmp_path, name):
    audio, problem = heard(written(tmp_path / name, (containers / name).read_bytes() * 3))
    assert (len(audio) / 16_000, problem) == (pytest.approx(12, abs=0.4), None)


@pytest.mark.parametrize("way", WAYS)
def test_wav_chunks_are_joined_without_their_headers_and_tags_whatever_their_rate(voice, tmp_path, way):
    tag = b"LIST" + struct.pack("<I", 1000) + b"INFO".ljust(1000, b"x")
    content = wav(voice[:700]) + wav(voice[700:], after=tag) + wav(voice[:8000], 8000, after=tag)
    with delivered(written(tmp_path / "a.wav", content), way) as source:
        audio, problem = heard(source)
    assert (len(audio), problem) == (80_000, None)
    np.testing.assert_allclose(audio[:64_000], voice, atol=1e-4)


def test_wav_chunks_from_a_server_that_states_no_length_are_all_heard(voice):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + wav(voice) * 2)

    with serving(Handler) as url:
        assert len(heard(url)[0]) == pytest.approx(2 * len(voice), abs=30)


def test_ctrl_c_ends_a_read_from_a_silent_pipe(voice):
    reading, writing = os.pipe()
    os.write(writing, wav(voice)[:60_000])
    threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            heard(f"/dev/fd/{reading}")
    finally:
        signal.signal(signal.SIGUSR1, earlier)
        os.close(reading)
        os.close(writing)


def test_a_fake_after_the_first_chunk_is_found(monitor, tmp_path):
    content = wav(scripted("speech", 10)) + wav(scripted("speech", 8, fake=True))
    result = monitor.scan(written(tmp_path / "joined.wav", content))
    assert (result.verdict, result.duration_s, result.findings[0].start_s) == ("fake", 18, pytest.approx(10, abs=0.5))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("stated", [0, 2, 40_000, 2_000_000_000, 0x7F00_0000, 0x7FFF_F000, 0xFFFF_FFFF])
def test_a_stale_or_made_up_size_loses_nothing_and_is_no_problem(voice, tmp_path, stated, way):
    with delivered(written(tmp_path / "a.wav", wav(voice, stated=stated)), way) as source:
        audio, problem = heard(source)
    np.testing.assert_allclose(audio, voice, atol=1e-4)
    assert problem is None


def test_a_large_size_that_is_not_round_is_believed(voice, tmp_path):
    assert "truncated" in heard(written(tmp_path / "a.wav", wav(voice, stated=1_987_654_320)))[1]


@pytest.mark.parametrize("after", [bytes(100_000), b"TAG".ljust(128), b"ID3\4\0\0\0\0\x08\0".ljust(1034, b"x")])
def test_padding_and_tags_are_not_audio(voice, tmp_path, after):
    assert len(heard(written(tmp_path / "a.wav", wav(voice) + after))[0]) == len(voice)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("ul", ["-ar", 8000, "-f", "mulaw"]),
        ("ALAW", ["-ar", 8000, "-f", "alaw"]),
        ("sw", ["-ar", 8000, "-f", "s16le"]),
        ("sln16", ["-f", "s16le"]),
        ("sln48", ["-ar", 48_000, "-f", "s16le"]),
        ("g726-32", ["-ar", 8000, "-f", "g726le"]),
        ("gsm", ["-ar", 8000, "-f", "gsm"]),
        ("sln", ["-f", "wav"]),
    ],
)
def test_a_headerless_file_takes_its_codec_and_rate_from_its_extension(containers, voice, tmp_path, suffix, options):
    ffmpeg("-i", containers / "source.wav", *options, path := tmp_path / f"call.{suffix}")
    for way in WAYS:
        with delivered(path, way) as source:
            audio, problem = heard(source, name=path.name)
        assert (len(audio), problem) == (len(voice), None)
        assert likeness(audio, voice) > 0.9


def test_vox_is_four_bits_a_sample_and_raw_is_not_guessed(monitor, voice, tmp_path):
    assert len(heard(written(tmp_path / "a.vox", b"\x19" * 8000))[0]) == 32_000
    with pytest.raises(InputError, match=r"extension must name its codec"):
        monitor.scan(written(tmp_path / "a.raw", wav(voice)[44:]))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.webm", "libopus"), ("a.mp4", "aac"), ("a.flv", "aac"), ("a.ts", "aac")]
)
def test_time_follows_the_timestamps_through_a_mute(monitor, tmp_path, name, codec):
    source = write_audio(tmp_path / "a.wav", np.concatenate([scripted("speech", 6), scripted("speech", 8, fake=True)]))
    muted = ["-af", "asetpts='PTS+gte(T,3)*60/TB'", "-c:a", codec, "-muxdelay", 0]
    ffmpeg("-i", source, *muted, tmp_path / name)
    result = monitor.scan(tmp_path / name)
    assert (result.verdict, result.problems, result.not_analysed_s) == ("fake", [], 0)
    assert (result.findings[0].start_s, result.duration_s) == pytest.approx((66, 74), abs=0.5)


@pytest.mark.parametrize("name", ["a.mka", "a.opus", "a.flv", "a.flac", "fragments.mp4"])
def test_time_that_damage_took_is_not_a_mute(monitor, containers, tmp_path, name):
    content = bytearray((containers / name).read_bytes())
    content[len(content) * 2 // 5 : len(content) * 3 // 5] = bytes(len(content) * 3 // 5 - len(content) * 2 // 5)
    assert monitor.scan(written(tmp_path / name, content)).verdict == "uncertain"


@pytest.mark.parametrize(
    ("magic", "speech", "noise"), [(b"#!AMR\n", (7, 31), (8, 5)), (b"#!AMR-WB\n", (2, 32), (9, 5))], ids=["nb", "wb"]
)
def test_amr_keeps_the_pauses_that_silence_suppression_left_out(monitor, tmp_path, magic, speech, noise):
    def frame(kind, size):
        return bytes([kind << 3 | 4]) + np.random.default_rng(kind).bytes(size)

    pause = (frame(*noise) + frame(15, 0) * 9) * 15
    ffmpeg(
        "-i", written(tmp_path / "a.amr", magic + (frame(*speech) * 50 + pause) * 5), "-c", "copy", tmp_path / "a.3gp"
    )
    for name in ("a.amr", "a.3gp"):
        result = monitor.scan(tmp_path / name)
        assert (result.duration_s, result.not_analysed_s, result.problems) == (20, 0, [])
        seconds = heard(tmp_path / name)[0].reshape(20, -1)[:, 200:-200]
        assert list(seconds.any(axis=1)) == [True, False, False, False] * 5
