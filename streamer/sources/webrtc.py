"""One WHIP publisher's peer connection. aiortc does ICE and DTLS, and hands over the decrypted RTP."""

import asyncio
import ipaddress
import re
import select
from collections.abc import Mapping
from functools import partial
from typing import Any

from aiortc import RTCConfiguration, RTCIceServer, RTCPeerConnection, RTCRtpTransceiver, RTCSessionDescription
from aiortc.rtp import RtpPacket
from aiortc.sdp import SessionDescription, candidate_from_sdp

from earwitness_core.errors import InputError
from streamer.connection import HUNG_UP_NOTE, Connection
from streamer.intake import Intake
from streamer.media.codecs import RTP_CODECS
from streamer.media.urls import is_loopback
from streamer.net.rtp_packets import Packet
from streamer.net.rtp_receiver import RtpReceiver

_MAX_SECTIONS, _MAX_CANDIDATES = 4, 32
_REST_S = 0.15
"""Well within the half second that an ICE check waits for its answer."""
_CANDIDATE = re.compile(r"^a=candidate:(.*?)\r?$", re.MULTILINE)
_CANDIDATE_LINES = re.compile(r"^a=(candidate:|end-of-candidates).*\n?", re.MULTILINE)
_ICE_USER = re.compile(r"^a=ice-ufrag:(\S+)", re.MULTILINE)


class Publisher:
    def __init__(self, intake: Intake, http_host: str) -> None:
        settings = intake.settings.ingest.whip
        self._intake, self._address = intake, _media_address(str(settings.media_address or http_host))
        servers = [
            RTCIceServer(one.url, one.username, one.password.get_secret_value() if one.password else None)
            for one in settings.ice_servers
        ]
        if servers and not settings.media_address and is_loopback(self._address or ""):
            self._address = None  # no STUN or TURN server could be reached from loopback
        self._peer = RTCPeerConnection(RTCConfiguration(iceServers=servers))  # None would mean Google's
        self._connection: Connection | None = None
        self._ice_users: set[str] = set()
        self._candidates = 0
        self._readers: list[Any] | None = None
        self._unread = select.poll()

    async def answer(self, offer: str, connection: Connection) -> str:
        self._connection, self._ice_users = connection, set(_ICE_USER.findall(offer))
        if not 0 < offer.count("\nm=") <= _MAX_SECTIONS:
            raise InputError(f"the offer must hold 1 to {_MAX_SECTIONS} media sections")
        try:
            await self._peer.setRemoteDescription(RTCSessionDescription(_CANDIDATE_LINES.sub("", offer), "offer"))
            for transceiver in self._peer.getTransceivers():
                transceiver.direction = "recvonly"
                self._divert(transceiver, None)
                self._confine(transceiver.receiver.transport)
            if self._peer.sctp:
                self._confine(self._peer.sctp.transport)
            await self._peer.setLocalDescription(await self._peer.createAnswer())
        except Exception as error:  # aiortc's parser reports a bad offer in many ways
            raise InputError("the offer is malformed, or has no codec in common") from error
        answer = self._peer.localDescription.sdp
        self._listen(answer, connection)
        await self.add_candidates(offer)
        return answer

    def start(self, stream_id: str, metadata: Mapping[str, str]) -> None:
        connection = self._connection
        assert connection
        connection.start(stream_id, metadata)
        connection.expect(0)

        def follow_state() -> None:
            if self._peer.connectionState in ("failed", "closed"):
                connection.drop(HUNG_UP_NOTE if self._peer.connectionState == "failed" else None)

        self._peer.on("connectionstatechange", follow_state)

    async def add_candidates(self, fragment: str) -> None:
        """On loopback none is needed, since the publisher's own checks tell where it is."""
        if not self._ice_users.issuperset(_ICE_USER.findall(fragment)):
            raise InputError("ICE restarts are not supported")
        if self._address and is_loopback(self._address):
            return
        for line in _CANDIDATE.findall(fragment):
            try:
                candidate = candidate_from_sdp(line)
                ipaddress.ip_address(candidate.ip)  # a .local name would be asked for by multicast
            except (AssertionError, ValueError):
                continue
            self._candidates += 1
            if self._candidates <= _MAX_CANDIDATES:
                candidate.sdpMid = self._peer.getTransceivers()[0].mid
                await self._peer.addIceCandidate(candidate)

    async def finish(self) -> None:
        if self._connection:
            self._connection.free_id(0)
            await asyncio.sleep(2 * _REST_S)  # its last packets are still unread
            self._connection.drop(None)

    def hang_up(self) -> None:
        self._intake.finish_later(self._peer.close(), "close a WebRTC peer")

    def _listen(self, answer: str, connection: Connection) -> None:
        sections = SessionDescription.parse(answer).media
        audio = next((one for one in sections if one.kind == "audio" and one.direction == "recvonly"), None)
        if audio is None:
            raise InputError("the offer sends no audio")
        names = {codec.payloadType: codec.name.lower() for codec in audio.rtp.codecs if codec.payloadType is not None}
        payloads = {number: name for number, name in names.items() if name in RTP_CODECS}
        receiver = RtpReceiver(connection.leg, payloads, self._intake.settings.ingest.max_speed)
        connection.on_tick, connection.on_end = receiver.tick, receiver.finish
        self._divert(next(one for one in self._peer.getTransceivers() if one.mid == audio.rtp.muxId), receiver)

    def _divert(self, transceiver: RTCRtpTransceiver, receiver: RtpReceiver | None) -> None:
        """aiortc's own path decodes video too, conceals no loss, queues without bound, and wakes a thread a packet."""
        connection = self._connection

        async def take(packet: RtpPacket, arrival_time_ms: int) -> None:
            if receiver and connection and connection.stream_id and not connection.is_closed:
                own = Packet(packet.sequence_number, packet.timestamp, packet.ssrc, packet.payload_type, packet.payload)
                connection.guarded(partial(receiver.receive, own))
                self._rest(transceiver.receiver.transport)

        transceiver.receiver._handle_rtp_packet = take  # type: ignore[method-assign]

    def _rest(self, dtls: Any) -> None:
        """Leaves the socket unread for a moment once it is empty. Video would overflow its buffer meanwhile."""
        if self._readers is None:
            is_audio_alone = len(self._peer.getTransceivers()) == 1 and not self._peer.sctp
            ends = [one.transport for one in dtls.transport.iceGatherer._connection._protocols]
            self._readers = [one for one in ends if is_audio_alone and hasattr(one, "is_reading")]  # TURN's cannot
            for reader in self._readers:
                self._unread.register(reader.get_extra_info("socket").fileno(), select.POLLIN)
        if not self._unread.poll(0):
            for reader in self._readers:
                if reader.is_reading():
                    reader.pause_reading()
                    asyncio.get_running_loop().call_later(_REST_S, reader.resume_reading)

    def _confine(self, dtls: Any) -> None:
        """aiortc has no option for this, and would listen on every address but loopback."""
        ice, address = dtls.transport.iceGatherer._connection, self._address

        async def gather(component: int, addresses: list[str]) -> Any:
            return await type(ice).get_component_candidates(ice, component, [address] if address else addresses)

        ice.get_component_candidates = gather


def _media_address(host: str) -> str | None:
    """None for every address."""
    try:
        return None if ipaddress.ip_address(host).is_unspecified else host
    except ValueError:
        return "127.0.0.1" if is_loopback(host) else None
