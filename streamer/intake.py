"""What every source shares: the count of connections, their deadlines, and the way from audio to NATS."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

import structlog
from nats.js import JetStreamContext

from earwitness_core.audio import Framing
from earwitness_core.errors import EarwitnessError
from earwitness_core.messages import STALLED_NOTE, Leg
from earwitness_core.settings import Settings
from earwitness_core.stream_ids import stream_name
from streamer.clipping.clip_writer import ClipWriter
from streamer.clipping.leg_clock import STALL_S, LegClock
from streamer.clipping.windowing import Windower, new_connection
from streamer.dispatch import Dispatcher
from streamer.outbox import Outbox
from streamer.pauses import PauseGate, Pauses

log = structlog.get_logger()

CALLER, AGENT = 0, 1
"""The channels of a call's legs."""
LEG_METADATA = {CALLER: {"leg": "caller"}, AGENT: {"leg": "agent"}}
HUNG_UP_NOTE = "the connection closed before the stream's end"
SENDER_PAUSED_NOTE = "the sender paused it"
HANDSHAKE_S = 10.0

_STOPPED_NOTE = "Earwitness was stopped"
_FAULT_NOTE = "an internal error ended the connection"
_TICK_S = 1.0
_DRAIN_S = 5
_COMPLAINT_INTERVAL_S = 60
_MAX_METADATA, _MAX_KEY, _MAX_VALUE = 32, 64, 512


class FullError(EarwitnessError):
    """There is no room for another connection."""


