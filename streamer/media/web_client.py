"""HTTP requests that are made here and not by FFmpeg, which keeps what lies around the audio to itself."""

import re
import ssl
import string
from collections.abc import Mapping
from http.client import BadStatusLine, HTTPConnection, HTTPResponse
from typing import Any
from urllib import request
from urllib.parse import quote, unquote, urlsplit

from streamer.media.urls import OPEN_TIMEOUT_S, proxy_of

_ICY_STATUS = re.compile(r"ICY ([1-9][0-9]{2})\b(.*)")
_LONGEST_STATUS = 1024


class WebResponse(HTTPResponse):
    """SHOUTcast 1 speaks HTTP/1.0, but answers `ICY 200 OK`."""

    is_icy = False

    def _read_status(self) -> tuple[str, int, str]:
        if not self.fp.peek(1).startswith(b"I"):
            return super()._read_status()  # type: ignore[misc, no-any-return]
        if not (found := _ICY_STATUS.match(line := self.fp.readline(_LONGEST_STATUS).decode("latin-1"))):
            raise BadStatusLine(line)
        self.is_icy = True
        return "HTTP/1.0", int(found[1]), found[2]


class _Connection(HTTPConnection):
    response_class = WebResponse


class _PlainHttp(request.HTTPHandler):
    def http_open(self, req: request.Request) -> HTTPResponse:
        return self.do_open(_Connection, req)


class _Proxies(request.ProxyHandler):
    def proxy_open(self, req: request.Request, proxy: str, type: str) -> Any:
        return super().proxy_open(req, proxy, type) if proxy_of(req.full_url) else None


class WebClient:
    def __init__(self) -> None:
        self._passwords, self._opener = request.HTTPPasswordMgrWithDefaultRealm(), request.OpenerDirector()
        self._opener.addheaders = [("User-Agent", "Earwitness")]
        # Unlike the default opener, it has no handlers for files or FTP.
        for handler in (
            _Proxies(),
            _PlainHttp(),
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

    def get(self, url: str, headers: Mapping[str, str]) -> HTTPResponse:
        parts = urlsplit(quote(url, safe=string.punctuation, errors="surrogateescape"))
        host = parts.netloc.rpartition("@")[2]
        if parts.username is not None:
            secrets = unquote(parts.username), unquote(parts.password or "")
            self._passwords.add_password(None, f"{parts.scheme}://{host}", *secrets)
        asked = request.Request(parts._replace(netloc=host).geturl(), headers=dict(headers))
        response: HTTPResponse = self._opener.open(asked, timeout=OPEN_TIMEOUT_S)
        return response
