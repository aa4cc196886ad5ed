"""Posts to the endpoint within its limits: time-outs, bounded retries, concurrency and calls per minute."""

import asyncio
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import aiohttp
import structlog
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, stop_before_delay
from yarl import URL

from earwitness_core.errors import OrchestratorError
from earwitness_core.proxies import proxy_for
from earwitness_core.settings import AllmSettings
from workers.investigate.allm.chat import Deadline, OutageError

log = structlog.get_logger()

_PATH = "/chat/completions"
_MAX_REPLY_BYTES = 2**20
_FIRST_WAIT_S = 0.5
_REST_S = 15.0
"""After an outage, investigations go straight to the planner for this long instead of each waiting for it again."""


class _PassingError(OutageError):
    """Another try may succeed."""

    def __init__(self, message: str, wait_s: float = 0.0) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class Client:
    def __init__(self, settings: AllmSettings) -> None:
        self._settings = settings
        url = URL(str(settings.url))
        self._url = url.with_path(url.path.rstrip("/").removesuffix(_PATH) + _PATH, keep_query=True)
        self._proxy = proxy_for(self._url)
        self._headers = {"Content-Type": "application/json"}
        if settings.api_key:
            self._headers["Authorization"] = f"Bearer {settings.api_key.get_secret_value()}"
        # Its size is the cap on concurrency, and its threads have no event loop, whatever the caller's has.
        self._senders = ThreadPoolExecutor(settings.concurrency, "allm-endpoint")
        self._lock = threading.Lock()
        self._recent: deque[float] = deque(maxlen=settings.calls_per_minute)
        self._outage: tuple[float, str] = (0.0, "")

    def post(self, body: bytes, deadline: Deadline) -> bytes:
        until, reason = self._outage
        if time.monotonic() < until:
            raise OutageError(f"{reason} a moment ago")
        attempts = Retrying(
            retry=retry_if_exception_type(_PassingError),
            stop=stop_after_attempt(1 + self._settings.retries) | stop_before_delay(deadline.left_s()),
            wait=_wait_s,
            reraise=True,
        )
        try:
            return attempts(self._attempt, body, deadline)
        except _PassingError as error:
            self._outage = time.monotonic() + max(_REST_S, error.wait_s), str(error)
            raise

    def _attempt(self, body: bytes, deadline: Deadline) -> bytes:
        self._wait_for_turn(deadline)
        left_s = deadline.left_s()
        sending = self._senders.submit(lambda: asyncio.run(self._send(body, deadline)))
        try:
            return sending.result(left_s)
        except TimeoutError as error:
            if sending.cancel():
                raise deadline.missed() from error
            raise _PassingError("the endpoint did not answer in time") from error

    def _wait_for_turn(self, deadline: Deadline) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._recent[0] + 60) if len(self._recent) == self._recent.maxlen else now
            if turn - now >= deadline.left_s():
                raise OrchestratorError(f"the limit of {self._recent.maxlen} calls a minute was reached")
            self._recent.append(turn)
        time.sleep(turn - now)

    async def _send(self, body: bytes, deadline: Deadline) -> bytes:
        timeout = aiohttp.ClientTimeout(min(self._settings.request_timeout_s, deadline.left_s()))
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, proxy=self._proxy) as session,
                # A redirect would send the audio somewhere that the user did not name.
                # The headers are the request's own, since aiohttp shows a session's to the proxy too.
                session.post(self._url, data=body, headers=self._headers, allow_redirects=False) as response,
            ):
                reply = bytearray()
                async for block in response.content.iter_any():
                    reply += block
                    if len(reply) > _MAX_REPLY_BYTES:
                        raise OrchestratorError(f"the endpoint's answer is over {_MAX_REPLY_BYTES >> 20} MiB")
        except TimeoutError as error:
            raise _PassingError("the endpoint did not answer in time") from error
        except aiohttp.ClientProxyConnectionError as error:
            raise _PassingError("the endpoint's proxy could not be reached") from error
        except aiohttp.ClientHttpProxyError as error:
            raise _PassingError(f"the endpoint's proxy answered {error.status}") from error
        except aiohttp.ClientConnectorError as error:
            log.warning("the endpoint cannot be reached", reason=str(error))
            raise _PassingError("the endpoint could not be reached") from error
        except aiohttp.ClientError as error:
            raise _PassingError("the endpoint broke off its answer") from error
        if response.status != HTTPStatus.OK:
            raise self._refusal(response, reply)
        return bytes(reply)

    def _refusal(self, response: aiohttp.ClientResponse, reply: bytearray) -> OrchestratorError:
        """The server's own words go to the log alone, since they may quote the request."""
        words, key = reply.decode(errors="replace"), self._settings.api_key
        words = words.replace(key.get_secret_value(), "***") if key else words
        log.warning("the endpoint refused a request", status=response.status, reason=words[:300])
        message, after = f"the endpoint answered {response.status}", response.headers.get("Retry-After", "")
        if response.status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or response.status >= 500:
            return _PassingError(message, min(float(after), 300) if after.isdecimal() else 0)
        return OrchestratorError(message)


def _wait_s(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _PassingError)
    return max(error.wait_s, _FIRST_WAIT_S * 2.0 ** (state.attempt_number - 1))
