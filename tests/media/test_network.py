"""What a network source fetches, by which way, and what it shows to other users of the machine."""

import select
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import psutil
import pytest

from earwitness.benchmark.deployment import free_port
from earwitness_core.errors import InputError
from streamer.media.decode import Decoder
from tests.media.support import ffmpeg, heard, serving, serving_folder
from tests.program import wait_for
from tests.scripted.audio import scripted
from tests.sources.rig import needs
from tests.sources.test_tls import keys, media, servers  # noqa: F401
from tests.support import write_audio

pytestmark = needs("ffmpeg", "openssl")

LANGUAGES = "".join(
    f'#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="{group}",NAME="{name}, HD",LANGUAGE="{name}",URI="{name}/a.m3u8?{group}"\n'
    for group in ("high", "low")
    for name in ("eng", "cym")
)


def variant(folder, bandwidth, more=""):
    return f"#EXT-X-STREAM-INF:BANDWIDTH={bandwidth}{more}\n{folder}/a.m3u8\n"


@pytest.fixture(scope="module")
def renditions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("renditions")
    for name in ("eng", "cym", "big", "bare"):
        (folder / name).mkdir()
        voice = write_audio(folder / "a.wav", scripted("speech", 8, fake=name == "cym"))
        picture = ["-f", "lavfi", "-i", "color=s=32x32:d=8", "-c:v", "mpeg2video"] if name == "big" else []
        names = ["-hls_segment_filename", folder / name / "segment%d"] if name == "bare" else []
        ffmpeg(
            "-i", voice, *picture, "-c:a", "aac", "-hls_time", 1, "-hls_list_size", 0, *names, folder / name / "a.m3u8"
        )
    shutil.copytree(folder / "big", folder / "small")
    shutil.copy(folder / "bare/a.m3u8", folder / "bare/live")
    masters = {
        "apart": LANGUAGES + variant("big", 900, ',AUDIO="high"') + variant("small", 200, ',AUDIO="low"'),
        "muxed": variant("big", 900) + variant("small", 200),
        "radio": variant("small", 200, ',CODECS="avc1.4d401f,mp4a.40.2"') + variant("eng", 300, ',CODECS="mp4a.40.2"'),
    }
    for name, text in masters.items():
        (folder / f"{name}.m3u8").write_text(f"#EXTM3U\n{text}")
    return folder


@pytest.mark.parametrize(
    ("master", "fetched", "tracks"),
    [
        ("apart", {"eng", "cym"}, {0: "real", 1: "fake"}),
        ("muxed", {"small"}, {0: "real"}),
        ("radio", {"eng"}, {0: "real"}),
    ],
)
def test_hls_fetches_one_copy_of_each_track_and_no_video_that_it_can_avoid(
    monitor, renditions, master, fetched, tracks
):
    with serving_folder(renditions) as (url, asked):
        result = monitor.scan(f"{url}/{master}.m3u8")
    assert ({one.track: one.verdict for one in result.findings}, result.problems) == (tracks, [])
    segments = [path for path in asked if path.endswith(".ts")]
    assert ({path.split("/")[1] for path in segments}, len(segments)) == (fetched, len(set(segments)))


def test_hls_stops_fetching_a_track_that_was_not_chosen(monitor, renditions):
    with serving_folder(renditions) as (url, asked):
        assert monitor.scan(f"{url}/apart.m3u8", track="cym").verdict == "fake"
    assert "/cym/a7.ts" in asked and "/eng/a4.ts" not in asked


@pytest.mark.parametrize("playlist", ["a.m3u8", "live"])
def test_hls_needs_no_extensions(renditions, playlist):
    with serving_folder(renditions) as (url, _):
        audio, problem = heard(f"{url}/bare/{playlist}")
    assert (len(audio) / 16_000, problem) == (pytest.approx(8, abs=0.2), None)


@pytest.fixture
def proxy(keys, monkeypatch):  # noqa: F811
    """Yields its URL, and the methods that it was asked for. It reaches loopback only."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.relay(int(self.path.rpartition(":")[2]), b"", b"HTTP/1.1 200 OK\r\n\r\n")

        def do_GET(self):
            url = urlsplit(self.path)
            self.relay(url.port, f"GET {url.path} HTTP/1.0\r\n\r\n".encode(), b"")

        def relay(self, port, request, answer):
            asked.append(self.command)
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                server.sendall(request)
                self.wfile.write(answer)
                other = {server: self.connection, self.connection: server}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(65_536):
                    other[end].sendall(data)

    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr("earwitness_core.proxies._is_this_machine", lambda host: False)  # or it would be passed by
    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "ca.pem"))
    with serving(Handler) as url:
        yield url, asked


@pytest.mark.parametrize("path", ["a.wav", "ts/master.m3u8"])
@pytest.mark.parametrize(
    ("variables", "server", "methods"),
    [
        ("http_proxy https_proxy", "good", {"CONNECT"}),
        ("HTTPS_PROXY", "good", {"CONNECT"}),
        ("http_proxy", "good", set()),
        ("http_proxy", "plain", {"GET"}),
        ("http_proxy https_proxy no_proxy", "good", set()),
    ],
)
def test_the_proxy_variables_mean_what_they_do_to_curl(servers, proxy, monkeypatch, path, variables, server, methods):  # noqa: F811
    for name in variables.split():
        monkeypatch.setenv(name, "localhost" if name == "no_proxy" else proxy[0])
    audio, problem = heard(f"{servers[server]}/{path}")
    assert (len(audio) / 16_000, problem, set(proxy[1])) == (pytest.approx(6, abs=0.2), None, methods)


def test_a_certificate_is_verified_through_a_proxy(servers, proxy, monkeypatch):  # noqa: F811
    monkeypatch.setenv("https_proxy", proxy[0])
    with pytest.raises(InputError, match="certificate"):
        Decoder(f"{servers['wrong-host']}/a.wav")
    assert proxy[1] == ["CONNECT"]


def test_an_srt_passphrase_is_on_no_command_line_and_every_track_arrives(tmp_path):
    secret, address = "it's-hunter2-hunter2", f"127.0.0.1:{free_port()}"
    voice = write_audio(tmp_path / "a.wav", scripted("speech", 4))

    def listen():
        decoder = Decoder(f"srt://{address}?mode=listener&passphrase={secret}", "cym")
        return decoder.tracks[0].number, sum(map(len, decoder)) / 16_000

    with ThreadPoolExecutor(1) as pool:
        listening = pool.submit(listen)
        [relay] = wait_for(
            lambda: [one for one in psutil.Process().children() if one.name() == "ffmpeg" and one.net_connections()]
        )
        assert "hunter2" not in repr([relay.cmdline(), relay.environ()])
        tracks = [
            "-f",
            "lavfi",
            "-i",
            "color=s=32x32:d=4",
            "-map",
            0,
            "-map",
            0,
            "-map",
            1,
            "-c:a",
            "aac",
            "-metadata:s:1",
            "language=cym",
            "-f",
            "mpegts",
        ]
        with pytest.raises(subprocess.CalledProcessError):
            ffmpeg("-i", voice, *tracks, f"srt://{address}?passphrase=not-the-passphrase")
        ffmpeg("-re", "-i", voice, *tracks, f"srt://{address}?passphrase={secret}")
        assert listening.result() == (1, pytest.approx(4, abs=0.8))
