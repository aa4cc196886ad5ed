"""All that the console shows, and what an operator can change."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import structlog
from nats.aio.client import Client

from earwitness.console import names
from earwitness.console.filters import Filters
from earwitness.console.history import History
from earwitness.console.mutes import MAX_RULES, MuteRequest, MuteRule
from earwitness.console.records import Records
from earwitness.console.reviews import Review, ReviewRequest, open_reviews
from earwitness.console.vitals import Vitals
from earwitness.console.wall import Wall
from earwitness_core.errors import InputError, ModelError
from earwitness_core.nats.bus import ensure_layout
from earwitness_core.nats.erasures import erasures_of, fresh_erasures, incident_mark
from earwitness_core.nats.evidence_store import EvidenceStore
from earwitness_core.nats.presence import Presence
from earwitness_core.results import Alert
from earwitness_core.settings import Settings
from workers.bank.entries import Entry
from workers.bank.shared import SharedBank
from workers.models.manifest import load_manifest

log = structlog.get_logger()


@dataclass
class Stores:
    reviews: Records
    mutes: Records
    evidence: EvidenceStore
    bank: SharedBank

    @classmethod
    async def open(cls, client: Client, settings: Settings) -> Self:
        js = client.jetstream()
        await ensure_layout(js, settings.nats)
        return cls(
            await open_reviews(js, settings.nats),
            await Records.open(js, names.MUTES, settings.nats),
            await EvidenceStore.open(js, settings.nats),
            await SharedBank.open(js, settings),
        )


class ConsoleState:
    def __init__(self, client: Client, settings: Settings, stores: Stores) -> None:
        self.client, self.settings, self.stores = client, settings, stores
        self.history, self.vitals = History(), Vitals(settings.console)
        self.wall = Wall(self.history, self.vitals, load_manifest(settings.screen.model_dir), settings.console)
        self.workers: list[Presence] | None = None
        """None until the workers' presence has been read."""
        self.loaded = asyncio.Event()
        """Set while the history holds all that NATS does."""
        self.failure = ""
        """Why NATS last failed to answer, until it does again."""
        self.server_fault: Callable[[], str] = str
        """Why the server that this process started cannot work, if it cannot."""
        self.news = asyncio.Event()
        """Set when open pages should not wait for their next regular update."""
        self._reviewing, self._muting = asyncio.Lock(), asyncio.Lock()
        self._changed_rules: set[str] = set()
        self.erasures, self._forgotten = erasures_of(client), set[str]()

    def announce(self, stream_id: str | None = None) -> None:
        self.wall.refresh(stream_id)
        self.news.set()

    async def forget_erased(self) -> None:
        """Whoever adds to the history or the wall leaves out what `erasures` has by then. This removes the rest."""
        marks = (await fresh_erasures(self.client.jetstream())).keys
        if len(marks) > len(self._forgotten):
            self.history.erase(marks - self._forgotten)
            self.wall.erase(self.erasures.has_leg)
            self._forgotten = set(marks)
            self.announce()

    async def review(self, alert: Alert, request: ReviewRequest, reviewer: str) -> Review:
        async with self._reviewing:
            review = Review(
                incident_id=alert.incident_id,
                stream_id=alert.stream_id,
                revision=alert.revision,
                decision=request.decision,
                reviewer=reviewer,
                reviewed_at=datetime.now(UTC),
                note=request.note,
            )
            return await self._record(review, alert)

    async def withdraw(self, incident_id: str) -> None:
        """The incident awaits review again, and the bank forgets what the review taught it."""
        async with self._reviewing:
            if review := self.history.review(incident_id):
                if review.exemplar_id:
                    await self.stores.bank.delete(review.exemplar_id)
                await self.stores.reviews.delete(review.key)
                self.history.remove_review(review.key)
                self.announce(review.stream_id)

    async def unlearn(self, entry: Entry) -> None:
        """Its review stands."""
        async with self._reviewing:
            await self.stores.bank.delete(entry.exemplar_id)
            if review := self.history.review(entry.incident_id or ""):
                await self._store(review.model_copy(update={"exemplar_id": None, "awaits_audio": False}))

    async def complete_review(self, alert: Alert) -> None:
        """An operator may decide before the audio is stored. The bank then learns when it comes."""
        if not alert.evidence or self.history.review(alert.incident_id) is None:
            return
        async with self._reviewing:
            if (review := self.history.review(alert.incident_id)) and review.awaits_audio:
                await self._record(review, alert)

    async def _record(self, review: Review, alert: Alert) -> Review:
        try:
            entry = await self.stores.bank.learn(alert, review.decision) if alert.findings else None
        except (ModelError, InputError) as error:
            log.warning("the bank could not learn from a review", incident=alert.incident_id, cause=str(error))
            entry = None
        taught = {"exemplar_id": entry.exemplar_id if entry else None, "awaits_audio": not alert.evidence}
        return await self._store(review.model_copy(update=taught), alert)

    async def _store(self, review: Review, alert: Alert | None = None) -> Review:
        await self.stores.reviews.put(review.key, review)
        await self.forget_erased()
        if incident_mark(review.incident_id) in self.erasures.keys or (alert and self.erasures.has_alert(alert)):
            await self.stores.bank.delete(*filter(None, [review.exemplar_id]))
            await self.stores.reviews.purge(review.key)
            self.history.remove_review(review.key)
            raise InputError("the incident has been erased")
        self.history.add_review(review)
        self.announce(review.stream_id)
        return review

    async def mute(self, request: MuteRequest, author: str) -> MuteRule:
        if len(self.history.rules) >= MAX_RULES:
            raise InputError(f"there are {MAX_RULES} mute rules, which is the limit; remove one, or use * in a pattern")
        rule = MuteRule(
            **request.model_dump(), rule_id=uuid.uuid4().hex[:12], created_by=author, created_at=datetime.now(UTC)
        )
        await self.stores.mutes.put(rule.rule_id, rule)
        self.set_rule(rule.rule_id, rule)
        await self.apply_rules()
        return rule

    async def unmute(self, rule_id: str) -> None:
        await self.stores.mutes.delete(rule_id)
        self.set_rule(rule_id, None)
        await self.apply_rules()

    def set_rule(self, rule_id: str, rule: MuteRule | None) -> None:
        """New alerts follow it at once, and stored ones after `apply_rules`."""
        if self.history.rules.get(rule_id) == rule:
            return
        self._changed_rules.add(rule_id)
        if rule:
            self.history.rules[rule_id] = rule
        else:
            del self.history.rules[rule_id]

    async def apply_rules(self) -> None:
        async with self._muting:
            changed = set(self._changed_rules)
            self._changed_rules.clear()
            if not changed:
                return
            try:
                for rows in self.history.pages(Filters()):
                    self.history.apply_rules(rows, changed)
                    await asyncio.sleep(0)
            except asyncio.CancelledError:
                self._changed_rules |= changed
                raise
            self.announce()
