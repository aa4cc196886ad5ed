"""What a SIPREC request's body says (RFC 7866), and the SDP that answers it."""

from email import message_from_bytes
from typing import NamedTuple

from aiosipua import ConnectionData, MediaDescription, Origin, SdpMessage, SipRequest, parse_sdp, serialize_sdp

from earwitness_core.errors import InputError
from streamer.media.codecs import RTP_CODECS
from streamer.net.rtp_receiver import STATIC_PAYLOADS
from streamer.sources.siprec_metadata import Recording, read_metadata

MAX_STREAMS = 8

_METADATA_TYPES = ("application/rs-metadata", "application/rs-metadata+xml")
_BESIDE_AUDIO = {"telephone-event": "dtmf", "cn": "cn"}
_G729_ANNEXES = ("g729a", "g729b", "g729ab")


class Offer(NamedTuple):
    sdp: SdpMessage | None
    recording: Recording


def read_offer(request: SipRequest) -> Offer:
    sdp, recording = None, Recording()
    try:
        header = f"Content-Type: {request.content_type or 'application/sdp'}\r\n\r\n".encode()
        for part in message_from_bytes(header + request.body).walk() if request.body else ():
            content = part.get_payload(decode=True)
            if not isinstance(content, bytes):
                continue
            if part.get_content_type() == "application/sdp":
                sdp = parse_sdp(content.decode(errors="replace"))
            elif part.get_content_type() in _METADATA_TYPES:
                recording = read_metadata(content)
    except (ValueError, RecursionError):
        raise InputError("the SDP is malformed") from None
    if sdp and len(sdp.media) > MAX_STREAMS:
        raise InputError(f"the SDP has more than {MAX_STREAMS} media lines")
    return Offer(sdp, recording)


def payloads_of(media: MediaDescription) -> dict[int, str]:
    """What can be taken from a media line; nothing if it holds no audio that can be decoded."""
    if media.media != "audio" or not media.port or media.proto.upper() not in ("RTP/AVP", "RTP/AVPF"):
        return {}
    payloads = {}
    for codec in media.codecs:
        name = codec.encoding_name.lower() or STATIC_PAYLOADS.get(codec.payload_type, "")
        name = "g729" if name in _G729_ANNEXES else name
        is_mono = name == "opus" or codec.channels in (None, 1)
        if name in _BESIDE_AUDIO:
            payloads[codec.payload_type] = _BESIDE_AUDIO[name]
        elif name in RTP_CODECS and is_mono and codec.clock_rate == RTP_CODECS[name].clock_rate:
            payloads[codec.payload_type] = name
    return payloads if set(payloads.values()) & set(RTP_CODECS) else {}


def label_of(media: MediaDescription) -> str:
    return next(iter(media.attributes.get("label", [])), "").strip()


def is_sending(media: MediaDescription, sdp: SdpMessage) -> bool:
    has_own = media.direction != "sendrecv" or "sendrecv" in media.attributes
    return not {"inactive", "recvonly"} & set(media.attributes if has_own else sdp.attributes)


def write_answer(offer: SdpMessage, ports: dict[int, int], host: str, session_id: int, version: int) -> str:
    """`ports` holds the accepted media lines by their position. Port 0 declines the others."""
    family, lines = "IP6" if ":" in host else "IP4", []
    for position, media in enumerate(offer.media):
        line = MediaDescription(media.media, 0, media.proto, media.formats[:1])
        if payloads := payloads_of(media) if position in ports else {}:
            line.port, line.formats = ports[position], [str(number) for number in payloads]
            for name in ("rtpmap", "fmtp"):
                if kept := [one for one in media.attributes.get(name, []) if one.partition(" ")[0] in line.formats]:
                    line.attributes[name] = kept
            line.attributes["recvonly" if is_sending(media, offer) else "inactive"] = []
        if label := label_of(media):
            line.attributes["label"] = [label]
        lines.append(line)
    origin = Origin("earwitness", str(session_id), str(version), "IN", family, host)
    connection = ConnectionData("IN", family, host)
    return serialize_sdp(SdpMessage(origin=origin, session_name="-", connection=connection, media=lines))
