"""The object store that holds the audio behind alerts."""

import asyncio
import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Self

from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, ObjectStoreConfig
from nats.js.errors import DigestMismatchError, NotFoundError
from nats.js.object_store import ObjectStore

from earwitness_core.audio import Samples, as_wav, seconds
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import subjects_in
from earwitness_core.nats.capacity import audio_storage, byte_limits, naming_a_small_store
from earwitness_core.nats.traces import Owner
from earwitness_core.results import AudioRef
from earwitness_core.settings import NatsSettings
from earwitness_core.vocabulary import Stem

_STREAM = subjects.EVIDENCE_STREAM
_NAMES = f"$O.{subjects.EVIDENCE}.M."
_DAY_S = 86_400
_READ_S = 5


class EvidenceStore:
    def __init__(self, js: JetStreamContext, store: ObjectStore) -> None:
        self._js, self._store = js, store

    @classmethod
    async def open(cls, js: JetStreamContext, settings: NatsSettings, apply_limits: bool = False) -> Self:
        """Creates the store if it is missing. Only workers `apply_limits`, so that no reader shortens retention."""
        storage, max_bytes = audio_storage(settings), byte_limits(settings)[_STREAM]
        max_age = settings.evidence_retention_days * _DAY_S
        try:
            current = (await js.stream_info(_STREAM)).config
        except NotFoundError:
            current = None
        if current and apply_limits and not settings.audio_on_disk and current.storage != storage:
            await js.delete_stream(_STREAM)
            current = None
        if current is None:
            config = ObjectStoreConfig(
                subjects.EVIDENCE, ttl=max_age, max_bytes=max_bytes, storage=storage, replicas=settings.replicas
            )
            with naming_a_small_store(settings):
                await js.create_object_store(subjects.EVIDENCE, config)
            current = (await js.stream_info(_STREAM)).config
        elif not apply_limits:
            return cls(js, await js.object_store(subjects.EVIDENCE))
        # When it is full, the oldest evidence gives way: a live incident matters more.
        window_s = min(current.duplicate_window or max_age, max_age)
        wanted = current.evolve(
            discard=DiscardPolicy.OLD, max_age=max_age, max_bytes=max_bytes, duplicate_window=window_s
        )
        if wanted != current:
            with naming_a_small_store(settings):
                await js.update_stream(wanted)
        return cls(js, await js.object_store(subjects.EVIDENCE))

    async def put(self, stream_id: str, name: str, stem: Stem, audio: Samples, start_sample: int) -> AudioRef:
        """A `name` that begins with the connection's id and a slash is erased with that connection."""
        wav, object_name = as_wav(audio).getvalue(), f"{stream_id}/{name}-{stem}.wav"
        await self._store.put(object_name, wav)
        return AudioRef(
            stem=stem,
            object_name=object_name,
            start_s=seconds(start_sample),
            end_s=seconds(start_sample + len(audio)),
            sha256=hashlib.sha256(wav).hexdigest(),
        )

    async def get(self, object_name: str) -> bytes | None:
        """None once it has expired, in whole or in part."""
        with suppress(NotFoundError, DigestMismatchError, TimeoutError):
            return (await asyncio.wait_for(self._store.get(object_name), _READ_S)).data
        return None

    async def owners(self) -> dict[str, Owner]:
        """Of every object, by its name."""
        stored = await subjects_in(self._js, _STREAM, f"{_NAMES}>")
        names = [urlsafe_b64decode(subject.removeprefix(_NAMES)).decode() for subject in stored]
        folders = {name: name.split("/")[:-1] or [""] for name in names}
        return {
            name: Owner(stream_id=stream_id, connection_id=next(iter(rest), None))
            for name, (stream_id, *rest) in folders.items()
        }

    async def delete(self, *object_names: str) -> None:
        for name in object_names:
            with suppress(NotFoundError):
                await self._store.delete(name)
            tombstone = _NAMES + urlsafe_b64encode(name.encode()).decode()
            await self._js.purge_stream(_STREAM, subject=tombstone)  # it would still name the stream
