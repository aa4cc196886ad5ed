"""Fetches the playlists, keys and segments of HLS for FFmpeg, which gives none of its TLS options to those requests."""

import io
import re
import ssl
import string
from collections.abc import Callable, Mapping
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import Any
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urljoin, urlsplit

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from earwitness_core.errors import InputError
from streamer.media.renditions import audio_only
from streamer.media.tls import PRIVATE_CA_HINT
from streamer.media.urls import OPEN_TIMEOUT_S, proxy_of

HLS_OPTIONS = {"protocol_whitelist": "none", "http_persistent": "0", "http_multiple": "0"}
"""FFmpeg then makes no connection of its own and reads no file, so a segment may have any extension, or none."""
HLS_OPTIONS |= {"extension_picky": "0", "allowed_extensions": "ALL", "allowed_segment_extensions": "ALL"}

_MOST_HELD_MB = 64
_ENCRYPTED, _PLAYLIST = "crypto+", b"#EXTM3U"
_LINKS = re.compile(r'(?<=URI=")[^"]+|^[^#\s][^\r\n]*', re.MULTILINE)
_FAILURES = (OSError, HTTPException, ValueError, InputError)


class _Segment:
    """Read as it arrives. An error ends it, since PyAV would end the whole stream."""

    def __init__(self, start: bytes, response: HTTPResponse, note: Callable[[Exception], None]) -> None:
        self._start, self._response, self._note = io.BytesIO(start), response, note

    def read(self, size: int) -> bytes:
        try:
            data = self._start.read(size) or self._response.read1(size)
            if not data and self._response.length:
                raise IncompleteRead(data)
        except _FAILURES as error:
            self._note(error)
            return b""
        return data

    def close(self) -> None:
        self._response.close()


class _Proxies(request.ProxyHandler):
    def proxy_open(self, req: request.Request, proxy: str, type: str) -> Any:
        return super().proxy_open(req, proxy, type) if proxy_of(req.full_url) else None


class HlsFetcher:
    def __init__(self) -> None:
        self.failure: str | None = None
        """Why the latest request that failed did so, without its URL."""
        self._passwords, self._opener = request.HTTPPasswordMgrWithDefaultRealm(), request.OpenerDirector()
        self._opener.addheaders = [("User-Agent", "Earwitness")]
        # Unlike the default opener, it has no handlers for files or FTP.
        for handler in (
            _Proxies(),
            request.HTTPHandler(),
            request.HTTPSHandler(context=ssl.create_default_context()),
            request.UnknownHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPRedirectHandler(),
            request.HTTPBasicAuthHandler(self._passwords),
            request.HTTPDigestAuthHandler(self._passwords),
            request.HTTPErrorProcessor(),
            request.HTTPDefaultErrorHandler(),
        ):
            self._opener.add_handler(handler)

    def open(self, url: str, _flags: int, options: Mapping[str, str]) -> io.BytesIO | _Segment:
        """For PyAV's `io_open`. What cannot be fetched is empty, so that FFmpeg goes on to the next segment."""
        try:
            response = self._get(url.removeprefix(_ENCRYPTED), options)
            if url.startswith(_ENCRYPTED):
                return io.BytesIO(_decrypted(_rest(response), options["key"], options["iv"]))
            if (start := response.read(len(_PLAYLIST))) == _PLAYLIST:
                return io.BytesIO(_rewritten(start + _rest(response), response.url))
            return _Segment(start, response, self._note)
        except _FAILURES as error:
            self._note(error)
            return io.BytesIO()

    def _get(self, url: str, options: Mapping[str, str]) -> HTTPResponse:
        parts = urlsplit(quote(url, safe=string.punctuation, errors="surrogateescape"))
        host = parts.netloc.rpartition("@")[2]
        if parts.username is not None:
            secrets = unquote(parts.username), unquote(parts.password or "")
            self._passwords.add_password(None, f"{parts.scheme}://{host}", *secrets)
        offset, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        headers = {"Range": f"bytes={offset}-{end - 1}"} if end else {}
        asked = request.Request(parts._replace(netloc=host).geturl(), headers=headers)
        response: HTTPResponse = self._opener.open(asked, timeout=OPEN_TIMEOUT_S)
        if offset and response.status != 206:
            raise InputError("the server ignores byte ranges")
        return response

    def _note(self, error: Exception) -> None:
        cause = error.reason if isinstance(error, URLError) and isinstance(error.reason, OSError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            self.failure = f"a TLS certificate is not trusted ({cause.verify_message}); {PRIVATE_CA_HINT}"
        elif isinstance(cause, HTTPError):
            self.failure = f"the server returned {cause.code}"
        elif isinstance(cause, TimeoutError):
            self.failure = "no data arrived in time"
        elif isinstance(cause, InputError):
            self.failure = str(cause)
        else:  # other messages may repeat the URL
            self.failure = getattr(cause, "strerror", None) or "a link or an answer is malformed or incomplete"


def _rest(response: HTTPResponse) -> bytes:
    with response:
        data = response.read(_MOST_HELD_MB << 20)
        if response.read(1):
            raise InputError(f"a playlist or an encrypted segment is larger than {_MOST_HELD_MB} MB")
    return data


def _decrypted(data: bytes, key: str, iv: str) -> bytes:
    decryptor = Cipher(algorithms.AES(bytes.fromhex(key)), modes.CBC(bytes.fromhex(iv))).decryptor()
    unpadder = PKCS7(128).unpadder()
    return unpadder.update(decryptor.update(data) + decryptor.finalize()) + unpadder.finalize()


def _rewritten(playlist: bytes, url: str) -> bytes:
    """FFmpeg is not told of redirects, so it would resolve links against the address that it asked for."""
    text = playlist.decode(errors="surrogateescape")
    return _LINKS.sub(lambda link: urljoin(url, link[0]), audio_only(text)).encode(errors="surrogateescape")
