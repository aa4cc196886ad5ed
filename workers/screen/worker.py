"""The screen worker: any worker takes any clip."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import structlog
from nats.aio.msg import Msg
from nats.js import JetStreamContext

from earwitness_core.audio import seconds
from earwitness_core.messages import Clip, Score
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import publish_once
from earwitness_core.nats.erasures import fresh_erasures
from earwitness_core.nats.inbox import age_s, decode_or_discard, keep_running, open_inbox
from earwitness_core.nats.presence import Presence
from earwitness_core.nats.traces import delete_message
from earwitness_core.settings import ScreenSettings
from workers.screen.stage import Screener
from workers.screen.thinning import SKIPPED_NOTE, Thinner, runs_ahead

log = structlog.get_logger()

GIVEN_UP_NOTE = "no worker that took it managed to store a score"

_MAX_ATTEMPTS = 6
_MAX_TAKEN = 256
_WARNING_INTERVAL_S = 600.0


class _ScreenWorker:
    def __init__(
        self,
        js: JetStreamContext,
        screener: Screener,
        settings: ScreenSettings,
        threads: ThreadPoolExecutor,
        presence: Presence,
    ) -> None:
        self._js, self._screener, self._threads, self._presence = js, screener, threads, presence
        self._batch_size = settings.batch_size
        self._thinner = Thinner(settings.max_lag_s, screener.manifest)
        self._reach_samples, self._warned_at = screener.manifest.framing.reach_samples, -_WARNING_INTERVAL_S
        self._busy_since: list[float] = []

    async def run(self, lanes: int, stop: asyncio.Event) -> None:
        steps: set[asyncio.Task[None]] = set()
        free_lanes = asyncio.Semaphore(lanes)
        try:
            async with open_inbox(self._js, subjects.CLIPS, subjects.clips(), subjects.SCREEN_CONSUMER) as inbox:
                while await free_lanes.acquire() and not stop.is_set():
                    if len(steps) > 2 * lanes:  # so that unstored scores cannot pile up
                        await asyncio.wait(steps, return_when=asyncio.FIRST_COMPLETED)
                    for step in [step for step in steps if step.done()]:
                        steps.remove(step)
                        step.result()
                    messages = await inbox.take(self._clips_to_take)
                    steps.add(asyncio.create_task(self._step(messages, free_lanes), name="screen-step"))
        except asyncio.CancelledError:
            for step in steps:
                step.cancel()
            raise
        finally:
            await asyncio.gather(*steps, return_exceptions=True)  # what one of them failed to finish comes again

    @property
    def _clips_to_take(self) -> int:
        """Enough for a full batch after thinning."""
        return max(self._batch_size, min(_MAX_TAKEN, round(self._batch_size / self._thinner.share)))

    async def _step(self, messages: list[Msg], free_lanes: asyncio.Semaphore) -> None:
        """The lane takes its next batch while these scores are stored."""
        try:
            scored = await self._score(messages)
        finally:
            free_lanes.release()
        await asyncio.gather(*(self._report(*one) for one in scored))

    async def _score(self, messages: list[Msg]) -> list[tuple[Msg, Clip, Score]]:
        valid = [(message, clip) for message in messages if (clip := await self._open(message))]
        live = [message for message, clip in valid if _is_live(message, clip)]
        self._steer(live, is_empty=not messages or not messages[-1].metadata.num_pending)
        if not valid:
            return []
        clips = [self._admit(message, clip) for message, clip in valid]
        self._warn_of_short_context(clips)
        refs = [message.metadata.sequence.stream for message, _ in valid]
        self._busy_since.append(began := time.monotonic())
        self._presence.busy_since = self._busy_since[0]
        try:
            scores = await asyncio.get_running_loop().run_in_executor(self._threads, self._screen, clips, refs)
        finally:
            self._busy_since.remove(began)
            self._presence.busy_since = min(self._busy_since, default=None)
        for score in scores:
            self._thinner.note(score)
        return list(zip((message for message, _ in valid), clips, scores, strict=True))

    async def _open(self, message: Msg) -> Clip | None:
        """A source may store a clip just as its call is erased, and is not allowed to delete it."""
        clip = await decode_or_discard(Clip, message)
        if clip and (await fresh_erasures(self._js)).has_leg(clip.leg):
            await delete_message(self._js, subjects.CLIPS, message.metadata.sequence.stream)
            await message.ack()
            return None
        return clip

    def _steer(self, live: list[Msg], is_empty: bool) -> None:
        # A clip that is delivered again is old because a worker died, which says nothing of the queue.
        first_timers = [message for message in live if message.metadata.num_delivered == 1]
        if is_empty or first_timers:
            self._presence.lag_s = 0.0 if is_empty else age_s(first_timers[-1])
            self._thinner.steer(time.monotonic(), self._presence.lag_s)
            self._presence.kept_share = self._thinner.share

    def _admit(self, message: Msg, clip: Clip) -> Clip:
        """The clip, or a gap in its place."""
        if clip.kind == "audio" and message.metadata.num_delivered > _MAX_ATTEMPTS:
            note = GIVEN_UP_NOTE
        elif _is_live(message, clip) and not self._thinner.keeps(clip):
            note = SKIPPED_NOTE
            self._presence.skipped_s += seconds(clip.samples)
        else:
            return clip
        return clip.model_copy(update={"kind": "gap", "note": note, "pcm": b""})

    def _warn_of_short_context(self, clips: list[Clip]) -> None:
        short = next((one for one in clips if one.kind == "audio" and one.reach_samples < self._reach_samples), None)
        if short and time.monotonic() - self._warned_at >= _WARNING_INTERVAL_S:
            self._warned_at = time.monotonic()
            log.warning(
                "a source sends less context than the detector hears; give it the same version and screen.model_dir",
                stream_id=short.leg.stream_id,
            )

    def _screen(self, clips: list[Clip], refs: list[int]) -> list[Score]:
        began, size = time.thread_time(), self._batch_size
        # Gaps cost nothing, so only audio counts towards a batch.
        starts = [0, *[place for place, clip in enumerate(clips) if clip.kind == "audio"][size::size]]
        batches = map(slice, starts, [*starts[1:], None])
        scores = [score for batch in batches for score in self._screener.screen(clips[batch], refs[batch])]
        self._presence.cpu_s += time.thread_time() - began
        return scores

    async def _report(self, message: Msg, clip: Clip, score: Score) -> None:
        await publish_once(self._js, subjects.scores(clip.leg.stream_id), score.encode(), clip.message_id)
        await message.ack()
        self._presence.latency.observe(age_s(message))


def _is_live(message: Msg, clip: Clip) -> bool:
    return not clip.leg.can_wait and not runs_ahead(clip, message.metadata.timestamp.timestamp())


async def run_screen(
    js: JetStreamContext,
    screener: Screener,
    settings: ScreenSettings,
    lanes: int,
    presence: Presence,
    stop: asyncio.Event,
) -> None:
    # Its own threads, which no number of blocked sources or investigations can take.
    threads = ThreadPoolExecutor(lanes, "screen")
    worker = _ScreenWorker(js, screener, settings, threads, presence)
    try:
        await keep_running("screen", lambda: worker.run(lanes, stop), stop)
    finally:
        threads.shutdown(wait=False)
