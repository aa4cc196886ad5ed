"""Finds out at the start, not at the first use, that this NATS user may not write to a store."""

import re

from nats.js import JetStreamContext

from earwitness_core.errors import BusError
from earwitness_core.nats.bus import TRANSIENT


async def require_writable(js: JetStreamContext, *patterns: str) -> None:
    """Tries a write to each whose condition cannot hold, so nothing is stored."""
    if refused := [pattern for pattern in patterns if await _is_refused(js, re.sub(r"[*>]", "probe", pattern))]:
        raise BusError(f"this NATS user may not publish to {' or '.join(refused)}; see deploy/nats/roles.conf")


async def _is_refused(js: JetStreamContext, subject: str) -> bool:
    try:
        await js.publish(subject, stream="NO_SUCH_STREAM")
    except TRANSIENT:
        # The server tells of a refusal on the connection, and leaves the request unanswered.
        return f'permissions violation for publish to "{subject}"'.lower() in str(js._nc.last_error).lower()
    return False
