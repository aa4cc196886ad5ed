"""Copies of the clips that a waiting recording still needs, which would otherwise expire before they are examined."""

from collections.abc import Set
from contextlib import suppress

from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from earwitness_core.errors import MessageError
from earwitness_core.messages import Clip, Leg, digest
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import subjects_in


async def hold_clips(js: JetStreamContext, leg: Leg, refs: Set[int]) -> None:
    """Afterwards these of the leg's clips are held, and no others."""
    held = set(await subjects_in(js, subjects.HELD_CLIPS, _subject(leg, "*")))
    wanted = {_subject(leg, ref): ref for ref in sorted(refs)}
    for subject in held - wanted.keys():
        await js.purge_stream(subjects.HELD_CLIPS, subject=subject)
    for subject, ref in wanted.items():
        if subject not in held and (clip := await fetch_clip(js, leg, ref)):
            await js.publish(subject, clip.encode())


async def fetch_clip(js: JetStreamContext, leg: Leg, ref: int) -> Clip | None:
    """From the clips' stream, or else from among the held ones. None unless it is the leg's own."""
    if not 0 < ref < 2**63:
        return None
    with suppress(NotFoundError, MessageError):
        try:
            stored = await js.get_msg(subjects.CLIPS, ref)
        except NotFoundError:
            stored = await js.get_msg(subjects.HELD_CLIPS, subject=_subject(leg, ref))
        clip = Clip.decode(stored.data or b"")
        return clip if clip.leg.key == leg.key else None
    return None


def _subject(leg: Leg, ref: int | str) -> str:
    return subjects.held_clips(leg.stream_id, digest(leg.key), ref)
