"""Plain RTP with no signalling: each sender to the port is a stream, until it falls silent."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from earwitness_core.settings.ingest import RtpSettings
from streamer.connection import Connection
from streamer.intake import FullError, Intake
from streamer.net.access import NOT_LISTED, Access
from streamer.net.datagrams import DatagramReader, Peer, bind_udp
from streamer.net.rtp_packets import Packet, parse_packet
from streamer.net.rtp_receiver import RtpReceiver

_MAX_STRAYS = 4096
_STRAY_S = 1.0
_FEW_SENDERS = 8


class RtpListener:
    def __init__(self, intake: Intake, access: Access, settings: RtpSettings) -> None:
        self._intake, self._access, self._settings = intake, access, settings
        self._senders: dict[Peer, tuple[Connection, RtpReceiver]] = {}
        self._strays: dict[Peer, tuple[Packet, float]] = {}

    def receive(self, data: bytes, peer: Peer) -> None:
        if not self._access.admits_address(peer[0]):
            self._intake.complain("rtp", NOT_LISTED, peer[0])
        elif packet := parse_packet(data):
            if peer not in self._senders:
                with suppress(FullError):
                    self._meet(packet, peer)
            if sender := self._senders.get(peer):
                sender[0].keep_alive()
                sender[0].guarded(partial(sender[1].receive, packet))

    def due_in_s(self) -> float:
        """With many senders, some clip is always nearly due."""
        senders = self._senders.values()
        return min((one.due_in_s() for one, _ in senders), default=0.0) if len(senders) <= _FEW_SENDERS else 0.0

    def _meet(self, packet: Packet, peer: Peer) -> None:
        """One stray datagram that happens to look like RTP starts no stream."""
        earlier, seen_at = self._strays.pop(peer, (None, 0.0))
        if earlier is None or earlier.ssrc != packet.ssrc or time.monotonic() - seen_at > _STRAY_S:
            if len(self._strays) >= _MAX_STRAYS:
                del self._strays[next(iter(self._strays))]
            self._strays[peer] = packet, time.monotonic()
            return
        settings = self._settings
        connection = self._intake.connect("rtp", partial(self._senders.pop, peer))
        receiver = RtpReceiver(connection.leg, settings.payload_types, self._intake.settings.ingest.max_speed)
        name = settings.id or f"rtp-{settings.listen.port}-{packet.ssrc:08x}"
        sender = f"{peer[0]}:{peer[1]}"
        connection.start(name, {"sender": sender, **settings.metadata}, f"{sender}/{packet.ssrc}")
        # Falling silent is the only way that such a stream can end.
        connection.idle_timeout_s, connection.stall_s = settings.idle_timeout_s, settings.idle_timeout_s + 2
        connection.ends_by_silence = True
        connection.on_tick, connection.on_end = receiver.tick, receiver.finish
        self._senders[peer] = connection, receiver
        receiver.receive(earlier)


@contextmanager
def running_rtp(intake: Intake, access: Access, settings: RtpSettings) -> Iterator[None]:
    with access.binding("ingest.rtp.listen", settings.listen):
        bound = bind_udp(*settings.listen)
    listener = RtpListener(intake, access, settings)
    with closing(DatagramReader(bound, listener.receive, listener.due_in_s)):
        yield
