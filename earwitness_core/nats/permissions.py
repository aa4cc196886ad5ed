"""Finds out at the start, not at the first use, that this NATS user may not write to a bucket."""

from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.errors import APIError

from earwitness_core.errors import BusError
from earwitness_core.nats import subjects

_NO_SUCH_SEQUENCE = str(2**62)


async def require_writable(js: JetStreamContext, bucket: str) -> None:
    """Tries a write whose condition cannot hold, so nothing is stored."""
    subject = subjects.bucket_key(bucket, "probe")
    try:
        with suppress(APIError):
            await js.publish(subject, headers={"Nats-Expected-Last-Sequence": _NO_SUCH_SEQUENCE})
    except TimeoutError:
        # The server tells of a refusal on the connection, and leaves the request unanswered.
        if f'permissions violation for publish to "{subject}"'.lower() not in str(js._nc.last_error).lower():
            raise
        needed = subjects.bucket_key(bucket, ">")
        raise BusError(
            f"this NATS user may not publish to {needed}; allow it, as deploy/nats/roles.conf does"
        ) from None
