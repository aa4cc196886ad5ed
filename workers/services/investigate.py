"""The investigate worker: suspicious audio first, and the rest when there is none."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import structlog
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.errors import APIError, NotFoundError

from earwitness_core import subjects
from earwitness_core.bus import describe, publish_once
from earwitness_core.errors import MessageError
from earwitness_core.evidence import EvidenceStore
from earwitness_core.messages import Clip, Escalation
from earwitness_core.settings import Settings
from workers.investigate import Examined, Investigator
from workers.services.inbox import ACK_WAIT_S, decode_or_discard, keep_running, open_inbox

log = structlog.get_logger()

_MAX_DELIVERIES = 3
_BY_URGENCY = ("suspicious", "survey", "out_of_distribution")


async def run_investigate(
    js: JetStreamContext,
    investigator: Investigator,
    settings: Settings,
    stop: asyncio.Event,
    observe: Callable[[float], None] | None = None,
) -> None:
    """`observe` is told how many seconds each investigation took."""

    async def work() -> None:
        store = await EvidenceStore.open(js, settings.nats, apply_limits=True)
        async with AsyncExitStack() as stack:
            inboxes = [
                await stack.enter_async_context(
                    open_inbox(js, subjects.ESCALATIONS, subjects.escalations(why), f"investigate-{why}", _MAX_DELIVERIES)
                )
                for why in _BY_URGENCY
            ]
            messages: list[Msg] = []
            while not stop.is_set():
                is_idle = not messages
                for inbox in inboxes:
                    if messages := await inbox.take(1, wait_s=0.5 if is_idle and inbox is inboxes[0] else 0.01):
                        began = time.monotonic()
                        await _answer(js, store, investigator, messages[0])
                        if observe:
                            observe(time.monotonic() - began)
                        break

    await keep_running("investigate", work, stop)


async def _answer(js: JetStreamContext, store: EvidenceStore, investigator: Investigator, message: Msg) -> None:
    escalation = await decode_or_discard(Escalation, message)
    if escalation is None:
        return
    fetched = await asyncio.gather(*(_fetch_clip(js, ref) for ref in escalation.clip_refs))
    clips = [clip for clip in fetched if clip and clip.kind == "audio" and clip.leg.key == escalation.leg.key]
    working = asyncio.create_task(asyncio.to_thread(investigator.investigate, escalation, clips), name="investigation")
    while not (await asyncio.wait([working], timeout=ACK_WAIT_S / 3))[0]:
        await message.in_progress()
    examined = working.result()
    if examined.answer.log_odds >= escalation.keep_audio_from:
        await _keep_audio(store, examined)
    subject = subjects.investigations(escalation.leg.stream_id)
    await publish_once(js, subject, examined.answer.encode(), escalation.escalation_id)
    await message.ack()


async def _keep_audio(store: EvidenceStore, examined: Examined) -> None:
    """A store that refuses the audio must not hold back the answer."""
    answer = examined.answer
    try:
        for stem, audio in examined.audio.items():
            ref = await store.put(answer.leg.stream_id, answer.escalation_id, stem, audio, examined.start_sample)
            answer.evidence.append(ref)
    except APIError as error:
        log.warning("could not store evidence audio", stream=answer.leg.stream_id, cause=describe(error))
        answer.notes.append("Its audio could not be stored.")


async def _fetch_clip(js: JetStreamContext, ref: int) -> Clip | None:
    with suppress(NotFoundError, MessageError):
        return Clip.decode((await js.get_msg(subjects.CLIPS, ref)).data or b"") if ref > 0 else None
    return None
