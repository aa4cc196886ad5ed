"""One recorded call: a port and a leg for each of its streams."""

import secrets
import socket
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aiosipua import MediaDescription, SdpMessage

from earwitness_core.errors import InputError
from streamer.intake import AGENT, CALLER, LEG_METADATA, SENDER_PAUSED_NOTE, Connection, Intake
from streamer.net.access import NOT_LISTED, Access
from streamer.net.datagrams import DatagramReader, Peer
from streamer.net.rtp_packets import parse_packet
from streamer.net.rtp_receiver import RtpReceiver
from streamer.sources.siprec_offer import Offer, Recording, is_sending, label_of, payloads_of, write_answer

LONGEST_HOLD_S = 1800
"""A call on hold may send nothing at all, so only this ends one whose BYE was lost."""


class _Stream(NamedTuple):
    channel: int
    reader: DatagramReader
    receiver: RtpReceiver


class RecordedCall:
    def __init__(self, intake: Intake, access: Access, connection: Connection, bind: Callable[[], socket.socket]):
        self._intake, self._access, self.connection, self._bind = intake, access, connection, bind
        self._streams: dict[int, _Stream] = {}
        self._inactive: set[int] = set()
        self._session_id, self._version = secrets.randbits(31), 0
        self._recording = Recording()
        self.answer = ""
        connection.on_tick, connection.on_end = self._tick, self._read_the_rest

    @property
    def has_media(self) -> bool:
        return any(stream.receiver.has_audio for stream in self._streams.values())

    def negotiate(self, offer: Offer, sip_call_id: str, host: str) -> None:
        """Takes the first offer or a later one, and sets `answer`. An offer that is refused changes nothing."""
        sdp = offer.sdp
        if offer.recording.parties:
            self._recording = offer.recording
        if sdp is None and self.answer:
            return
        audio = [position for position, media in enumerate(sdp.media if sdp else []) if media.media == "audio"]
        if sdp is None or not (self.answer or any(payloads_of(sdp.media[position]) for position in audio)):
            raise InputError("it offers no unencrypted PCMU, PCMA, G.722 or Opus")
        caller = audio[min(self._intake.settings.ingest.siprec.caller_stream, len(audio)) - 1] if audio else 0
        ports = {}
        for position in sorted(audio, key=lambda position: position != caller):
            if payloads_of(sdp.media[position]):
                stream = self._streams.get(position) or self._add(position, position == caller, sdp.media[position])
                ports[position] = stream.reader.port
        if not self.answer:
            self._start(sip_call_id, label_of(sdp.media[caller]))
        self._follow(sdp)
        if write_answer(sdp, ports, host, self._session_id, self._version) != self.answer:
            self._version += 1
            self.answer = write_answer(sdp, ports, host, self._session_id, self._version)

    def release_ports(self) -> None:
        for stream in self._streams.values():
            stream.reader.close()

    def _start(self, sip_call_id: str, caller_label: str) -> None:
        parties = self._recording.parties
        caller = dict(self._recording.speakers).get(caller_label) or next(iter(parties), None)
        callee = next((party for party in parties if party != caller), None)
        metadata = {"call_id": sip_call_id, "recorded_call_id": self._recording.call_id}
        self.connection.start(
            sip_call_id, metadata | {"caller": caller and caller.address, "callee": callee and callee.address}
        )
        self.connection.idle_timeout_s = max(LONGEST_HOLD_S, self.connection.idle_timeout_s)

    def _add(self, position: int, is_caller: bool, media: MediaDescription) -> _Stream:
        taken = [stream.channel for stream in self._streams.values()]
        channel = CALLER if is_caller and CALLER not in taken else max([CALLER, *taken]) + 1
        bound = self._bind()
        receiver = RtpReceiver(partial(self.connection.leg, channel), {}, self._intake.settings.ingest.max_speed)
        if self._intake.watches(channel) or not self._streams:
            speaker = dict(self._recording.speakers).get(label_of(media))
            who = {"participant": speaker.address, "participant_name": speaker.name} if speaker else {}
            self.connection.expect(channel, LEG_METADATA[min(channel, AGENT)] | who)
        else:
            self.connection.overhear(channel)
        self._streams[position] = _Stream(
            channel, DatagramReader(bound, partial(self._receive, position), self.connection.due_in_s), receiver
        )
        return self._streams[position]

    def _follow(self, sdp: SdpMessage) -> None:
        for position, stream in self._streams.items():
            media = sdp.media[position] if position < len(sdp.media) else MediaDescription()
            stream.reader.drain()  # what is waiting was sent under the last offer
            stream.receiver.payloads |= payloads_of(media)
            stream.receiver.flush()
            is_active, leg_clock = (
                payloads_of(media) and is_sending(media, sdp),
                self.connection.legs.get(stream.channel),
            )
            (self._inactive.discard if is_active else self._inactive.add)(position)
            if leg_clock and not is_active:
                leg_clock.absence = SENDER_PAUSED_NOTE

    def _receive(self, position: int, data: bytes, peer: Peer) -> None:
        receiver = self._streams[position].receiver
        if not self._access.admits_address(peer[0]):
            self._intake.complain("siprec", NOT_LISTED, peer[0])
        elif self.answer and position not in self._inactive and (packet := parse_packet(data)):
            self.connection.guarded(partial(receiver.receive, packet))

    def _tick(self) -> None:
        for stream in self._streams.values():
            stream.receiver.tick()

    def _read_the_rest(self) -> None:
        for stream in self._streams.values():
            stream.reader.drain()
            stream.receiver.finish()
