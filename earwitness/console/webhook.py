"""Posts every alert to a URL, signed as Standard Webhooks describes, until the receiver accepts it."""

import asyncio
import base64
import hmac
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import aiohttp
import structlog
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy
from yarl import URL

from earwitness.console import names
from earwitness.console.history import History
from earwitness.console.vitals import Vitals
from earwitness.subscribe import ensure_durable, parse_alert
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import describe
from earwitness_core.nats.erasures import fresh_erasures
from earwitness_core.nats.inbox import inbox_of
from earwitness_core.proxies import proxy_for
from earwitness_core.results import Alert
from earwitness_core.settings.console import WebhookSettings

log = structlog.get_logger()

_ACK_WAIT_S = 30
_QUICK_TRIES, _QUICK_DELAY_S, _SLOW_DELAY_S = 30, 10, 120
_REST_AFTER_FAILURE_S = 0.2


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    signed = f"{message_id}.{timestamp}.".encode() + body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


def retry_delay_s(tries: int) -> float:
    return min(2 ** (tries - 1), _QUICK_DELAY_S) if tries <= _QUICK_TRIES else _SLOW_DELAY_S


async def ensure_queue(js: JetStreamContext) -> None:
    """A durable consumer, so alerts wait in NATS while the receiver or this process is away."""
    config = ConsumerConfig(
        deliver_policy=DeliverPolicy.BY_START_TIME,
        opt_start_time=datetime.now(UTC) - timedelta(minutes=1),  # the workers may have started first
        ack_wait=_ACK_WAIT_S,
        max_ack_pending=1000,
    )
    await ensure_durable(js, names.WEBHOOK_CONSUMER, subjects.alerts(), config)


class Webhook:
    def __init__(
        self, js: JetStreamContext, settings: WebhookSettings, history: History, vitals: Vitals, loaded: asyncio.Event
    ) -> None:
        self._js, self._settings, self._history, self._vitals, self._loaded = js, settings, history, vitals, loaded

    async def run(self) -> None:
        await ensure_queue(self._js)
        timeout = aiohttp.ClientTimeout(total=self._settings.timeout_s)
        proxy = await asyncio.to_thread(proxy_for, URL(str(self._settings.url)))
        async with (
            inbox_of(self._js, subjects.ALERTS, names.WEBHOOK_CONSUMER) as inbox,
            aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar(), proxy=proxy) as http,
        ):
            while True:
                for message in await inbox.take(1, 5):
                    await self._handle(http, message)

    async def _handle(self, http: aiohttp.ClientSession, message: Msg) -> None:
        alert, tries = parse_alert(message), message.metadata.num_delivered
        if alert is None or (await fresh_erasures(self._js)).has_alert(alert):
            return await message.term()
        known = self._history.row(alert.incident_id)
        if tries > 1 and not self._loaded.is_set():
            return await message.nak(1)
        if tries > 1 and known and known.revision > alert.revision:
            # Its successor is in the queue too, and must not be followed by an older state.
            return await message.ack()
        failure = await self._post(http, alert, message.data, self._history.muting_rule(alert))
        self._vitals.webhook_attempts["failed" if failure else "delivered"] += 1
        if failure and failure != self._vitals.webhook_failure:
            log.warning("the webhook failed; retrying", host=self._settings.url.host, cause=failure)
        self._vitals.webhook_failure = failure
        if not failure:
            return await message.ack()
        await message.nak(retry_delay_s(tries))
        return await asyncio.sleep(_REST_AFTER_FAILURE_S)

    async def _post(self, http: aiohttp.ClientSession, alert: Alert, body: bytes, muted_by: str | None) -> str:
        """Returns why it failed, or nothing. The URL may hold a secret, so no cause repeats it."""
        message_id, now = f"{quote(alert.incident_id, safe='')}-{alert.revision}", int(time.time())
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": message_id,
            "Webhook-Timestamp": str(now),
            "Webhook-Signature": signature(self._settings.key, message_id, now, body),
            **({"Earwitness-Muted-By": muted_by} if muted_by else {}),
        }
        try:
            async with http.post(str(self._settings.url), data=body, headers=headers, allow_redirects=False) as reply:
                return "" if 200 <= reply.status < 300 else f"it answered {reply.status}"
        except aiohttp.ClientSSLError:
            return "TLS failed; check its certificate"
        except aiohttp.ClientProxyConnectionError:
            return "its proxy is unreachable"
        except aiohttp.ClientHttpProxyError as error:
            return f"its proxy answered {error.status}"
        except aiohttp.ClientConnectorError:
            return "it is unreachable"
        except TimeoutError as error:
            return describe(error)
        except aiohttp.ClientError as error:
            return type(error).__name__
