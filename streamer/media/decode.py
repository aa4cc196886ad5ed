"""Streaming decode of files, standard input and URLs."""

import errno
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from earwitness_core.audio import SAMPLE_RATE, Samples
from earwitness_core.errors import InputError
from streamer.media.downmix import downmix
from streamer.media.gaps import DAMAGED_NOTE, LOSS_NOTE, Gap, gaps_as_nan
from streamer.media.hls import HLS_OPTIONS, HlsFetcher
from streamer.media.resample import Resampler
from streamer.media.srt import PYAV_HAS_SRT, SrtRelay
from streamer.media.timestamps import Timestamps
from streamer.media.tls import PRIVATE_CA_HINT, verifying_options
from streamer.media.truncation import is_truncated
from streamer.media.urls import (
    OPEN_TIMEOUT_S,
    NothingArrivedError,
    display_name,
    ffmpeg_input,
    is_url,
    read_timeout_s,
    scheme_of,
)

__all__ = ["STDIN", "Decoder", "Source", "display_name", "is_url", "read_mono"]

STDIN = "-"
_MAX_DAMAGED_PACKETS_IN_A_ROW = 500
_WAITED_S = 0.003
# Tags need not be UTF-8. av 19 always escapes such bytes, and has dropped the argument that av 18 needs for it.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "surrogateescape"} if av.__version__.startswith("18.") else {}
# The others follow links, and FFmpeg does that without the options that verify a certificate.
_SINGLE_REQUEST_FORMATS = ",".join(av.formats_available - {"hls", "dash", "concat", "imf"})
_REFUSED_OR_UNKNOWN = f"its host is unknown or hung up, or its TLS certificate is not trusted; {PRIVATE_CA_HINT}"

# A plain URL is given the TLS options too, in case it redirects.
warnings.filterwarnings("ignore", "The demuxer did not use these options", module=__name__)

Source = str | Path | BinaryIO


