"""Where an adaptation is kept: the site's folder, or NATS, from which every worker reads it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Protocol
from uuid import uuid4

from earwitness_core.messages import digest
from earwitness_core.nats.bus import connect
from earwitness_core.settings import Settings
from earwitness_core.vocabulary import Content
from workers.bank.entries import Adaptation, Entry, History, Weights
from workers.bank.folder import BankFolder, site_folder
from workers.bank.shared import SharedBank


class Store(Protocol):
    async def entries(self, with_audio: bool = True) -> list[Entry]: ...
    async def put(self, *entries: Entry) -> None: ...
    async def delete(self, *exemplar_ids: str) -> None: ...
    async def history(self) -> History: ...
    async def save_history(self, history: History) -> None: ...


class _FolderStore:
    def __init__(self, folder: BankFolder) -> None:
        self._folder = folder

    async def entries(self, with_audio: bool = True) -> list[Entry]:
        return self._folder.entries(with_audio)

    async def put(self, *entries: Entry) -> None:
        self._folder.put(*entries)

    async def delete(self, *exemplar_ids: str) -> None:
        self._folder.delete(*exemplar_ids)

    async def history(self) -> History:
        return self._folder.history()

    async def save_history(self, history: History) -> None:
        self._folder.save_history(history)


@asynccontextmanager
async def open_store(url: str | None, settings: Settings) -> AsyncIterator[Store]:
    if url is None:
        yield _FolderStore(site_folder(settings.bank))
        return
    async with connect(url) as client:
        yield await SharedBank.open(client.jetstream(), settings)


async def commit(store: Store, entries: Sequence[Entry], weights: Mapping[Content, Weights], encoder: str) -> None:
    """The history is written last, so an interrupted run changes no score."""
    batch = uuid4().hex
    await store.put(
        *(one.model_copy(update={"batch": batch, "exemplar_id": digest(batch, one.audio_digest)}) for one in entries)
    )
    history = await store.history()
    latest = Adaptation(batch=batch, encoder=encoder, weights={**history.weights(encoder), **weights})
    await store.save_history(History(adaptations=[*history.adaptations, latest]))


async def undo(store: Store) -> int | None:
    """How many exemplars it erased, with those of interrupted runs; None if no adaptation stood."""
    adaptations = (await store.history()).adaptations
    if adaptations:
        await store.save_history(History(adaptations=adaptations[:-1]))
    standing = {"", *(adaptation.batch for adaptation in adaptations[:-1])}
    if void := [entry.exemplar_id for entry in await store.entries(with_audio=False) if entry.batch not in standing]:
        await store.delete(*void)
    return len(void) if adaptations else None
