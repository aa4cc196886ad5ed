"""The TLS and credentials with which this process connects to NATS. Like the logs, they are set once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from earwitness_core.config import load_settings
from earwitness_core.errors import SettingsError
from earwitness_core.settings import NatsSettings

if TYPE_CHECKING:
    import ssl

_chosen: NatsSettings | None = None
_private_urls: set[str] = set()


def use_nats_access(settings: NatsSettings | None) -> None:
    """Until this is called, or after None, the EARWITNESS_* variables apply."""
    global _chosen
    _chosen = settings


@contextmanager
def private_server(url: str) -> Iterator[None]:
    """A server that this process started on loopback takes neither the TLS nor the users of the site's server."""
    _private_urls.add(url)
    try:
        yield
    finally:
        _private_urls.discard(url)


def connection_options(url: str) -> dict[str, Any]:
    if url in _private_urls:
        return {}
    settings = _chosen or load_settings().nats
    for name in ("credentials_file", "tls_ca", "tls_cert", "tls_key"):
        if (path := getattr(settings, name)) and not path.is_file():
            raise SettingsError(f"nats.{name}: {path} is not a file")
    return {
        "user": settings.user,
        "password": settings.password and settings.password.get_secret_value(),
        "token": settings.token and settings.token.get_secret_value(),
        "user_credentials": settings.credentials_file and str(settings.credentials_file),
        "inbox_prefix": settings.inbox_prefix,
        "tls": _tls_context(settings) if settings.tls_ca or settings.tls_cert else None,
    }


def _tls_context(settings: NatsSettings) -> "ssl.SSLContext":
    import ssl

    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
        if settings.tls_cert:
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise SettingsError(
            f"nats.tls_ca, tls_cert and tls_key must be readable, unencrypted PEM files that match: {error}"
        ) from error
    return context
