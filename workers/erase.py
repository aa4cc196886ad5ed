"""Removes what the workers keep about one stream."""

import re

from nats.js import JetStreamContext

from earwitness_core.errors import InputError
from earwitness_core.messages import NAME_PATTERN
from earwitness_core.nats import subjects
from workers.track.checkpoints import Checkpoints


async def erase_stream(js: JetStreamContext, stream_id: str) -> int:
    """Purges its clips, events and tracker state, and returns the number of legs that it had.

    A stream that is still sending starts afresh, with a gap for all that came before.
    """
    if not re.fullmatch(NAME_PATTERN, stream_id):  # a wildcard would purge every stream
        raise InputError(f"{stream_id!r} is not a stream id")
    await js.purge_stream(subjects.CLIPS, subject=subjects.clips(stream_id))
    legs = await (await Checkpoints.open(js)).erase(stream_id)
    await js.purge_stream(subjects.EVENTS, subject=subjects.events(stream_id))
    return legs
