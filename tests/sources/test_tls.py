"""Every connection behind a URL verifies its server, and HLS, which is fetched apart for that, loses nothing by it."""

import base64
import re
import shutil
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest

from earwitness_core.errors import InputError
from streamer.media.decode import Decoder, read_mono
from tests.sources.rig import needs
from tests.support import cli, json_lines, write_audio

pytestmark = needs("ffmpeg", "openssl")

LOCAL = "DNS:localhost,IP:127.0.0.1"
BAD = ["self-signed", "wrong-host"]
PASSWORD = "Basic " + base64.b64encode(b"me:hunter2@").decode()
ROUTES = {
    "file": "{server}/a.wav",
    "redirect": "{good}/to/{server}/a.wav",
    "redirect from plain": "{plain}/to/{server}/a.wav",
    "playlist": "{server}/ts/a.m3u8",
    "segments": "{good}/links-to/{server}/ts/a.m3u8",
    "segments of a plain playlist": "{plain}/links-to/{server}/ts/a.m3u8",
    "redirected playlist": "{good}/to/{server}/ts/a.m3u8",
    "variant": "{good}/links-to/{server}/ts/master.m3u8",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, verb, rest = [*unquote(self.path).split("/", 2), ""][:3]
        if verb == "to":
            return self.answer(302, headers={"Location": rest, "Set-Cookie": "seen=1; Path=/"})
        if verb == "links-to":
            base, kind, name = rest.rsplit("/", 2)
            text = (self.server.folder / kind / name).read_text()
            return self.answer(200, re.sub(r"(?m)^(?=\w)", f"{base}/{kind}/", text).encode())
        if verb == "password" and self.headers["Authorization"] != PASSWORD:
            return self.answer(401, headers={"WWW-Authenticate": 'Basic realm="radio"'})
        if verb == "cookie" and "seen=1" not in self.headers.get("Cookie", ""):
            return self.answer(403)
        file = self.server.folder / (rest if verb in ("password", "cookie") else unquote(self.path[1:]))
        if not file.is_file():
            return self.answer(404)
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.answer(206, file.read_bytes()[int(span[1]) : int(span[2]) + 1])
        return self.answer(200, file.read_bytes())

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    leaf, signed = ["-addext", "basicConstraints=CA:FALSE"], ["-CA", "ca.pem", "-CAkey", "ca.key"]
    for name, options in {
        "ca": ["-addext", "keyUsage=keyCertSign"],
        "good": [*leaf, "-addext", f"subjectAltName={LOCAL}", *signed],
        "wrong-host": [*leaf, "-addext", "subjectAltName=DNS:other.example", *signed],
        "self-signed": [*leaf, "-addext", f"subjectAltName={LOCAL}"],
    }.items():
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def context_of(keys, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / f"{name}.pem", keys / f"{name}.key")
    return context


@pytest.fixture(scope="module")
def media(real, tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    wav = write_audio(folder / "a.wav", real[:96_000])
    for kind, options in {
        "ts": ["-master_pl_name", "master.m3u8"],
        "fmp4": ["-hls_segment_type", "fmp4"],
        "ranges": ["-hls_flags", "single_file"],
        "fmp4-ranges": ["-hls_segment_type", "fmp4", "-hls_flags", "single_file"],
        "encrypted": ["-hls_enc", "1", "-hls_enc_key", "sixteen-byte-key"],
        "spaced": ["-hls_segment_filename", "é %d.ts"],
    }.items():
        (folder / kind).mkdir()
        command = ["ffmpeg", "-loglevel", "error", "-i", wav, "-c", "aac", "-b:a", "48k", "-hls_time", "1"]
        subprocess.run([*command, "-hls_list_size", "0", *options, "a.m3u8"], cwd=folder / kind, check=True)
    return folder


@pytest.fixture(scope="module")
def servers(keys, media):
    urls = {}
    with ExitStack() as stack:
        for name in ("plain", "good", *BAD):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if name != "plain":
                server.socket = context_of(keys, name).wrap_socket(server.socket, server_side=True)
            server.folder, server.handle_error = media, lambda *_: None
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            urls[name] = f"{'http' if name == 'plain' else 'https'}://localhost:{server.server_port}"
        yield urls


@pytest.fixture(autouse=True)
def trusted(keys, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "ca.pem"))


def duration_s(url):
    decoder = Decoder(url)
    samples = sum(map(len, decoder))
    assert decoder.cut_short is None
    return round(samples / 16_000)


@pytest.mark.parametrize("route", ROUTES)
def test_a_good_certificate_is_accepted(servers, route):
    assert duration_s(ROUTES[route].format(server=servers["good"], **servers)) == 6


@pytest.mark.parametrize("server", BAD)
@pytest.mark.parametrize("route", ROUTES)
def test_a_bad_certificate_is_refused(servers, route, server):
    with pytest.raises(InputError, match=r"TLS certificate is not trusted.*SSL_CERT_FILE"):
        read_mono(ROUTES[route].format(server=servers[server], **servers))


@pytest.mark.parametrize("route", ["file", "segments of a plain playlist"])
def test_only_the_trust_store_and_the_named_file_are_trusted(servers, keys, route, tmp_path, monkeypatch):
    good, self_signed = (ROUTES[route].format(server=servers[name], **servers) for name in ("good", "self-signed"))
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(InputError, match="not trusted"):
        read_mono(good)
    shutil.copy(keys / "ca.pem", tmp_path)
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(keys / "self-signed.pem"))
    assert duration_s(good) == duration_s(self_signed) == 6


