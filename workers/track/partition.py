"""Follows one partition: hands each message to its leg, and stores the result before it acknowledges."""

import asyncio
import time

import structlog
from nats.aio.msg import Msg
from nats.errors import MaxPayloadError
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from earwitness_core.errors import MessageError
from earwitness_core.messages import Clip, Escalation, Investigation, Score
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import pause, publish_once
from earwitness_core.nats.inbox import age_s, decode_or_discard, discard, hand_back, keep_running, open_inbox
from earwitness_core.nats.presence import Presence
from earwitness_core.results import Alert, StreamEvent
from earwitness_core.settings import TrackSettings
from workers.models.manifest import Manifest
from workers.track.checkpoints import Checkpoint, Checkpoints
from workers.track.events import event_id
from workers.track.followed_leg import FollowedLeg
from workers.track.leases import Leases
from workers.track.leg_state import LegState

log = structlog.get_logger()

_BATCH = 256
_MAX_MESSAGE_BYTES = 128 * 1024
"""Far above any real one. An answer goes into the checkpoint, which has to fit in a message itself."""


class _PoisonError(Exception):
    """These messages cannot be applied, and may have left their leg's state in memory half changed."""

    def __init__(self, messages: list[Msg]) -> None:
        self.messages = messages


class _Partition:
    def __init__(
        self,
        js: JetStreamContext,
        store: Checkpoints,
        manifest: Manifest,
        settings: TrackSettings,
        presence: Presence,
    ) -> None:
        self._js, self._store, self._presence = js, store, presence
        self._manifest, self._settings = manifest, settings
        self._legs: dict[str, FollowedLeg] = {}

    async def run(self, number: int, leases: Leases, stop: asyncio.Event) -> None:
        for checkpoint, revision in await self._store.take_over(number):
            self._legs[checkpoint.state.leg.key] = self._follow(checkpoint, revision)
        messages: list[Msg] = []
        try:
            async with open_inbox(self._js, subjects.TRACKING, subjects.tracking(number), f"track-{number}") as inbox:
                while not stop.is_set():
                    messages = await inbox.take(_BATCH, wait_s=1)
                    if not leases.holds(number):
                        return
                    await self._step(messages)
                await self._commit_all([leg for leg in self._legs.values() if leg.applied])
        except _PoisonError as poison:
            for message in poison.messages:
                await discard(message, f"the tracker cannot apply it: {poison.__cause__!r}"[:300])
        finally:
            held = [*messages, *(message for leg in self._legs.values() for message in leg.unacknowledged)]
            await hand_back(message for message in held if not message.is_acked)

    def _follow(self, checkpoint: Checkpoint, revision: int | None) -> FollowedLeg:
        return FollowedLeg(checkpoint, revision, self._manifest, self._settings)

    async def _step(self, messages: list[Msg]) -> None:
        received = [(found, message) for message in messages if (found := await self._address(message))]
        for leg in [leg for leg in self._legs.values() if leg.is_idle]:
            if not any(leg is addressee for (addressee, _), _ in received):
                leg.on_idle(*await _unscored_clips(self._js, leg.checkpoint.state))
        for leg in self._legs.values():
            if (ref := leg.hole_before) is not None:
                leg.on_hole(await _awaits_screening(self._js, leg.checkpoint.state.leg.stream_id, ref))
        began = time.thread_time()
        try:
            for (leg, item), message in received:
                leg.receive(item, message)
            for leg in self._legs.values():
                leg.advance()
        except Exception as error:
            if leg.in_hand is None:
                raise
            raise _PoisonError([leg.in_hand]) from error
        self._presence.cpu_s += time.thread_time() - began
        await self._commit_all([leg for leg in self._legs.values() if leg.is_due])
        for _, message in received:
            self._presence.latency.observe(age_s(message))

    async def _commit_all(self, due: list[FollowedLeg]) -> None:
        # Every commit finishes before any failure is raised, so none runs on behind a restart.
        for outcome in await asyncio.gather(*map(self._commit, due), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _address(self, message: Msg) -> tuple[FollowedLeg, Score | Investigation] | None:
        is_score = not message.subject.endswith(".investigation")
        kind: type[Score | Investigation] = Score if is_score else Investigation
        if (item := await decode_or_discard(kind, message)) is None:
            return None
        if message.subject not in _subjects_of(item) or len(message.data) > _MAX_MESSAGE_BYTES:
            await discard(message, "it is too large, or on another stream's subject")
            return None
        if item.leg.key not in self._legs:
            if not is_score:  # a leg that awaits an answer is live, so this one is a repeat
                await message.ack()
                return None
            self._legs[item.leg.key] = self._follow(await self._store.resume(item.leg, self._manifest.id), None)
        return self._legs[item.leg.key], item

    async def _commit(self, leg: FollowedLeg) -> None:
        checkpoint = leg.checkpoint
        try:
            if checkpoint.outbox:
                leg.revision = await self._store.save(checkpoint, leg.revision)
                for event in checkpoint.outbox:
                    await _send(self._js, event)
                checkpoint.outbox = []
            if leg.is_finished or leg.may_retire:
                await self._store.retire(checkpoint, leg.revision)
                del self._legs[checkpoint.state.leg.key]
            else:
                leg.revision = await self._store.save(checkpoint, leg.revision)
        except MaxPayloadError as error:
            if not leg.applied:
                raise
            raise _PoisonError([max(leg.applied, key=lambda message: len(message.data))]) from error
        for message in leg.on_saved():
            await message.ack()


def _subjects_of(item: Score | Investigation) -> list[str]:
    """Sources may publish ends, so nothing else is believed on that subject."""
    stream_id = item.leg.stream_id
    if isinstance(item, Investigation):
        return [subjects.investigations(stream_id)]
    return [subjects.scores(stream_id), *([subjects.ends(stream_id)] if item.kind == "end" else [])]


async def _send(js: JetStreamContext, event: Alert | Escalation | StreamEvent) -> None:
    if isinstance(event, Escalation):
        await publish_once(js, subjects.escalations(event.reason), event.encode(), event.escalation_id)
        return
    payload = event.model_dump_json().encode()
    if isinstance(event, StreamEvent):
        await publish_once(js, subjects.events(event.stream_id), payload, event_id(event))
    else:
        await publish_once(js, subjects.alerts(event.stream_id), payload, f"{event.incident_id}.{event.revision}")
        log.info("alert", stream=event.stream_id, incident=event.incident_id, state=event.state, score=event.score)


async def _awaits_screening(js: JetStreamContext, stream_id: str, before_ref: int) -> bool:
    """Whether NATS holds an earlier clip of the stream that the screen workers may not have finished."""
    try:
        first = await js.get_msg(subjects.CLIPS, await _screened_until(js) + 1, subjects.clips(stream_id), next=True)
    except NotFoundError:
        return False
    return (first.seq or 0) < before_ref


async def _screened_until(js: JetStreamContext) -> int:
    try:
        floor = (await js.consumer_info(subjects.CLIPS, subjects.SCREEN_CONSUMER)).ack_floor
    except NotFoundError:
        return 0
    return floor.stream_seq if floor else 0


async def _unscored_clips(js: JetStreamContext, state: LegState) -> tuple[bool, int]:
    """Whether the leg's clips are waiting in NATS, and how far they reach, judged by its stream's last clip."""
    try:
        stored = await js.get_msg(subjects.CLIPS, subject=subjects.clips(state.leg.stream_id))
        last = Clip.decode(stored.data or b"")
        if last.leg.key == state.leg.key:
            return last.end_sample > state.next_sample or last.kind == "end", last.end_sample
    except (NotFoundError, MessageError):
        return False, 0
    return await _screened_until(js) < (stored.seq or 0), 0


async def follow_partition(
    js: JetStreamContext,
    number: int,
    leases: Leases,
    manifest: Manifest,
    settings: TrackSettings,
    presence: Presence,
    stop: asyncio.Event,
) -> None:
    async def work() -> None:
        if leases.holds(number):
            await _Partition(js, await Checkpoints.open(js), manifest, settings, presence).run(number, leases, stop)
        else:
            await pause(stop, 0.5)

    await keep_running("track", work, stop)
