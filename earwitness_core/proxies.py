"""Which proxy, if any, an outgoing HTTP request goes through."""

import ipaddress
import socket
from urllib.request import getproxies_environment, proxy_bypass

from yarl import URL

from earwitness_core.errors import SettingsError


def proxy_for(url: URL) -> URL | None:
    """From `http_proxy`, `https_proxy` and `no_proxy`. It may block on DNS.

    aiohttp's `trust_env` would also send loopback traffic to the proxy, and add passwords from ~/.netrc.
    """
    text, host = getproxies_environment().get(url.scheme), url.raw_host or ""
    if not text or proxy_bypass(f"{host}:{url.port}") or _is_this_machine(host):
        return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise SettingsError(f"{url.scheme}_proxy must be an http:// or https:// URL")
    return proxy


def _is_this_machine(host: str) -> bool:
    if f".{host}".rstrip(".").endswith(".localhost"):
        return True
    try:
        found = [ipaddress.ip_address(address[0]) for *_, address in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):  # behind a proxy, often only the proxy can resolve names
        return False
    addresses = [getattr(address, "ipv4_mapped", None) or address for address in found]
    return any(address.is_loopback or address.is_unspecified for address in addresses)
