"""A watched folder: each file is sent once, when it has been written in full."""

import asyncio
import json
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import structlog
from nats.js.errors import NotFoundError
from nats.js.kv import KeyValue

from earwitness_core.errors import BusError, describe_failure
from earwitness_core.messages import Clip, Leg, digest
from earwitness_core.nats.bus import TRANSIENT, describe
from earwitness_core.settings.ingest import AudioSettings, FolderSettings
from earwitness_core.stream_ids import stream_name
from streamer.clipping.clips import read_clips
from streamer.clipping.windowing import new_connection
from streamer.connection import fitted_metadata
from streamer.intake import Intake
from streamer.media.decode import Decoder, display_name
from streamer.media.files import audio_files
from streamer.pauses import PauseGate
from streamer.publish import publish_clips, wait_for_room

log = structlog.get_logger()

_LEAST_POLL_S = 1.0
_REST_FACTOR = 50
"""A large folder is listed less often, so that watching it stays near 2% of a core."""


class Stamp(NamedTuple):
    size: int
    modified_ns: int


class FolderWatcher:
    def __init__(self, intake: Intake, settings: FolderSettings, sent: KeyValue) -> None:
        self._intake, self._settings, self._sent = intake, settings, sent
        self._root = settings.path.expanduser().resolve()
        self._seen: dict[Path, tuple[Stamp, float]] = {}
        self._done: dict[Path, Stamp] = {}
        self._poll_s = _LEAST_POLL_S

    async def run(self) -> None:
        while True:
            try:
                for path, stamp in await asyncio.to_thread(self._settled):
                    await self._send_once(path, stamp)
                    _raise_if_cancelled()
            except (*TRANSIENT, BusError) as error:
                log.warning("a watched folder must wait", folder=str(self._root), cause=describe(error))
            await asyncio.sleep(self._poll_s)

    def _settled(self) -> list[tuple[Path, Stamp]]:
        now, began = time.monotonic(), time.thread_time()
        stamps = {path: stamp for path in audio_files(self._root) if (stamp := _stamp(path))}
        listing_s = time.thread_time() - began
        self._done = {path: stamp for path, stamp in self._done.items() if stamps.get(path) == stamp}
        earlier, self._seen = self._seen, {}
        for path, stamp in stamps.items():
            if path not in self._done:
                self._seen[path] = earlier[path] if path in earlier and earlier[path][0] == stamp else (stamp, now)
        quiet = {path: stamp for path, (stamp, since) in self._seen.items() if now - since >= self._settings.settle_s}
        open_files = _being_written(quiet) if quiet else set()
        self._poll_s = max(_LEAST_POLL_S, _REST_FACTOR * listing_s)
        return [(path, stamp) for path, stamp in quiet.items() if path not in open_files]

    async def _send_once(self, path: Path, stamp: Stamp) -> None:
        key, record = digest(ascii(str(path))), json.dumps({"version": 1, **stamp._asdict()}).encode()
        try:
            is_sent = (await self._sent.get(key)).value == record
        except NotFoundError:
            is_sent = False
        if not is_sent:
            await wait_for_room(self._intake.js)
            if _stamp(path) != stamp:
                return
            try:
                await self._send(path)
            except (*TRANSIENT, BusError):
                raise
            except Exception as error:  # not noted as sent, so it is tried again after a restart
                log.error("a file cannot be sent", file=display_name(path), cause=describe_failure(error))
            else:
                await self._sent.put(key, record)
        self._done[path] = stamp

    async def _send(self, path: Path) -> None:
        name = path.relative_to(self._root)
        metadata = fitted_metadata({"source": "folder", "file": name, **self._settings.metadata})
        leg = new_connection(stream_name(str(name.with_suffix(""))), metadata)
        log.info("sending a file", stream_id=leg.stream_id, file=metadata["file"])
        with closing(PauseGate(self._intake.pauses, leg.stream_id)) as gate:
            clips = _clips_of(path, leg, self._intake.settings.audio)
            await publish_clips(self._intake.js, clips, self._intake.framing, True, gate)


def _raise_if_cancelled() -> None:
    """nats-py uses `wait_for`, which in Python 3.11 loses a cancellation that comes together with the answer."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def _clips_of(path: Path, leg: Leg, audio: AudioSettings) -> Iterator[Clip]:
    """A file that cannot be read ends its stream with the cause, and never holds up the files behind it."""
    last = {0: Clip(leg=leg, start_sample=0, end_sample=0)}
    try:
        for clip in read_clips(Decoder(path), leg, audio.channels, blank_keypad_tones=audio.blank_keypad_tones):
            last[clip.leg.channel] = clip
            yield clip
    except Exception as error:
        cause = describe_failure(error)
        log.warning("a file cannot be analysed", file=leg.metadata["file"], cause=cause)
        for clip in last.values():
            at = clip.end_sample
            yield Clip(leg=clip.leg, kind="end", start_sample=at, end_sample=at, note=cause[:512])


def _stamp(path: Path) -> Stamp | None:
    """None for a file that has gone, or that a writer has only just made."""
    with suppress(OSError):
        if path.is_file() and (status := path.stat()).st_size:
            return Stamp(status.st_size, status.st_mtime_ns)
    return None


def _being_written(paths: Collection[Path]) -> set[Path]:
    """A copy that has stalled looks finished, except that its writer, if it can be seen from here, holds it open."""
    processes = psutil.process_iter(["open_files"])
    held = (one for process in processes for one in process.info["open_files"] or [])
    return {Path(one.path) for one in held if getattr(one, "mode", "w") != "r"}.intersection(paths)
