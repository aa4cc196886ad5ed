"""Stand-ins for broadcast encoders and their servers."""

import asyncio
import re
import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from aiohttp import web

from earwitness.benchmark.call_senders import HOST, paced, rtp_packets
from earwitness.runtime.listening import listening
from earwitness_core.errors import InputError

_CONNECT_ATTEMPTS = 60


async def ffmpeg(*arguments: object, attempts: int = 1) -> None:
    for _ in range(attempts):
        command = ["-nostdin", "-loglevel", "error", "-y", *map(str, arguments)]
        process = await asyncio.create_subprocess_exec("ffmpeg", *command, stdout=DEVNULL, stderr=PIPE)
        try:
            _, complaint = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode == 0:
            return
        await asyncio.sleep(0.5)
    raise InputError(f"ffmpeg failed: {complaint.decode(errors='replace').strip()}")


async def push(file: Path, url: str, speed: float = 1.0, *options: object) -> None:
    """Sends a file's encoded audio unchanged, and waits for the listener if it is not there yet."""
    container = "flv" if url.startswith("rtmp") else "mp3" if url.startswith("icecast") else "mpegts"
    source = ["-readrate", speed, "-i", file, "-map", "0", "-c", "copy"]
    await ffmpeg(*source, "-muxdelay", 0, *options, "-f", container, url, attempts=_CONNECT_ATTEMPTS)


async def write_hls(file: Path, playlist: Path, speed: float = 1.0, segment_s: float = 2) -> None:
    await ffmpeg("-readrate", speed, "-i", file, "-c", "copy", "-hls_time", segment_s, "-hls_list_size", 0, playlist)


@asynccontextmanager
async def web_server(folder: Path, port: int) -> AsyncIterator[str]:
    """Serves the folder's files, and under /live/ plays a 128 kb/s MP3 from it as a radio station does."""

    async def play(request: web.Request) -> web.StreamResponse:
        response, audio = web.StreamResponse(), (folder / Path(request.match_info["name"]).name).read_bytes()
        response.content_type = "audio/mpeg"
        await response.prepare(request)
        with suppress(ConnectionError):
            async for start in paced(range(0, len(audio), 1400), step_s=1400 / 16_000):
                await response.write(audio[start : start + 1400])
        return response

    application = web.Application()
    application.add_routes([web.get("/live/{name}", play), web.static("/", folder)])
    async with listening(application, HOST, port) as url:
        yield url


async def play_rtsp(port: int, frames: Sequence[bytes], speed: float = 1.0) -> None:
    """A camera's RTSP server, reduced to one client and PCMA interleaved in the TCP connection."""
    description = f"v=0\r\no=- 1 1 IN IP4 {HOST}\r\ns=-\r\nt=0 0\r\nm=audio 0 RTP/AVP 8\r\na=control:audio\r\n"
    clients: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: clients.put_nowait(ends), HOST, port)
    reader, writer = await clients.get()
    server.close()
    try:
        request = ""
        while not request.startswith("PLAY"):
            request = (await reader.readuntil(b"\r\n\r\n")).decode()
            body = description if request.startswith("DESCRIBE") else ""
            lines = ["RTSP/1.0 200 OK", *re.findall(r"CSeq: \d+", request), "Session: 1"]
            lines += ["Transport: RTP/AVP/TCP;unicast;interleaved=0-1", f"Content-Length: {len(body)}"]
            writer.write("\r\n".join([*lines, "", body]).encode())
        async for packet in paced(rtp_packets(frames, "pcma"), speed):
            writer.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
        writer.write_eof()
        await reader.read()
    finally:
        writer.close()