class Decoder:
    """Iterates over 16 kHz blocks of shape (samples, channels). Audio that could not be decoded is NaN."""

    def __init__(self, source: Source, track: str | None = None) -> None:
        """`track` is an audio track's number, from 0, or its language."""
        self._path = Path(source) if isinstance(source, str | Path) and source != STDIN and not is_url(source) else None
        self._is_url = is_url(source)
        with ExitStack() as resources:
            self._relay: SrtRelay | None = None
            self._hls: HlsFetcher | None = None
            self._container = resources.enter_context(self._open(source, resources))
            self._stream = _choose_track(self._container, track)
            self._resources = resources.pop_all()
        self.is_live = source == STDIN or self._is_url
        self.duration_s = self._container.duration / av.time_base if self._container.duration else None
        """The container's estimate."""
        self.is_segmented = self._container.format.name == "hls"
        self.rest_s = 0.0
        """How long to leave a live source unread after catching up with it, since waking for each packet is dear."""
        self.is_repeat: Callable[[int], bool] | None = None
        """Given a packet's fingerprint, says whether an earlier connection has played it."""
        self.cut_short: str | None = None
        """Why the audio ended early, once iteration is over."""
        self.damage = DAMAGED_NOTE
        """Why the latest NaN stands in for audio."""

    def close(self) -> None:
        """Only for one that is never iterated."""
        self._resources.close()

    def __iter__(self) -> Generator[Samples, None, None]:
        for block, note in gaps_as_nan(self.pieces()):
            self.damage = note or self.damage
            yield block

    def pieces(self) -> Generator[Samples | Gap, None, None]:
        """The same audio, with the cause of each gap. It never begins with one."""
        decoded = 0
        with self._resources:
            try:
                for piece in self._decode():
                    decoded += piece.samples if isinstance(piece, Gap) else len(piece)
                    yield piece
            except av.FFmpegError as error:
                if not decoded:
                    raise self._fetch_failure() or InputError(f"it cannot be decoded: {_reason(error)}") from None
                self.cut_short = f"reading stopped after {decoded / SAMPLE_RATE:.1f} s: {_reason(error)}"
            if not decoded:
                raise self._fetch_failure() or InputError("it holds no decodable audio")
            if failure := self._fetch_failure():
                self.cut_short = str(failure)
            regular_file = self._path if self._path and self._path.is_file() else None
            if not self.cut_short and is_truncated(self._stream, decoded / SAMPLE_RATE, regular_file):
                self.cut_short = f"the file is truncated after {decoded / SAMPLE_RATE:.1f} s"

    def _decode(self) -> Iterator[Samples | Gap]:
        resampler = Resampler(batch_s=0.25 if self._is_url else 0.0 if self.is_live else 0.5)
        timestamps = Timestamps() if self._is_url else None
        has_audio, damaged_packets, lost_samples = False, 0, 0
        try:
            for packet, packet_s in self._packets():
                try:
                    frames = self._stream.decode(packet)
                except av.FFmpegError:
                    damaged_packets += 1
                    if damaged_packets > _MAX_DAMAGED_PACKETS_IN_A_ROW:
                        raise
                    lost_samples += max(1, round(min(packet_s, 1.0) * SAMPLE_RATE))
                    continue
                for frame in frames:
                    missing = timestamps.missing_before(frame, packet_s, lost_samples) if timestamps else 0
                    if (lost_samples or missing) and has_audio:
                        yield from resampler.flush()
                        yield Gap(lost_samples + missing, DAMAGED_NOTE if lost_samples else LOSS_NOTE)
                    has_audio, damaged_packets, lost_samples = True, 0, 0
                    yield from resampler.push(frame)
        except av.FFmpegError:
            yield from resampler.flush()
            raise
        yield from resampler.flush()

    def _packets(self) -> Iterator[tuple["av.Packet[AudioStream]", float]]:
        """Each with its duration."""
        tick_s, unrested_s, asked_at = float(self._stream.time_base or 0), 0.0, time.monotonic()
        for packet in self._container.demux(self._stream):
            had_to_wait, packet_s = time.monotonic() - asked_at > _WAITED_S, (packet.duration or 0) * tick_s
            if not (self.is_repeat and packet.size and self.is_repeat(hash((packet.pts, bytes(packet))))):
                yield packet, packet_s
            unrested_s += packet_s
            if had_to_wait and 0 < self.rest_s <= unrested_s:  # so that resting can never make it fall behind
                unrested_s = 0.0
                time.sleep(self.rest_s)
            asked_at = time.monotonic()

    def _open(self, source: Source, resources: ExitStack) -> InputContainer:
        # The protocol lists stop a playlist disguised as audio from reaching the network, or a URL from reading files.
        timeout, uses_tls = None, False
        target: str | BinaryIO
        if self._path is not None:
            _check_readable(self._path)
            target, options = f"file:{self._path}", {"protocol_whitelist": "file"}
        elif source == STDIN:
            target, options = "pipe:0", {"protocol_whitelist": "pipe", "probesize": "16384", "analyzeduration": "1"}
        elif isinstance(source, str):
            (target, options), timeout = ffmpeg_input(source), (OPEN_TIMEOUT_S, read_timeout_s(source))
            if uses_tls := "tls" in options["protocol_whitelist"].split(","):
                options |= resources.enter_context(verifying_options())
            if scheme_of(source) == "srt" and not PYAV_HAS_SRT:
                self._relay = SrtRelay(target)
                resources.callback(self._relay.close)
                target, options["protocol_whitelist"], timeout = self._relay.target, "pipe", None
        else:
            assert not isinstance(source, Path)
            target, options = source, {"protocol_whitelist": "none"}
        # No failure is chained: FFmpeg's own message repeats the URL, credentials included.
        try:
            if "https" in options["protocol_whitelist"].split(","):
                with suppress(av.ArgumentError):  # which is how FFmpeg refuses a format
                    return _input(target, options | {"format_whitelist": _SINGLE_REQUEST_FORMATS}, timeout=timeout)
                self._hls = HlsFetcher()
                return _input(target, HLS_OPTIONS, timeout=timeout, format="hls", io_open=self._hls.open)
            return _input(target, options, timeout=timeout)
        except (av.InvalidDataError, av.EOFError):
            unknown = InputError("it is not audio in a known format, or its header is damaged")
            raise (self._relay and self._relay.failure()) or self._fetch_failure() or unknown from None
        except av.FFmpegError as error:
            kind = NothingArrivedError if isinstance(error, av.ExitError | TimeoutError) else InputError
            reason = _REFUSED_OR_UNKNOWN if uses_tls and error.errno == errno.EIO else _reason(error)
            raise self._fetch_failure() or kind(f"it cannot be opened: {reason}") from None

    def _fetch_failure(self) -> InputError | None:
        failure = self._hls and self._hls.failure
        return InputError(f"part of it cannot be fetched: {failure}") if failure else None


def read_mono(source: Source, max_s: float = float("inf"), channel: int | None = None) -> Samples:
    """A short recording in memory, for training and self-checks. Monitoring never loads a file whole."""
    blocks, total = [], 0
    for block in Decoder(source):
        blocks.append(block)
        total += len(block)
        if total >= max_s * SAMPLE_RATE:
            break
    audio = np.concatenate(blocks)
    return downmix(audio) if channel is None else audio[:, channel]


def _input(target: str | BinaryIO, options: dict[str, str], **arguments: Any) -> InputContainer:
    return cast(InputContainer, av.open(target, "r", container_options=options, **arguments, **_ANY_TAGS))


def _choose_track(container: InputContainer, track: str | None) -> AudioStream:
    streams = container.streams.audio
    if not streams:
        raise InputError("it holds no audio track")
    wanted = "0" if track is None else track.strip().lower()
    for number, stream in enumerate(streams):
        if wanted == str(number) or (stream.language and wanted == stream.language.lower()):
            return stream
    offered = ", ".join(f"{number} ({stream.language or 'no language'})" for number, stream in enumerate(streams))
    raise InputError(f"it has no audio track {track}; its tracks are {offered.encode(errors='replace').decode()}")


def _check_readable(path: Path) -> None:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"it cannot be opened: {error.strerror}") from error
    if path.is_dir():
        raise InputError("it is a folder, not a file")
    if path.is_file() and size == 0:
        raise InputError("the file is empty")


def _reason(error: av.FFmpegError) -> str:
    return "no data arrived in time" if isinstance(error, av.ExitError) else str(error.strerror)
