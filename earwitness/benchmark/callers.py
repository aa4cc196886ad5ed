"""The load: telephone calls as Asterisk sends them, over AudioSocket, 20 ms of 8 kHz audio at a time."""

import asyncio
import random
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earwitness_core.audio import SAMPLE_RATE, Samples, to_pcm16
from earwitness_core.errors import InputError
from streamer.media.decode import read_mono
from streamer.media.files import audio_files

SYNTHETIC_ONE_IN = 20

_FRAMES_PER_S = 50
_AUDIO_HEADER, _UUID_HEADER, _HANG_UP = b"\x10\x01\x40", b"\x01\x00\x10", b"\x00\x00\x00"
_PAYLOAD_BYTES = 320
_FRAME_BYTES = len(_AUDIO_HEADER) + _PAYLOAD_BYTES
_RAMP_S = 20
"""Calls that ended together would all ask for their last investigation together, as no real traffic does."""
_MOST_SAMPLES = 900 * SAMPLE_RATE


class Speech(NamedTuple):
    """Frames, ready to send. Each call starts somewhere in them and goes round."""

    real: bytes
    synthetic: bytes


def load_speech(real: Path, synthetic: Path) -> Speech:
    return Speech(_frames(real), _frames(synthetic))


def read_pieces(source: Path) -> Iterator[Samples]:
    """A file, or the files of a folder, up to a quarter of an hour."""
    samples = 0
    for file in audio_files(source) if source.is_dir() else [source]:
        if len(audio := read_mono(file)[: _MOST_SAMPLES - samples]) > 3:
            samples += len(audio)
            yield audio
        if samples >= _MOST_SAMPLES - 3:
            return
    if samples < SAMPLE_RATE:
        raise InputError(f"{source} holds less than a second of audio")


def _frames(source: Path) -> bytes:
    halved = (np.fft.irfft(np.fft.rfft(audio), len(audio) // 2) / 2 for audio in read_pieces(source))
    pcm = b"".join(to_pcm16(audio.astype(np.float32)) for audio in halved)
    starts = range(0, len(pcm) - _PAYLOAD_BYTES + 1, _PAYLOAD_BYTES)
    return b"".join(_AUDIO_HEADER + pcm[start : start + _PAYLOAD_BYTES] for start in starts)


@dataclass(slots=True)
class Call:
    stream_id: str
    is_synthetic: bool
    began_at: float
    """On the monotonic clock. Its audio is due from then on, however late the sending is."""
    length_s: int


class _Line:
    def __init__(self, call: Call, port: int, frames: bytes, first_frame: int) -> None:
        self._call, self._frames, self._offset = call, memoryview(frames), first_frame * _FRAME_BYTES
        self._sent, self._total = 0, call.length_s * _FRAMES_PER_S * _FRAME_BYTES
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(_UUID_HEADER + uuid.UUID(call.stream_id).bytes)
        self.socket.setblocking(False)

    def speak(self, now: float) -> bool:
        """Sends what is due. False once the call is over."""
        due = min(self._total, int((now - self._call.began_at) * _FRAMES_PER_S) * _FRAME_BYTES)
        try:
            while self._sent < due:
                at = (self._offset + self._sent) % len(self._frames)
                self._sent += self.socket.send(self._frames[at : at + due - self._sent])
            if self._sent == self._total:
                self.socket.send(_HANG_UP)
                return False
        except BlockingIOError:
            pass
        except ConnectionError:  # the audio that is then missing fails the trial
            return False
        return True

    def listen(self) -> bool:
        """Takes the silence that the server plays back. False once the server has hung up."""
        try:
            return bool(self.socket.recv(1 << 16))
        except OSError as error:
            return isinstance(error, BlockingIOError)


def plan_calls(streams: int, duration_s: int, call_s: int | None, began_at: float) -> list[Call]:
    """Each line carries one call after another. The lines start at an even rate, and otherwise at random."""
    chance, ramp_s = random.Random(0), min(call_s, duration_s) if call_s else _RAMP_S
    length_s, turns = (ramp_s, -(-duration_s // ramp_s)) if call_s else (duration_s + ramp_s, 1)
    frames = _FRAMES_PER_S * ramp_s
    offsets = [int((line + chance.random()) / streams * frames) / _FRAMES_PER_S for line in range(streams)]
    starts = sorted(offset + turn * length_s for offset in offsets for turn in range(turns))
    return [
        Call(str(uuid.UUID(int=chance.getrandbits(128))), (number + 1) % SYNTHETIC_ONE_IN == 0, began_at + at, length_s)
        for number, at in enumerate(starts)
    ]


async def place_calls(calls: Sequence[Call], speech: Speech, ports: Sequence[int]) -> None:
    chance, dialled = random.Random(1), 0
    lines: list[_Line] = []
    closing: list[_Line] = []
    try:
        for tick, due in enumerate(_ticks(calls[0].began_at)):
            await asyncio.sleep(due - time.monotonic())
            now = time.monotonic()
            while dialled < len(calls) and (call := calls[dialled]).began_at <= now:
                frames = speech.synthetic if call.is_synthetic else speech.real
                port, first_frame = ports[dialled % len(ports)], chance.randrange(len(frames) // _FRAME_BYTES)
                lines.append(_Line(call, port, frames, first_frame))
                dialled += 1
            for line in [line for line in lines if not line.speak(now)]:
                lines.remove(line)
                closing.append(line)
            for line in lines[tick % _FRAMES_PER_S :: _FRAMES_PER_S]:
                line.listen()
            # Closed with unread data, a socket would be reset, and lose what it has not yet delivered.
            for line in [line for line in closing if not line.listen()]:
                closing.remove(line)
                line.socket.close()
            if dialled == len(calls) and not lines and not closing:
                return
    finally:
        for line in (*lines, *closing):
            with suppress(OSError):
                line.socket.close()


def _ticks(first: float) -> Iterator[float]:
    """Just after each frame falls due. Ticks that have passed are left out."""
    for number in count():
        if (due := first + (number + 0.01) / _FRAMES_PER_S) > time.monotonic() - 1 / _FRAMES_PER_S:
            yield due
