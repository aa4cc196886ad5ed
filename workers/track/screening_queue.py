"""What a tracker learns from the clips' stream about scores that have not come."""

from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from earwitness_core.errors import MessageError
from earwitness_core.messages import Clip
from earwitness_core.nats import subjects
from earwitness_core.nats.queues import screened_until
from workers.track.leg_state import LegState


async def awaits_screening(js: JetStreamContext, stream_id: str, before_ref: int) -> bool:
    """Whether NATS holds an earlier clip of the stream that the screen workers may not have finished."""
    try:
        first = await js.get_msg(subjects.CLIPS, await screened_until(js) + 1, subjects.clips(stream_id), next=True)
    except NotFoundError:
        return False
    return (first.seq or 0) < before_ref


async def unscored_clips(js: JetStreamContext, state: LegState) -> tuple[bool, int]:
    """Whether the leg's clips are waiting in NATS, and how far they reach, judged by its stream's last clip."""
    try:
        stored = await js.get_msg(subjects.CLIPS, subject=subjects.clips(state.leg.stream_id))
        last = Clip.decode(stored.data or b"")
        if last.leg.key == state.leg.key:
            return last.end_sample > state.next_sample or last.kind == "end", last.end_sample
    except (NotFoundError, MessageError):
        return False, 0
    return await screened_until(js) < (stored.seq or 0), 0
