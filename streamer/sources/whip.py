"""WebRTC ingest (WHIP, RFC 9725)."""

import asyncio
import secrets
from typing import TYPE_CHECKING

from aiohttp import web

from earwitness_core.errors import InputError
from streamer.clipping.windowing import new_connection
from streamer.connection import HANDSHAKE_S
from streamer.net.endpoints import ACCESS, INTAKE, admit, connect, refused

if TYPE_CHECKING:
    from streamer.sources.webrtc import Publisher

MAX_SDP_BYTES = 64 << 10

_SDP, _FRAGMENT = "application/sdp", "application/trickle-ice-sdpfrag"
_SESSION_ROUTE = "whip-session"


class Whip:
    def __init__(self, http_host: str) -> None:
        self._http_host = http_host
        self._sessions: dict[str, Publisher] = {}

    def add_routes(self, application: web.Application) -> None:
        for path in ("/whip", "/whip/", "/whip/{id}"):
            application.add_routes([web.post(path, self._publish), web.options(path, _preflight)])
        session = application.router.add_resource("/whip/sessions/{session}", name=_SESSION_ROUTE)
        for method, handler in (("DELETE", self._finish), ("PATCH", self._trickle), ("OPTIONS", _preflight)):
            session.add_route(method, handler)
        application.on_response_prepare.append(_allow_origin)

    async def _publish(self, request: web.Request) -> web.Response:
        admit(request, "whip")
        offer, session = await _body(request, _SDP), secrets.token_urlsafe(24)
        stream_id = request.match_info.get("id") or request.query.get("id") or f"whip-{secrets.token_hex(4)}"
        webrtc = await asyncio.to_thread(_import_webrtc)
        publisher = webrtc(request.app[INTAKE], self._http_host)

        def hang_up() -> None:
            self._sessions.pop(session, None)
            publisher.hang_up()

        connection = connect(request, "whip", hang_up)
        try:
            new_connection(stream_id)
            answer = await publisher.answer(offer, connection)
        except BaseException as error:
            connection.drop(None)
            if isinstance(error, InputError):
                raise refused(400, str(error)) from None
            raise
        if connection.is_closed:
            raise refused(503, "the session could not be set up in time")
        self._sessions[session] = publisher
        publisher.start(stream_id, {key: value for key, value in request.query.items() if key not in ("id", "token")})
        location = str(request.app.router[_SESSION_ROUTE].url_for(session=session))
        return web.Response(status=201, body=answer.encode(), content_type=_SDP, headers={"Location": location})

    async def _finish(self, request: web.Request) -> web.Response:
        await self._session(request).finish()
        return web.Response()

    async def _trickle(self, request: web.Request) -> web.Response:
        publisher = self._session(request)
        try:
            await publisher.add_candidates(await _body(request, _FRAGMENT))
        except InputError as error:
            raise refused(422, str(error)) from None
        return web.Response(status=204)

    def _session(self, request: web.Request) -> "Publisher":
        admit(request, "whip")
        if publisher := self._sessions.get(request.match_info["session"]):
            return publisher
        raise refused(404, "there is no such session")


def _import_webrtc() -> "type[Publisher]":
    """Importing aiortc is slow: at start-up it would delay every command, and on the loop it would stall calls."""
    from streamer.sources.webrtc import Publisher

    return Publisher


async def _body(request: web.Request, content_type: str) -> str:
    if request.content_type != content_type:
        raise refused(415, f"the body must be {content_type}")
    try:
        body = await asyncio.wait_for(request.clone(client_max_size=MAX_SDP_BYTES).read(), HANDSHAKE_S)
    except TimeoutError:
        raise refused(400, "the body did not arrive in time") from None
    return body.decode(errors="replace")


async def _preflight(request: web.Request) -> web.Response:
    if "Origin" in request.headers and not request.app[ACCESS].admits_origin(request):
        request.app[INTAKE].complain("whip", reason := "it comes from a website that is not in ingest.origins")
        raise refused(403, reason)
    return web.Response(
        status=204,
        headers={
            "Accept-Post": _SDP,
            "Access-Control-Allow-Methods": "POST, PATCH, DELETE, OPTIONS",
            "Access-Control-Allow-Headers": "Authorization, Content-Type, If-Match",
        },
    )


async def _allow_origin(request: web.Request, response: web.StreamResponse) -> None:
    access = request.match_info.apps[-1].get(ACCESS)
    if access and "Origin" in request.headers and access.admits_origin(request):
        response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
        response.headers["Access-Control-Expose-Headers"] = "Location"
        response.headers["Vary"] = "Origin"
