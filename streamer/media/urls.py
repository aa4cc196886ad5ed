"""What a source's URL means: how FFmpeg opens it, whether it listens, and how it is named without its secrets."""

import ipaddress
from pathlib import Path
from urllib.parse import SplitResult, parse_qs, urlsplit

from yarl import URL

from earwitness_core.errors import InputError
from earwitness_core.proxies import proxy_for

# The protocols that each kind of URL may reach, so that a playlist or a redirect cannot read local files.
_TLS = "tcp,tls,httpproxy"
_WEB, _RTMP, _RTSP = f"http,https,crypto,{_TLS}", f"rtmp,rtmps,{_TLS}", f"rtp,udp,{_TLS}"
_PROTOCOLS = {"http": _WEB, "https": _WEB, "rtmp": _RTMP, "rtmps": _RTMP, "rtsp": _RTSP, "rtsps": _RTSP}
_PROTOCOLS |= {"udp": "udp", "rtp": "rtp,udp", "srt": "srt"}

OPEN_TIMEOUT_S = 15.0
_DATAGRAM_TIMEOUT_S, _PLAYLIST_TIMEOUT_S = 5.0, 30.0


class NothingArrivedError(InputError):
    """The wait for a source's first audio ran out."""


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source and scheme_of(source) in _PROTOCOLS


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def display_name(source: str | Path) -> str:
    """The source as results and logs name it: a URL loses its credentials, its query and its RTMP stream key."""
    # A file name need not be valid UTF-8, but JSON and terminals need it to be.
    text = str(source).encode(errors="replace").decode()
    if not (isinstance(source, str) and scheme_of(text).isalnum() and "://" in text):
        return text
    try:
        url = _split(text)
    except InputError:
        return "(malformed URL)"
    if url.port is not None and "@" in url.path + url.query + url.fragment and "@" not in url.netloc:
        return f"{url.scheme}://(hidden)"  # the port may be the start of a password with an unescaped / ? or #
    path = url.path.rpartition("/")[0] if url.scheme.startswith("rtmp") else url.path
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path.rpartition('@')[2].partition(';')[0]}"


def server_name(url: str) -> str:
    """Without the path too, since providers put tokens there."""
    return "/".join(display_name(url).split("/")[:3])


def is_listener(url: str) -> bool:
    """Whether the source waits for a sender."""
    parts = _split(url)
    query = parse_qs(parts.query)
    if parts.scheme == "srt":
        return query.get("mode", ["caller"])[-1] != "caller"
    return parts.scheme in ("udp", "rtp") or (parts.scheme == "rtmp" and query.get("listen") == ["1"])


def check_url(url: str) -> None:
    """Refuses a listener that anyone on the network could send to."""
    parts = _split(url)
    if not is_listener(url) or is_loopback(parts.hostname or ""):
        return
    query = parse_qs(parts.query)
    if parts.scheme == "rtmp":
        raise InputError("an RTMP listener cannot check its sender, so it listens on loopback only; use SRT or WHIP")
    if parts.scheme == "srt" and "passphrase" not in query:
        raise InputError("beyond loopback, an SRT listener needs &passphrase=")
    if parts.scheme != "srt" and "sources" not in query:
        raise InputError("beyond loopback, this listener needs its senders' addresses, as in ?sources=192.0.2.7")


def ffmpeg_input(url: str) -> tuple[str, dict[str, str]]:
    """The URL as FFmpeg takes it, and its options."""
    check_url(url)
    parts, target = _split(url), f"{scheme_of(url)}:{url.partition(':')[2]}"
    options = {"protocol_whitelist": _PROTOCOLS[parts.scheme], "analyzeduration": "500000"}
    if parts.scheme in ("http", "https", "rtmps"):
        options["http_proxy"] = proxy_of(url)
    if parts.scheme.startswith("rtsp"):
        options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "audio"}
    elif parts.scheme in ("udp", "rtp"):
        options |= {"overrun_nonfatal": "1"}
        if parts.hostname and not _is_multicast(parts.hostname):
            options["localaddr"] = parts.hostname  # otherwise FFmpeg listens on every address
    elif parts.scheme == "rtmp" and is_listener(url):
        target, options["listen"] = target.partition("?")[0], "1"
    return target, options


def read_timeout_s(url: str) -> float:
    """How long the source may send nothing before it counts as lost."""
    parts = _split(url)
    if parts.scheme in ("udp", "rtp", "srt"):
        return _DATAGRAM_TIMEOUT_S
    return _PLAYLIST_TIMEOUT_S if parts.path.lower().endswith(".m3u8") else OPEN_TIMEOUT_S


def proxy_of(url: str) -> str:
    """Empty if there is none. By itself, FFmpeg would take `http_proxy` for TLS too, and ignore `https_proxy`."""
    parts = _split(url)
    try:
        server = URL(f"{'http' if parts.scheme == 'http' else 'https'}://{parts.netloc.rpartition('@')[2]}")
    except ValueError:
        raise InputError("the URL is malformed") from None
    proxy = proxy_for(server)
    if proxy and proxy.scheme != "http":
        raise InputError("audio can be fetched only through an http:// proxy")
    return str(proxy or "")


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise InputError("the URL is malformed; write / ? # and @ in a password as %2F %3F %23 and %40") from None
    return parts


def _is_multicast(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_multicast
    except ValueError:
        return False
