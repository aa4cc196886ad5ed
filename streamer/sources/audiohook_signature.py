"""Checks the API key and the HTTP message signature with which Genesys opens an AudioHook session."""

import base64
import hmac
import re
import time

from aiohttp import web

from earwitness_core.settings.ingest import AudioHookSettings
from streamer.net.access import same_secret

_COVERED = {"@request-target", "@authority", "x-api-key"} | {
    f"audiohook-{name}-id" for name in ("organization", "session", "correlation")
}
_MAX_AGE_S, _CLOCK_SKEW_S = 10, 5
_SHORTEST_NONCE = 22
_INPUT = re.compile(r'([a-z0-9_.*-]+)=(\(([^()]*)\)((?:;[a-z]+=(?:"[^"]*"|\d{1,15}))+))')
_PARAMETER = re.compile(r';([a-z]+)=(?:"([^"]*)"|(\d+))')


class SignatureCheck:
    def __init__(self, settings: AudioHookSettings) -> None:
        self._settings = settings
        self._nonces: dict[str, float] = {}

    def is_signed(self, request: web.Request) -> bool | None:
        """None if no key is configured. A signature is good for one connection."""
        key, secret = self._settings.api_key, self._settings.client_secret
        if not key:
            return None
        if not same_secret(request.headers.get("X-API-KEY", ""), key):
            return False
        if not secret:
            return True
        described = _INPUT.match(request.headers.get("Signature-Input", ""))
        if not described:
            return False
        label, description, names, parameter_text = described.groups()
        components = re.findall(r'"([^"]+)"', names)
        parameters = {name: text or number for name, text, number in _PARAMETER.findall(parameter_text)}
        derived = {"@request-target": request.raw_path, "@authority": request.host}
        lines = [f'"{name}": {derived.get(name) or request.headers.get(name, "").strip()}' for name in components]
        signed = "\n".join([*lines, f'"@signature-params": {description}']).encode(errors="replace")
        digest = hmac.digest(base64.b64decode(secret.get_secret_value()), signed, "sha256")
        expected = f"{label}=:{base64.b64encode(digest).decode()}:"
        return (
            any(same_secret(given.strip(), expected) for given in request.headers.get("Signature", "").split(","))
            and set(components) >= _COVERED
            and same_secret(parameters.get("keyid", ""), key)
            and self._is_fresh(parameters)
        )

    def _is_fresh(self, parameters: dict[str, str]) -> bool:
        now, nonce = time.time(), parameters.get("nonce", "")
        created, expires = parameters.get("created", ""), parameters.get("expires", "9" * 15)
        if not (created.isdecimal() and expires.isdecimal()) or len(nonce) < _SHORTEST_NONCE or nonce in self._nonces:
            return False
        self._nonces = {used: until for used, until in self._nonces.items() if until > now}
        self._nonces[nonce] = until = min(int(created) + _MAX_AGE_S, int(expires))
        return int(created) - _CLOCK_SKEW_S <= now < until
