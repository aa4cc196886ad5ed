"""Reads alerts from NATS."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime

import structlog
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy
from pydantic import ValidationError

from earwitness.console.names import SUBSCRIBER_PREFIX
from earwitness.moments import parse_moment
from earwitness_core import subjects
from earwitness_core.bus import TRANSIENT, connect, ensure_layout
from earwitness_core.errors import InputError, describe_invalid
from earwitness_core.results import Alert
from earwitness_core.settings import NatsSettings
from streamer.windowing import new_connection
from workers.services.inbox import Inbox

log = structlog.get_logger()

_ACK_WAIT_S = 30
_NATS_TIMES = datetime(1970, 1, 2, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


async def alerts(
    nats_url: str | None = None,
    stream_id: str | None = None,
    replay: bool = False,
    follow: bool = True,
    since: datetime | str | None = None,
    durable: str | None = None,
) -> AsyncGenerator[Alert, None]:
    """With `replay`, the stored alerts come first; with `since`, those from that time. With `follow`, new ones come.

    A `durable` name resumes where its last use stopped. An alert counts as handled when the next one is asked for.
    """
    async with connect(nats_url) as client:
        js = client.jetstream()
        await ensure_layout(js, NatsSettings())
        async with aclosing(read_alerts(js, stream_id, replay, follow, since, durable)) as stream:
            async for alert in stream:
                yield alert


def read_alerts(
    js: JetStreamContext,
    stream_id: str | None,
    replay: bool,
    follow: bool,
    since: datetime | str | None = None,
    durable: str | None = None,
) -> AsyncGenerator[Alert, None]:
    subject = subjects.alerts(new_connection(stream_id).stream_id) if stream_id is not None else subjects.alerts()
    start = ConsumerConfig(deliver_policy=DeliverPolicy.ALL if replay else DeliverPolicy.NEW)
    if since is not None:
        start = ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_TIME, opt_start_time=_start_time(since))
    return _read_once(js, subject, start, follow) if durable is None else _resume(js, subject, start, follow, durable)


def parse_alert(message: Msg) -> Alert | None:
    try:
        return Alert.model_validate_json(message.data)
    except ValidationError as error:
        log.warning("skipped a malformed alert", cause=describe_invalid(error))
        return None


def _start_time(since: datetime | str) -> datetime:
    try:
        moment = parse_moment(since) if isinstance(since, str) else since.astimezone(UTC)
    except ValueError as error:
        raise InputError(f"since: {error}") from error
    return min(max(moment, _NATS_TIMES[0]), _NATS_TIMES[1])


async def _read_once(
    js: JetStreamContext, subject: str, start: ConsumerConfig, follow: bool
) -> AsyncGenerator[Alert, None]:
    # An ordered consumer forgets any other kind of start when it reconnects, so the start becomes a sequence number.
    probe = await js.add_consumer(subjects.ALERTS, start.evolve(filter_subject=subject, inactive_threshold=1))
    first = probe.delivered.stream_seq + 1 if probe.delivered else 1
    config = ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=first)
    subscription = await js.subscribe(subject, stream=subjects.ALERTS, ordered_consumer=True, config=config)
    try:
        info = await subscription.consumer_info()
        if not follow and not (info.num_pending or (info.delivered and info.delivered.consumer_seq)):
            return
        async for message in subscription.messages:
            if message.metadata.sequence.stream >= first and (alert := parse_alert(message)):
                yield alert
            if not follow and not message.metadata.num_pending:
                return
    finally:
        with suppress(*TRANSIENT):
            await subscription.unsubscribe()


async def _resume(
    js: JetStreamContext, subject: str, start: ConsumerConfig, follow: bool, name: str
) -> AsyncGenerator[Alert, None]:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InputError("a durable name is 1 to 64 letters, digits, - or _")
    # One alert at a time, so that one whose handling was cut short still comes before its successors.
    config = start.evolve(ack_wait=_ACK_WAIT_S, max_ack_pending=1)
    subscription = await js.pull_subscribe(subject, SUBSCRIBER_PREFIX + name, subjects.ALERTS, config)
    inbox, held = Inbox(subscription), None
    try:
        if (followed := (await subscription.consumer_info()).config.filter_subject) != subject:
            raise InputError(f"the durable subscription {name} follows {followed}; choose another name for {subject}")
        while follow or await _has_more(subscription):
            try:
                messages = await inbox.take(1, 2)
            except TRANSIENT:
                await asyncio.sleep(1)
                continue
            for held in messages:
                if alert := parse_alert(held):
                    yield alert
                with suppress(*TRANSIENT):  # it comes again
                    await held.ack_sync()
            held = None
    finally:
        with suppress(*TRANSIENT):
            if held:
                await held.nak()
            await subscription.unsubscribe()


async def _has_more(subscription: JetStreamContext.PullSubscription) -> bool:
    info = await subscription.consumer_info()
    return bool(info.num_pending or info.num_ack_pending)
