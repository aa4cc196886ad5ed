"""Opens a file, a pipe or a URL as a container, and gives its bytes where they can be had."""

import errno
import os
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import av
from av.container import InputContainer

from earwitness_core.errors import InputError
from streamer.media.blocks import WALKED_FORMATS, BlockWalk
from streamer.media.byte_sources import BLOCK, Bytes, FileBytes, PipeBytes, Window, interruptible
from streamer.media.extents import Extent, after_metadata, extent_at
from streamer.media.headerless import AMBIGUOUS_NOTE, AMBIGUOUS_SUFFIXES, HEADERLESS, suffix_of
from streamer.media.hls import HLS_OPTIONS, HlsFetcher
from streamer.media.icy import IcyStream
from streamer.media.notices import ByteMark
from streamer.media.srt import PYAV_HAS_SRT, SrtRelay
from streamer.media.tls import PRIVATE_CA_HINT, verifying_options
from streamer.media.truncation import xing_frames
from streamer.media.urls import OPEN_TIMEOUT_S, NothingArrivedError, ffmpeg_input, is_url, read_timeout_s, scheme_of

STDIN = "-"
# The others follow links, and FFmpeg does that without the options that verify a certificate.
_SINGLE_REQUEST_FORMATS = ",".join(av.formats_available - {"hls", "dash", "concat", "imf"})
_SIZED_FORMATS = {"w64", "aiff", "caf", "au", "nistsphere", "matroska", "asf", "flv"}
"""Besides WAV and those that are walked, the formats whose header is worth a second request."""
_TITLED_FORMATS, _ICY_KEYS = ("mp3", "aac"), ("icy-", "Icy-", "StreamTitle")
_PIPED = {"protocol_whitelist": "none", "analyzeduration": "500000"}
_REFUSED_OR_UNKNOWN = f"its host is unknown or hung up, or its TLS certificate is not trusted; {PRIVATE_CA_HINT}"
_UNKNOWN = "it is not audio in a known format, or its header is damaged"

# A plain URL is given the TLS options too, in case it redirects.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)

Source = str | Path | BinaryIO


class Part(NamedTuple):
    """A source is one container, or several that were written end to end."""

    container: InputContainer
    start: int = 0
    extent: Extent | None = None
    magic: bytes = b""
    """Its first bytes."""
    mp3_frames: int = 0
    walk: BlockWalk | None = None

    @property
    def kind(self) -> str:
        return self.container.format.name.split(",")[0]


