"""The CPU time that each source costs: `python -m earwitness.benchmark.ingest`.

Each source gets an `earwitness ingest` process of its own, fed in real time, with a real NATS server behind it.
"""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import psutil
import typer
from nats.aio.client import Client
from nats.aio.msg import Msg

from earwitness.benchmark import call_senders as calls
from earwitness.benchmark import feed_senders as feeds
from earwitness.benchmark.deployment import Deployment, deployment, free_port
from earwitness.runtime.own_nats import own_nats
from earwitness.stages import REAL_SAMPLE
from earwitness_core.audio import SAMPLE_RATE, as_wav, seconds
from earwitness_core.messages import Clip
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import connect
from streamer.media.decode import read_mono

_WARM_UP_S = 10
_HOST = calls.HOST


@dataclass
class Material:
    folder: Path
    frames: dict[str, list[bytes]]
    web_url: str
    client: Client
    all_ready: asyncio.Barrier


class Case(NamedTuple):
    settings: dict[str, Any]
    send: Callable[[str, int], Awaitable[object]]
    """Takes the process's HTTP address and the stream's number."""


def _cases(material: Material, names: Sequence[str]) -> dict[str, Case]:
    """`names` are the ids of the streams that run at once."""
    frames, folder, port = material.frames, material.folder, free_port()
    ports, mulaw, aac = [free_port() for _ in names], frames["pcmu"], folder / "programme.aac"

    def twilio(*tracks: str) -> Case:
        return Case({}, lambda url, n: calls.send_twilio(f"{url}/twilio", names[n], dict.fromkeys(tracks, mulaw)))

    def rtp(codec: str) -> Case:
        packets = calls.rtp_packets(frames[codec], codec)
        return Case({"rtp": [{"listen": port, "id": names[0]}]}, lambda _, n: calls.send_rtp(port, packets))

    def feed(url: Callable[[int], str], send: Callable[[int], Awaitable[object]]) -> Case:
        return Case({"feeds": [{"id": name, "url": url(n)} for n, name in enumerate(names)]}, lambda _, n: send(n))

    def pushed(scheme: str, listen: str, send: str = "") -> Case:
        address = [f"{scheme}://{_HOST}:{one}" for one in ports]
        return feed(lambda n: address[n] + listen, lambda n: feeds.push(aac, address[n] + send))

    def nothing(_: int) -> Awaitable[object]:
        return asyncio.sleep(0)

    both = {"external": mulaw, "internal": mulaw}
    return {
        "idle": Case({}, lambda _, n: nothing(n)),
        "twilio": twilio("inbound"),
        "twilio-2-legs": twilio("inbound", "outbound"),
        "audiosocket": Case(
            {"audiosocket": {"listen": port}}, lambda _, n: calls.send_audiosocket(port, names[n], frames["slin"])
        ),
        "rtp": rtp("pcmu"),
        "rtp-g722": rtp("g722"),
        "rtp-opus": rtp("opus"),
        "audiohook-2-legs": Case({}, lambda url, n: calls.send_audiohook(f"{url}/audiohook", names[n], both)),
        "siprec-2-legs": Case(
            {"siprec": {"listen": port}}, lambda _, n: calls.send_siprec(port, names[n], [mulaw] * 2)
        ),
        "nats": Case({"nats_audio": True}, lambda _, n: calls.send_nats(material.client, names[n], frames["slin"])),
        "whip": Case({}, lambda url, n: calls.send_whip(f"{url}/whip/{names[n]}", folder / "speech.wav")),
        "http": feed(lambda _: f"{material.web_url}/live/programme.mp3", nothing),
        "hls": feed(
            lambda n: f"{material.web_url}/{names[n]}.m3u8", lambda n: feeds.write_hls(aac, folder / f"{names[n]}.m3u8")
        ),
        "rtsp": feed(lambda n: f"rtsp://{_HOST}:{ports[n]}", lambda n: feeds.play_rtsp(ports[n], frames["pcma"])),
        "rtmp": pushed("rtmp", "/live/a?listen=1", "/live/a"),
        "udp": pushed("udp", "", "?pkt_size=1316"),
        "srt": pushed("srt", "?mode=listener"),
        "mic": feed(lambda _: "mic", nothing),
    }


