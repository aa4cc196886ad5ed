"""The workers' queues: how a clip enters them, and how much waits in each."""

import structlog
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from earwitness_core.audio import SAMPLE_RATE
from earwitness_core.messages import Clip, Score
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import publish_once
from earwitness_core.nats.erasures import fresh_erasures

log = structlog.get_logger()

QUEUES = {"screen": subjects.CLIPS, "track": subjects.TRACKING, "investigate": subjects.ESCALATIONS}
MAX_BACKLOG = 100
"""Above this, a recording's source waits."""

_CLIPS_PER_ESCALATION = 10
_WARNING_SAMPLES = 300 * SAMPLE_RATE


async def store_clip(js: JetStreamContext, clip: Clip) -> None:
    """Safe to repeat. A leg's end also goes to its tracker, so that it is reported even if all its clips expire."""
    stream_id = clip.leg.stream_id
    if (await fresh_erasures(js)).has_leg(clip.leg):
        if clip.kind == "end" or clip.start_sample // _WARNING_SAMPLES != clip.end_sample // _WARNING_SAMPLES:
            log.warning("an erased connection is not monitored; its audio is dropped", stream_id=stream_id)
        return
    ref = await publish_once(js, subjects.clips(stream_id), clip.encode(), clip.message_id)
    if clip.kind == "end":
        end = Score(clip_ref=ref, **{name: value for name, value in clip if name != "pcm"})
        await publish_once(js, subjects.ends(stream_id), end.encode(), clip.message_id)


async def waiting(js: JetStreamContext) -> dict[str, int]:
    """The messages that no worker has taken yet, by the role that should."""
    return {role: await _waiting_in(js, stream) for role, stream in QUEUES.items()}


async def backlog(js: JetStreamContext) -> int:
    """All the waiting work, counted in clips, for a source that can afford to slow down."""
    counts = await waiting(js)
    return counts["screen"] + counts["track"] + _CLIPS_PER_ESCALATION * counts["investigate"]


async def screened_until(js: JetStreamContext) -> int:
    """The screen workers have finished every clip up to this place."""
    try:
        floor = (await js.consumer_info(subjects.CLIPS, subjects.SCREEN_CONSUMER)).ack_floor
    except NotFoundError:
        return 0
    return floor.stream_seq if floor else 0


async def _waiting_in(js: JetStreamContext, stream: str) -> int:
    consumers = [one for one in await js.consumers_info(stream) if one.name.startswith(tuple(QUEUES))]
    if not consumers:
        return (await js.stream_info(stream)).state.messages
    return sum(consumer.num_pending or 0 for consumer in consumers)