class OpenSource:
    """The protocol lists stop a playlist disguised as audio from reaching the network, or a URL from reading files."""

    def __init__(self, source: Source, name: str, is_feed: bool, resources: ExitStack) -> None:
        self._resources, self._suffix = resources, suffix_of(name)
        resources.enter_context(interruptible())
        self._relay: SrtRelay | None = None
        self._hls: HlsFetcher | None = None
        self._icy: IcyStream | None = None
        self._uses_tls = False
        self.bytes: Bytes | None = None
        """None for a network stream."""
        self.is_recording = not is_url(source)
        self.headerless = HEADERLESS.get(self._suffix)
        # No failure is chained: FFmpeg's own message repeats the URL, credentials included.
        try:
            self.first = self._open_url(str(source), is_feed) if is_url(source) else self._open_local(source)
        except (av.InvalidDataError, av.EOFError):
            unknown = InputError(AMBIGUOUS_NOTE if self._suffix in AMBIGUOUS_SUFFIXES else _UNKNOWN)
            raise (self._relay and self._relay.failure()) or self.fetch_failure() or unknown from None
        except av.FFmpegError as error:
            kind = NothingArrivedError if isinstance(error, av.ExitError | TimeoutError) else InputError
            reason = _REFUSED_OR_UNKNOWN if self._uses_tls and error.errno == errno.EIO else reason_of(error)
            raise self.fetch_failure() or kind(f"it cannot be opened: {reason}") from None
        resources.enter_context(self.first.container)
        if self._suffix in AMBIGUOUS_SUFFIXES and not self.first.container.streams.audio:  # taken for a picture
            raise InputError(AMBIGUOUS_NOTE)

    def fetch_failure(self) -> InputError | None:
        failure = self._hls and self._hls.failure
        return InputError(f"part of it cannot be fetched: {failure}") if failure else None

    def marks_of(self, track: int, tracks: int) -> deque[ByteMark] | None:
        """What the transport says of one of its audio tracks, if it can say anything."""
        if self._hls and (playlists := list(self._hls.playlists.values())):
            if len(playlists) == tracks:
                return playlists[track].marks
            return playlists[0].marks if len(playlists) == 1 else None
        return self._icy.marks if self._icy else None

    def part_at(self, start: int, path: Path | None = None) -> Part:
        """`path` lets FFmpeg read the file itself, which is faster."""
        assert self.bytes
        magic, extent, end = self.bytes.read(start, 8), extent_at(self.bytes, start), None
        # Left to itself, FFmpeg skips a container that follows, or takes it for more of this one.
        if extent and self.bytes.can_seek:
            if (rest := after_metadata(self.bytes, extent)) and (extent.chunking or extent_at(self.bytes, rest)):
                end, path = rest, None
        elif extent and extent.chunking:
            end = extent.end
        options, demuxer = {"protocol_whitelist": "file" if path else "none"}, None
        if extent:
            self.headerless = None
        elif self.headerless:
            options, demuxer = options | self.headerless.options, self.headerless.format
        if magic.startswith(b"RIFF"):  # by default, looking for DTS in a WAV costs more than scanning a short one
            options |= {"max_probe_packets": "2"}
        if not self.bytes.can_seek:
            options |= {"probesize": "16384", "analyzeduration": "1"}
        target = f"file:{path}" if path else cast(BinaryIO, Window(self.bytes, start, end))
        # Before FFmpeg reads on, and a pipe forgets its start.
        mp3_frames, walk = xing_frames(self.bytes, start), BlockWalk(self.bytes, start)
        return Part(_input(target, options, format=demuxer), start, extent, magic, mp3_frames, walk)

    def _open_local(self, source: Source) -> Part:
        if source == STDIN:
            self.bytes = PipeBytes(partial(os.read, 0, BLOCK))
        elif not isinstance(source, str | Path):
            self.bytes = FileBytes(source)
        else:
            path = Path(source)
            file = self._resources.enter_context(_open_file(path))
            if path.is_file():
                self.bytes = FileBytes(file)
                return self.part_at(0, path)
            self.bytes = PipeBytes(partial(os.read, file.fileno(), BLOCK))
        return self.part_at(0)

    def _open_url(self, url: str, is_feed: bool) -> Part:
        (target, options), timeout = ffmpeg_input(url), (OPEN_TIMEOUT_S, read_timeout_s(url))
        protocols = options["protocol_whitelist"].split(",")
        if "tls" in protocols:
            self._uses_tls = True
            options |= self._resources.enter_context(verifying_options())
        if scheme_of(url) == "srt" and not PYAV_HAS_SRT:
            self._relay = SrtRelay(target)
            self._resources.callback(self._relay.close)
            return Part(_input(self._relay.target, options | {"protocol_whitelist": "pipe"}))
        if "https" not in protocols:
            return Part(_input(target, options, timeout=timeout))

        def download() -> Iterator[bytes]:
            with _input(target, options | {"raw_packet_size": str(BLOCK)}, timeout=timeout, format="data") as raw:
                yield from (bytes(packet) for packet in raw.demux() if packet.size)

        self._resources.callback((blocks := download()).close)  # type: ignore[attr-defined]
        receive = partial(next, blocks, b"")
        if self.headerless:
            self.bytes, self.is_recording = PipeBytes(receive), not is_feed
            return self.part_at(0)
        # A WAV stream's header cannot know its length.
        single = {"format_whitelist": _SINGLE_REQUEST_FORMATS, "ignore_length": "1"}
        try:
            container = _input(target, options | single, timeout=timeout)
        except (av.ArgumentError, av.InvalidDataError) as error:  # a format that is refused, or not recognised
            # FFmpeg takes SHOUTcast 1's status line for damage.
            if isinstance(error, av.InvalidDataError) and (icy := IcyStream.open(url)):
                return self._open_icy(icy)
            self._hls = HlsFetcher()
            return Part(_input(target, HLS_OPTIONS, timeout=timeout, format="hls", io_open=self._hls.open))
        kind, self.is_recording = Part(container).kind, bool(container.size) and not is_feed
        has_titles = kind in _TITLED_FORMATS and any(key.startswith(_ICY_KEYS) for key in container.metadata)
        if has_titles and (icy := IcyStream.open(url)):
            container.close()
            return self._open_icy(icy, kind)
        needs_seeking = kind == "mov" and any(stream.frames for stream in container.streams)  # it has no fragments
        is_followed = self.is_recording and kind in ("wav", "nut", *WALKED_FORMATS) and not needs_seeking
        if is_followed or (kind == "wv" and not is_feed):
            container.close()
            self.bytes = PipeBytes(receive)
            return self.part_at(0)
        if self.is_recording and kind in _SIZED_FORMATS:
            self.bytes = PipeBytes(receive, container.size)
            return Part(container, 0, extent_at(self.bytes, 0))
        return Part(container)

    def _open_icy(self, icy: IcyStream, kind: str | None = None) -> Part:
        self._icy = self._resources.enter_context(closing(icy))
        return Part(_input(cast(BinaryIO, icy), _PIPED | {"format_whitelist": ",".join(_TITLED_FORMATS)}, format=kind))


def reason_of(error: av.FFmpegError) -> str:
    return "no data arrived in time" if isinstance(error, av.ExitError) else str(error.strerror)


def _input(target: str | BinaryIO, options: dict[str, str], **arguments: Any) -> InputContainer:
    return cast(InputContainer, av.open(target, "r", container_options=options, **arguments))


def _open_file(path: Path) -> BinaryIO:
    try:
        if path.is_dir():
            raise InputError("it is a folder, not a file")
        if path.is_file() and not path.stat().st_size:
            raise InputError("the file is empty")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"it cannot be opened: {error.strerror}") from error