def _cpu_s(pid: int) -> float:
    """With its children, since SRT runs through ffmpeg."""
    process = psutil.Process(pid)
    return float(sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True))))


async def _measure(parts: Deployment, material: Material, source: str, streams: int, duration_s: int) -> str:
    names, heard_s = [str(uuid.uuid4()) for _ in range(streams)], Counter[str]()

    async def count(message: Msg) -> None:
        if (clip := Clip.decode(message.data)).kind == "audio" and clip.leg.channel == 0:
            heard_s["all"] += round(seconds(clip.samples))

    for name in names:
        await material.client.subscribe(subjects.clips(name), cb=count)
    case = _cases(material, names)[source]
    part = parts.start(source, ["ingest", "--http", f"{_HOST}:0"], {"ingest": case.settings})
    url = f"{(await part.ready())['http']}/ingest"
    await material.all_ready.wait()

    async def send(number: int) -> None:
        await asyncio.sleep(number / streams)
        await case.send(url, number)

    senders = [asyncio.create_task(send(number)) for number in range(streams)]
    try:
        await asyncio.sleep(_WARM_UP_S)
        heard_s.clear()
        before_s, began = _cpu_s(part.process.pid), time.monotonic()
        await asyncio.sleep(duration_s)
        cpu_s, took_s = _cpu_s(part.process.pid) - before_s, time.monotonic() - began
        for sender in senders:
            if sender.done():
                sender.result()
        return f"{source:<18}{100 * cpu_s / took_s / streams:>12.2f}{100 * heard_s['all'] / took_s / streams:>16.0f}"
    finally:
        for sender in senders:
            sender.cancel()
        await asyncio.wait(senders)


async def _run(sources: Sequence[str], streams: int, duration_s: int) -> None:
    speech = np.resize(read_mono(REAL_SAMPLE), (duration_s + 3 * _WARM_UP_S) * SAMPLE_RATE)
    frames = {codec: calls.encode(speech, codec) for codec in ("pcmu", "pcma", "slin", "g722", "opus")}
    async with own_nats() as server, AsyncExitStack() as stack:
        scratch, parts = stack.enter_context(TemporaryDirectory()), stack.enter_context(deployment(server.url))
        (wav := Path(scratch) / "speech.wav").write_bytes(as_wav(speech).getvalue())
        for name in ("programme.aac", "programme.mp3"):
            await feeds.ffmpeg("-i", wav, "-ar", 48_000, "-ac", 2, "-b:a", "128k", wav.with_name(name))
        async with connect(server.url) as client, feeds.web_server(wav.parent, 0) as web_url:
            material = Material(wav.parent, frames, web_url, client, asyncio.Barrier(1))
            known = list(_cases(material, ["probe"]))
            if unknown := set(sources) - set(known):
                raise typer.BadParameter(f"{', '.join(unknown)}: the sources are {', '.join(known)}")
            chosen = sources or [name for name in known if name != "mic"]
            material.all_ready = asyncio.Barrier(len(chosen))
            rows = await asyncio.gather(*(_measure(parts, material, one, streams, duration_s) for one in chosen))
    print(f"{'source':<18}{'% of a core':>12}{'% of its audio':>16}", *rows, sep="\n")


def main(
    sources: Annotated[list[str] | None, typer.Argument(help="By default all but mic.")] = None,
    streams: Annotated[int, typer.Option(min=1, max=500, help="At once for each source; figures are for one.")] = 1,
    duration: Annotated[int, typer.Option(min=5, max=3600, help="Seconds to measure for.")] = 60,
) -> None:
    """Measure the CPU time of each source, and how much of its audio reached NATS meanwhile."""
    asyncio.run(_run(sources or [], streams, duration))


if __name__ == "__main__":
    typer.run(main)
