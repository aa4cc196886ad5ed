"""A SIPREC recording server, over UDP and TCP.

aiosipua parses and writes the messages. Its own server is not used: it answers a repeated INVITE with an error,
sends TCP replies to the Via header's port, and cannot mark itself as a recorder.
"""

import asyncio
import ipaddress
import logging
import re
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

from aiosipua import Dialog, SipMessage, SipRequest, SipResponse, create_dialog_from_request, stringify_via
from aiosipua.message import missing_required_headers

from earwitness_core.errors import InputError
from earwitness_core.settings.ingest import Address
from streamer.connection import HANDSHAKE_S, LONGEST_HOLD_S, Connection
from streamer.intake import FullError, Intake
from streamer.net.access import NOT_LISTED, Access
from streamer.net.datagrams import Peer, bind_udp
from streamer.net.pacing import Allowance
from streamer.net.tcp import listening
from streamer.sources.siprec_call import RecordedCall
from streamer.sources.siprec_offer import read_offer

logging.getLogger("aiosipua").setLevel(logging.ERROR)  # it warns of every malformed message

MAX_BODY_BYTES = 64 << 10
_METHODS = ("INVITE", "ACK", "BYE", "CANCEL", "OPTIONS", "UPDATE", "INFO")
_REASONS = {200: "OK", 400: "Bad Request", 405: "Method Not Allowed", 481: "Call Does Not Exist"}
_REASONS |= {488: "Not Acceptable Here", 500: "Out Of Order", 503: "Service Unavailable"}
_CONTENT_LENGTH = re.compile(rb"^(?:content-length|l)[ \t]*:[ \t]*(\d{1,9})", re.IGNORECASE | re.MULTILINE)
_ACK_S = 32
_MESSAGE_COST_S = 0.01
_MAX_PEERS = 4096


@dataclass(frozen=True)
class Link:
    """The way back to whoever sent a message."""

    peer: Peer
    transport: str
    send: Callable[[bytes, int], None]
    """Takes the port too, which only UDP needs."""


@dataclass
class _Session:
    call: RecordedCall
    dialog: Dialog
    link: Link
    port: int
    sequence: int = -1
    response: bytes = b""
    is_confirmed: bool = False


class Recorder:
    """It never sends a provisional response, so over UDP the sender repeats a request until the answer gets through."""

    def __init__(self, intake: Intake, access: Access, address: Address) -> None:
        self._intake, self._access, self._address = intake, access, address
        self._settings = intake.settings.ingest.siprec
        low, high = self._settings.media_ports
        self._even_ports = range(low + low % 2, high + 1, 2)
        self._ports = cycle(self._even_ports)
        self._sessions: dict[tuple[str, str], _Session] = {}
        self._allowances: dict[Peer, Allowance] = {}

    def receive(self, data: bytes, link: Link) -> None:
        """Raises InputError for what is not a SIP message that can be answered."""
        try:
            request = SipMessage.parse(data)
            if not isinstance(request, SipRequest):
                return
            if missing_required_headers(request) or not request.cseq:
                raise ValueError
            port, dialog = _note_sender(request, link.peer), create_dialog_from_request(request)
            if response := self._answer(request, dialog, link, port):
                link.send(response, port)
        except (ValueError, IndexError):
            raise InputError("a SIP message is malformed") from None

    def wait_s(self, peer: Peer) -> float:
        """Counts a message, unless the peer is over its rate and must wait."""
        if len(self._allowances) > _MAX_PEERS:
            self._allowances.clear()
        allowance = self._allowances.setdefault(peer, Allowance(self._intake.settings.ingest.max_speed))
        if not (wait_s := allowance.wait_s()):
            allowance.spend(_MESSAGE_COST_S)
        return wait_s

    def _answer(self, request: SipRequest, dialog: Dialog, link: Link, port: int) -> bytes | None:
        method, key = request.method.upper(), (dialog.call_id, dialog.remote_tag)
        session, sequence = self._sessions.get(key), request.cseq.seq if request.cseq else 0
        if method == "ACK":
            if session:
                session.is_confirmed = True
            return None
        if method not in _METHODS or (method == "OPTIONS" and not session):
            return bytes(_response(dialog, request, 200 if method == "OPTIONS" else 405))
        if session is None and (method != "INVITE" or (request.to_addr and request.to_addr.tag)):
            return bytes(_response(dialog, request, 481))
        if session and (method == "CANCEL" or sequence < session.sequence):
            return bytes(_response(session.dialog, request, 200 if method == "CANCEL" else 500))
        if session and sequence == session.sequence:
            return session.response
        try:
            session = session or self._open(key, dialog, link, port)
            session.link, session.port = link, port
            session.sequence, session.response = sequence, bytes(self._act(session, request, key))
        except (InputError, FullError) as error:
            self._intake.complain("siprec", str(error), link.peer[0])
            return bytes(
                _response(session.dialog if session else dialog, request, 503 if isinstance(error, FullError) else 488)
            )
        finally:
            if session and not session.response:
                session.call.connection.drop(None)
        return session.response

    def _act(self, session: _Session, request: SipRequest, key: tuple[str, str]) -> SipResponse:
        """An INFO may hold a key press, so its body is never read."""
        method, response = request.method.upper(), _response(session.dialog, request, 200)
        session.call.connection.keep_alive()
        if method == "BYE":
            session.is_confirmed = False  # so that it gets no BYE in return
            session.call.connection.drop(None)
        elif method == "INFO" and "dtmf" in (request.content_type or "").lower():
            session.call.connection.key_pressed()
        elif method in ("INVITE", "UPDATE"):
            offer, host = read_offer(request), self._own_host(session.link.peer[0])
            session.call.negotiate(offer, key[0], host)
            contact = f"{f'[{host}]' if ':' in host else host}:{self._address.port};transport={session.link.transport}"
            response.set_header("Contact", f"<sip:earwitness@{contact}>;+sip.srs")
            for route in request.get_header_values("record-route"):
                response.add_header("Record-Route", route)
            if offer.sdp or method == "INVITE":
                response.content_type, response.text = "application/sdp", session.call.answer
        return response

    def _open(self, key: tuple[str, str], dialog: Dialog, link: Link, port: int) -> _Session:
        connection = self._intake.connect("siprec", partial(self._end, key))
        call = RecordedCall(self._intake, self._access, connection, self._bind_media)
        session = self._sessions[key] = _Session(call, dialog, link, port)
        deadline, follow_media = time.monotonic() + _ACK_S, connection.on_tick

        def tick() -> None:
            follow_media()
            if time.monotonic() > deadline and not (session.is_confirmed or call.has_media):
                connection.drop("the call was never acknowledged")

        connection.on_tick = tick
        return session

    def _end(self, key: tuple[str, str]) -> None:
        session = self._sessions.pop(key)
        session.call.release_ports()
        if session.is_confirmed:
            with suppress(ValueError):
                via = {
                    "via_host": self._own_host(session.link.peer[0]),
                    "via_transport": session.link.transport.upper(),
                }
                bye = session.dialog.create_request("BYE", via_port=self._address.port, **via)
                session.link.send(bytes(bye), session.port)

    def _bind_media(self) -> socket.socket:
        for port in islice(self._ports, len(self._even_ports)):
            with suppress(OSError):
                return bind_udp(self._address.host, port)
        raise FullError("no port of ingest.siprec.media_ports is free")

    def _own_host(self, peer_host: str) -> str:
        """The address at which the peer reaches this machine."""
        if self._settings.advertise:
            return str(self._settings.advertise)
        with closing(bind_udp(self._address.host, 0)) as probe, suppress(OSError):
            probe.connect((peer_host, self._address.port))  # sends nothing
            address = ipaddress.ip_address(probe.getsockname()[0])
            return str(getattr(address, "ipv4_mapped", None) or address)
        return self._address.host


