"""The pages' scripts and styles. Their URLs hold a digest of them all, so a browser may keep them for good."""

import hashlib
from pathlib import Path

from aiohttp import web

from earwitness.reports.html import STATIC as SHARED

_OWN = Path(__file__).parents[1] / "static"
_CONTENT = b"".join(path.read_bytes() for folder in (_OWN, SHARED) for path in sorted(folder.glob("*.*")))

PREFIX = f"/static/{hashlib.sha256(_CONTENT).hexdigest()[:12]}"
routes = [web.static(f"{PREFIX}/shared", SHARED), web.static(PREFIX, _OWN)]