class Intake:
    def __init__(self, js: JetStreamContext, settings: Settings, pauses: Pauses, framing: Framing) -> None:
        self.js, self.settings, self.pauses, self.framing = js, settings, pauses, framing
        self.connections: set[Connection] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._endless: list[asyncio.Task[None]] = []
        self._complained_at: dict[tuple[str, str], float] = {}
        self._is_closing = False

    def connect(self, source: str, hang_up: Callable[[], object] = lambda: None) -> "Connection":
        """`hang_up` is called when the connection is ended from this side."""
        if self._is_closing:
            raise FullError("Earwitness is stopping")
        if len(self.connections) >= (most := self.settings.ingest.max_connections):
            self.complain(source, reason := f"all {most} connections are in use; see ingest.max_connections")
            raise FullError(reason)
        connection = Connection(self, source, hang_up)
        self.connections.add(connection)
        return connection

    def watches(self, channel: int) -> bool:
        """Of a call whose legs are told apart."""
        return channel == CALLER or self.settings.ingest.legs == "all"

    def complain(self, source: str, reason: str, peer: str | None = None) -> None:
        """Logs a refusal, but not for each of a peer's attempts. `reason` holds nothing that the peer chose."""
        now = time.monotonic()
        if now >= self._complained_at.get((source, reason), -_COMPLAINT_INTERVAL_S) + _COMPLAINT_INTERVAL_S:
            self._complained_at[source, reason] = now
            log.warning("refused a sender", source=source, cause=reason, peer=peer)

    def finish_later(self, work: Coroutine[Any, Any, None], name: str) -> None:
        """Runs work that ends by itself, and that a shutdown waits a little for."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def keep_running(self, work: Callable[[], Awaitable[None]], name: str) -> None:
        """Runs work that has no end until a shutdown, and again after a fault."""

        async def run() -> None:
            while True:
                try:
                    await work()
                except Exception as error:
                    log.error("a task failed, and is started again", task=name, cause=repr(error))
                    await asyncio.sleep(_DRAIN_S)

        self._endless.append(asyncio.create_task(run(), name=name))

    async def keep_time(self) -> None:
        while True:
            slept_at = time.monotonic()
            await asyncio.sleep(_TICK_S)
            # If this process was the late one, the peers' audio is still waiting in their sockets.
            if time.monotonic() - slept_at < 1.5 * _TICK_S:
                for connection in list(self.connections):
                    connection.guarded(connection.tick)

    def hang_up_all(self) -> None:
        self._is_closing = True
        for connection in list(self.connections):
            connection.drop(None if connection.ends_by_silence else _STOPPED_NOTE)

    async def close(self) -> None:
        self.hang_up_all()
        for task in self._endless:
            task.cancel()
        await asyncio.gather(*self._endless, return_exceptions=True)
        if self._tasks and (unfinished := (await asyncio.wait(self._tasks, timeout=_DRAIN_S))[1]):
            log.warning("stopped before the last clips were stored", streams=len(unfinished))
            for task in unfinished:
                task.cancel()
            await asyncio.wait(unfinished)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a task failed", task=task.get_name(), cause=repr(error))


class Connection:
    """One peer. Once started, it carries one stream."""

    def __init__(self, intake: Intake, source: str, hang_up: Callable[[], object]) -> None:
        self._intake, self._source, self._hang_up = intake, source, hang_up
        self.stream_id = ""
        self.idle_timeout_s = HANDSHAKE_S
        self.stall_s = STALL_S
        self.ends_by_silence = False
        """Its protocol has no end marker, so the stream is whole wherever it stops."""
        self.is_closed = False
        self.on_tick: Callable[[], object] = lambda: None
        self.on_end: Callable[[], object] = lambda: None
        """For a source that holds audio back, or has yet to read it."""
        self.legs: dict[int, LegClock] = {}
        self.outbox = Outbox(intake.js)
        self._gate: PauseGate | None = None
        self._writers: list[ClipWriter] = []
        self._dispatcher = Dispatcher(intake.settings.audio, intake.framing, self.outbox.put, self._catch_up)
        self._metadata: Mapping[str, object] = {}
        self._expected: dict[int, Mapping[str, object]] = {}
        self._first: tuple[Leg, float] | None = None
        self._active_at = self._started_at = time.monotonic()

    def start(self, name: str, metadata: Mapping[str, object]) -> None:
        """`name` may be any text. Its time starts with its first audio."""
        self.stream_id, self._metadata = stream_name(name), metadata
        self._gate = PauseGate(self._intake.pauses, self.stream_id)
        self.idle_timeout_s = self._intake.settings.ingest.idle_timeout_s
        self._active_at = self._started_at = time.monotonic()
        self._intake.finish_later(self.outbox.deliver(), f"publish {self.stream_id}")
        log.info("stream started", source=self._source, stream_id=self.stream_id)

    def expect(self, channel: int, metadata: Mapping[str, object] | None = None) -> None:
        """Announces a leg, so that it is reported as stalled if its audio never comes."""
        self._expected[channel] = metadata or {}

    def leg(self, channel: int = 0, metadata: Mapping[str, object] | None = None, age_s: float = 0.0) -> LegClock:
        if leg_clock := self.legs.get(channel):
            return leg_clock
        if self._first is None:
            first = new_connection(self.stream_id)
            first.started_at -= timedelta(seconds=age_s)
            self._first = first, time.monotonic() - age_s
        (first, began_at), audio, gate = self._first, self._intake.settings.audio, self._gate
        assert gate
        own = {"source": self._source, **(metadata or self._expected.get(channel, {}))}
        leg = first.model_copy(
            update={"channel": channel, "metadata": fitted_metadata({**own, **self._metadata, **own})}
        )
        windower = Windower(leg, audio.channels, shared=self._dispatcher.crosstalk)
        self._dispatcher.add_leg(channel)
        self._writers.append(ClipWriter(windower, lambda clip: self._dispatcher.put(gate(clip), channel)))
        leg_clock = self.legs[channel] = LegClock(self._writers[-1], began_at)
        leg_clock.stall_s = self.stall_s
        return leg_clock

    def overhear(self, channel: int) -> None:
        """For a leg that is not watched. Its audio shows the keys and echo in the others, and goes no further."""
        self._dispatcher.unwatched.add(channel)

    def key_pressed(self) -> None:
        """For a key that the protocol announces for the whole call."""
        for leg_clock in self.legs.values():
            leg_clock.key_pressed()

    def _catch_up(self) -> None:
        for writer in self._writers:
            self.guarded(writer.convert)

    def due_in_s(self) -> float:
        """How long its socket can be left unread without delaying a clip."""
        unwatched = self._dispatcher.unwatched
        return min((leg.due_in_s for channel, leg in self.legs.items() if channel not in unwatched), default=0.0)

    def keep_alive(self) -> None:
        """For a sign of life that is not audio."""
        self._active_at = time.monotonic()

    def tick(self) -> None:
        self.on_tick()
        now = time.monotonic()
        if now - max([self._active_at, *(leg.heard_at for leg in self.legs.values())]) > self.idle_timeout_s:
            self.drop(None if self.ends_by_silence and self.legs else f"nothing arrived for {self.idle_timeout_s:g} s")
        if self.is_closed:
            return
        if self._gate and now - self._started_at > self.stall_s:
            for channel in self._expected:
                self.leg(channel, age_s=now - self._started_at)
        for leg_clock in self.legs.values():
            leg_clock.tick()

    def guarded(self, step: Callable[[], object]) -> None:
        """For work done on a task that other connections share."""
        try:
            step()
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        if not isinstance(error, EarwitnessError):
            log.error("a connection failed", source=self._source, stream_id=self.stream_id, cause=repr(error))
        self.drop(str(error) if isinstance(error, EarwitnessError) else _FAULT_NOTE)

    def drop(self, cut_short: str | None) -> None:
        if not self.is_closed:
            try:
                self.close(cut_short)
            finally:
                self._hang_up()

    def close(self, cut_short: str | None = None) -> None:
        """Ends the stream, with the reason if that is early. Only the first call counts."""
        if self.is_closed:
            return
        self.is_closed = True
        self._intake.connections.discard(self)
        if self._gate is None:
            if cut_short and cut_short not in (HUNG_UP_NOTE, _STOPPED_NOTE):
                self._intake.complain(self._source, "it did not start a stream as the protocol requires")
                log.debug("no stream was started", source=self._source, cause=cut_short)
            return
        try:
            try:
                self.on_end()
            except Exception as error:
                self.fail(error)
                cut_short = _FAULT_NOTE
            silent = []
            for channel in self._expected or ([] if self.legs else [0]):
                if channel not in self.legs:
                    silent.append(self.leg(channel))
            for leg_clock in self.legs.values():
                note = cut_short or (STALLED_NOTE if leg_clock in silent else "")
                leg_clock.finish(note[:_MAX_VALUE])
        finally:
            self._dispatcher.flush()
            self._gate.close()
            self.outbox.close()
        log.info("stream ended", source=self._source, stream_id=self.stream_id, problem=cut_short)


def fitted_metadata(metadata: Mapping[str, object]) -> dict[str, str]:
    """Cuts metadata to the limits, so that too much of it never refuses a call."""

    def text(value: object, size: int) -> str:
        return str(value)[:size].encode(errors="replace").decode()

    given = ((key, value) for key, value in metadata.items() if value not in (None, ""))
    return {text(key, _MAX_KEY): text(value, _MAX_VALUE) for key, value in islice(given, _MAX_METADATA)}