def _note_sender(request: SipRequest, peer: Peer) -> int:
    """Returns the port for the answer (RFC 3581). Its host is always the sender's, whatever the request names."""
    top, *others = request.get_header_values("via")
    via = request.via[0]
    port = peer[1] if "rport" in via.params else via.port or 5060
    if "rport" in via.params or via.host != peer[0]:
        via.params |= {"received": peer[0]} | ({"rport": str(peer[1])} if "rport" in via.params else {})
        top = stringify_via(via)
    request.remove_header("via")
    for value in (top, *others):
        request.add_header("Via", value)
    if not 0 < port < 65_536:
        raise ValueError
    return port


def _response(dialog: Dialog, request: SipRequest, status: int) -> SipResponse:
    response = dialog.create_response(request, status, _REASONS[status])
    response.set_header("Allow", ", ".join(_METHODS))
    response.set_header("Supported", "siprec")
    return response


class _Datagrams(asyncio.DatagramProtocol):
    def __init__(self, intake: Intake, access: Access, recorder: Recorder) -> None:
        self._intake, self._access, self._recorder = intake, access, recorder
        self.transport: asyncio.DatagramTransport | None = None

    def datagram_received(self, data: bytes, address: Peer) -> None:
        host, peer = address[0], address[:2]

        def send(message: bytes, port: int) -> None:
            if self.transport and not self.transport.is_closing():
                self.transport.sendto(message, (host, port))

        if not self._access.admits_address(host):
            self._intake.complain("siprec", NOT_LISTED, host)
        elif data.strip() and not self._recorder.wait_s(peer):
            try:
                self._recorder.receive(data, Link(peer, "udp", send))
            except InputError as error:
                self._intake.complain("siprec", str(error), host)


async def _serve_tcp(
    recorder: Recorder, connection: Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """One connection carries many calls, and they outlive it."""
    peer = writer.get_extra_info("peername")[:2]
    link = Link(peer, "tcp", lambda message, _: None if writer.is_closing() else writer.write(message))
    while first := await reader.read(1):
        await asyncio.sleep(recorder.wait_s(peer))
        if first not in b"\r\n":  # otherwise a keep-alive
            try:
                async with asyncio.timeout(HANDSHAKE_S):
                    head = first + await reader.readuntil(b"\r\n\r\n")
                    length = int(stated[1]) if (stated := _CONTENT_LENGTH.search(head)) else 0
                    if length > MAX_BODY_BYTES:
                        raise InputError("a SIP body is too large")
                    recorder.receive(head + await reader.readexactly(length), link)
                    await writer.drain()
            except asyncio.LimitOverrunError:
                raise InputError("a SIP header is too large") from None
            connection.idle_timeout_s = 2 * LONGEST_HOLD_S
        connection.keep_alive()


@asynccontextmanager
async def running_siprec(intake: Intake, access: Access, address: Address) -> AsyncIterator[None]:
    recorder = Recorder(intake, access, address)
    protocol = _Datagrams(intake, access, recorder)
    with access.binding("ingest.siprec.listen", address):
        bound = bind_udp(*address)
    protocol.transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: protocol, sock=bound)
    with closing(protocol.transport):
        async with listening(intake, access, "siprec", address, partial(_serve_tcp, recorder)):
            yield
