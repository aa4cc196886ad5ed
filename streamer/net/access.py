"""Who may send audio."""

import hmac
import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web
from pydantic import SecretStr

from earwitness_core.errors import SettingsError
from earwitness_core.settings.ingest import Address, IngestSettings
from streamer.media.urls import is_loopback

NOT_LISTED = "its address is not in ingest.allow"

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")


def same_secret(given: str, secret: SecretStr | str) -> bool:
    known = secret if isinstance(secret, str) else secret.get_secret_value()
    return hmac.compare_digest(given.encode(errors="replace"), known.encode(errors="replace"))


class Access:
    def __init__(self, settings: IngestSettings) -> None:
        self._settings = settings
        self.admits_address = lru_cache(4096)(self._admits_address)

    @property
    def guards_http(self) -> bool:
        """Whether some HTTP endpoint can authenticate another machine."""
        settings = self._settings
        return any((settings.token, settings.allow, settings.twilio.auth_token, settings.audiohook.api_key))

    @contextmanager
    def binding(self, setting: str, address: Address) -> Iterator[None]:
        """Around the start of a listener whose protocol has no credentials."""
        if not is_loopback(address.host) and not self._settings.allow:
            raise SettingsError(f"{setting}: beyond loopback, ingest.allow must list the senders' addresses")
        try:
            yield
        except OSError as error:
            raise SettingsError(
                f"{setting}: cannot listen on {address.host}:{address.port}: {error.strerror}"
            ) from error

    def refusal(self, request: web.Request, is_signed: bool | None = None) -> tuple[int, str] | None:
        """The status and the reason. `is_signed` is None where no vendor's secret is configured."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        known = self._settings.token
        if is_signed or (known and scheme.lower() == "bearer" and same_secret(token.strip(), known)):
            return None
        if is_signed is not None:
            return 401, "its signature or key is missing or wrong"
        if known:
            return 401, "it needs the header 'Authorization: Bearer' with ingest.token"
        if "Origin" in request.headers and not self.admits_origin(request):
            return 403, "it comes from a website that is not in ingest.origins"
        if _is_local(request) or self._is_listed(request.remote or ""):
            return None
        return 403, "another machine, a proxy or a tunnel needs ingest.token, the vendor's secret or ingest.allow"

    def admits_origin(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin", "").lower()
        is_listed = any(origin == listed.lower().rstrip("/") for listed in self._settings.origins)
        return is_listed or (is_loopback(_host_of(origin)) and _is_local(request))

    def _admits_address(self, host: str) -> bool:
        return is_loopback(host) or self._is_listed(host)

    def _is_listed(self, host: str) -> bool:
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._settings.allow)


def _is_local(request: web.Request) -> bool:
    """A tunnel connects from loopback too, and so does a browser on a website whose name resolves to it."""
    is_direct = not any(header in request.headers for header in _PROXY_HEADERS)
    return is_direct and is_loopback(request.remote or "") and is_loopback(_host_of(f"//{request.host}"))


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