@pytest.mark.parametrize("server", ["good", *BAD])
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
def test_nothing_is_said_to_a_server_that_is_not_verified(keys, scheme, host, server):
    def listen():
        with suppress(OSError), context_of(keys, server).wrap_socket(listener.accept()[0], server_side=True) as peer:
            return peer.recv(100)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        heard = pool.submit(listen)
        with pytest.raises(InputError):
            Decoder(f"{scheme}://{host}:{listener.getsockname()[1]}/live/key")
        assert bool(heard.result()) == (server == "good")


def test_scan_fails_the_unverified_url_alone(servers):
    done = cli("scan", f"{servers['wrong-host']}/a.wav", f"{servers['plain']}/a.wav", "--json")
    refused, scanned = json_lines(done.stdout)
    assert ("not trusted" in refused["error"], scanned["duration_s"], done.stderr.strip()) == (True, 6, "")


@pytest.mark.parametrize("kind", ["ts", "fmp4", "ranges", "fmp4-ranges", "encrypted", "spaced"])
def test_every_form_of_hls_gives_the_same_audio(servers, media, kind):
    plain = media / ("fmp4" if "fmp4" in kind else "ts") / "a.m3u8"
    np.testing.assert_array_equal(read_mono(f"{servers['plain']}/to/{servers['good']}/{kind}/a.m3u8"), read_mono(plain))


def test_hls_keeps_its_password_and_its_cookies(servers):
    good = servers["good"]
    assert duration_s(good.replace("//", "//me:hunter2%40@") + "/password/ts/a.m3u8") == 6
    assert duration_s(f"{good}/to//cookie/ts/a.m3u8") == 6


@pytest.mark.parametrize(
    ("link", "cause"),
    [("{self-signed}/ts/a2.ts", "not trusted"), ("gone.ts?hunter2", "404"), ("file://{media}/ts/a2.ts", "link")],
)
def test_a_segment_that_cannot_be_had_is_a_gap(servers, media, link, cause):
    playlist = (media / "ts/a.m3u8").read_text().replace("a2.ts", link.format(media=media, **servers))
    (media / "ts/holed.m3u8").write_text(playlist)
    decoder = Decoder(f"{servers['good']}/ts/holed.m3u8")
    is_lost = np.isnan(np.concatenate(list(decoder))[8_000::16_000, 0])
    assert is_lost.tolist() == [False, False, True, False, False, False]
    assert cause in decoder.cut_short and "hunter2" not in decoder.cut_short


def test_no_other_format_follows_links(servers, media):
    (media / "list.ffconcat").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(InputError, match="not audio in a known format"):
        Decoder(f"{servers['plain']}/list.ffconcat")
