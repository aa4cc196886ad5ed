"""What the HTTP sources share: admission, and a WebSocket's life."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic import BaseModel, ValidationError

from earwitness_core.errors import InputError, describe_invalid
from streamer.connection import HUNG_UP_NOTE, Connection
from streamer.intake import FullError, Intake
from streamer.net.access import Access
from streamer.net.pacing import Pacer

INTAKE, ACCESS = web.AppKey("intake", Intake), web.AppKey("access", Access)
MAX_FRAME_BYTES = 256 << 10

_CLOSE_S = 2
_Model = TypeVar("_Model", bound=BaseModel)
_ERRORS: dict[int, type[web.HTTPException]] = {
    400: web.HTTPBadRequest,
    401: web.HTTPUnauthorized,
    403: web.HTTPForbidden,
    404: web.HTTPNotFound,
    415: web.HTTPUnsupportedMediaType,
    422: web.HTTPUnprocessableEntity,
    503: web.HTTPServiceUnavailable,
}


def refused(status: int, reason: str) -> web.HTTPException:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status)
    return _ERRORS[status](text=json.dumps({"error": reason}), content_type="application/json", headers=headers)


def admit(request: web.Request, source: str, is_signed: bool | None = None) -> None:
    if refusal := request.app[ACCESS].refusal(request, is_signed):
        request.app[INTAKE].complain(source, refusal[1], request.remote)
        raise refused(*refusal)


def connect(request: web.Request, source: str, hang_up: Callable[[], object]) -> Connection:
    try:
        return request.app[INTAKE].connect(source, hang_up)
    except FullError as error:
        raise refused(503, str(error)) from None


def parse(model: type[_Model], text: str | bytes) -> _Model:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"a malformed message: {describe_invalid(error)}") from None


class Socket:
    def __init__(self, socket: web.WebSocketResponse, connection: Connection, pacer: Pacer) -> None:
        self.response, self.connection, self._pacer = socket, connection, pacer

    async def serve(self, handle: Callable[[str | bytes], float], reply: Callable[[], Awaitable[None]] | None) -> None:
        """`handle` returns the seconds of the allowance that a frame uses. `reply` runs after each that uses none."""
        async for frame in self.response:
            audio_s = 0.0
            if self.connection.is_closed:
                return
            if frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                audio_s = handle(frame.data)
            elif frame.type == WSMsgType.PING:
                await self.response.pong(frame.data)
            elif frame.type == WSMsgType.ERROR:
                raise InputError(f"a WebSocket frame is malformed, or larger than {MAX_FRAME_BYTES >> 10} KiB")
            if reply and not audio_s:
                await reply()
            if self.connection.is_closed:
                return
            await self._pacer.after_frame(audio_s)


@asynccontextmanager
async def websocket(request: web.Request, source: str) -> AsyncIterator[Socket]:
    """However the body ends, the stream ends with the cause, and only this peer is affected."""
    response = web.WebSocketResponse(timeout=_CLOSE_S, autoping=False, compress=False, max_msg_size=MAX_FRAME_BYTES)
    transport = request.transport
    if transport is None or not response.can_prepare(request):
        raise refused(400, "this endpoint takes WebSocket connections")
    is_failing = False
    connection = connect(request, source, lambda: None if is_failing else transport.abort())
    code, reason = WSCloseCode.OK, ""
    try:
        await response.prepare(request)
        yield Socket(
            response, connection, Pacer(transport, request.app[INTAKE].settings.ingest.max_speed, connection.due_in_s)
        )
    except ConnectionError:
        pass
    except Exception as error:
        is_failing = True  # the peer is told why, below
        connection.fail(error)
        code, reason = WSCloseCode.POLICY_VIOLATION, str(error) if isinstance(error, InputError) else ""
    finally:
        connection.close(HUNG_UP_NOTE)
    with suppress(ConnectionError):
        await response.close(code=code, message=reason.encode("ascii", "replace")[:120], drain=False)
