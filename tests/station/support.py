"""Media as stations deliver it, and what ffprobe and FFmpeg's own counter say of its timecode."""

import json
import struct
import subprocess
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fractions import Fraction
from http.server import BaseHTTPRequestHandler

import av
import numpy as np

from earwitness_core.nats import subjects
from earwitness_core.results import ProgrammeEvent
from tests.media.support import ffmpeg, serving
from tests.scripted.audio import scripted
from tests.sources.rig import wait_for
from tests.support import write_audio

CODECS = {"mxf": ("mpeg2video", "pcm_s16le"), "mov": ("mpeg4", "pcm_s16le"), "mp4": ("mpeg4", "aac")}


def running_order(*items):
    """Each item is its seconds of speech, and whether that is fake."""
    return np.concatenate([scripted("speech", duration_s, fake) for duration_s, fake in items])


def with_timecode(path, audio, rate, start, *options):
    picture, sound = CODECS[path.suffix[1:]]
    video = "-f", "lavfi", "-i", f"color=s=32x32:r={rate}:d={len(audio) / 16_000}"
    source = write_audio(path.with_name(".source.wav"), audio)
    ffmpeg(*video, *options, "-i", source, "-c:v", picture, "-c:a", sound, "-ar", 48_000, "-timecode", start, path)
    return path


def probed(path):
    """The start timecode, and the frame rate."""
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_format", path]
    found = json.loads(subprocess.check_output(command))
    tags = [one.get("tags", {}) for one in (found["format"], *found["streams"])]
    return next(one["timecode"] for one in tags if "timecode" in one), Fraction(found["streams"][0]["r_frame_rate"])


def counted_on(start, rate, frames, folder):
    """FFmpeg's label for a later frame. Its MPEG-2 encoder writes one into each group of pictures."""
    video = "-f", "lavfi", "-i", f"color=s=16x16:r={rate}", "-frames:v", frames + 1
    ffmpeg(*video, "-g", 1, "-gop_timecode", start, folder / ".count.m2v")
    entries = "-show_entries", "frame_tags=timecode", "-of", "json"
    found = json.loads(subprocess.check_output(["ffprobe", "-v", "error", *entries, folder / ".count.m2v"]))
    labels = [one["tags"]["timecode"] for one in found["frames"] if "timecode" in one.get("tags", {})]
    return labels[-1]  # some versions show each label a frame early, and lose the first


def assert_timed_as_ffmpeg_counts(span, path):
    start, rate = probed(path)
    for label, position_s in ((span.timecode, span.start_s), (span.end_timecode, span.end_s)):
        assert label == counted_on(start, rate, int(Fraction(str(position_s)) * rate), path.parent)


def id3(title=None, artist=None, stamp_s=None):
    def sized(body):
        return bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0))

    frames = {name: b"\3" + text.encode() for name, text in ((b"TIT2", title), (b"TPE1", artist)) if text}
    if stamp_s is not None:
        frames[b"PRIV"] = b"com.apple.streaming.transportStreamTimestamp\0" + struct.pack(">Q", round(stamp_s * 90_000))
    body = b"".join(name + sized(data) + b"\0\0" + data for name, data in frames.items())
    return b"ID3\4\0\0" + sized(body) + body


def emsg(version, time_s, message, scheme=b"https://aomedia.org/emsg/ID3", timescale=90_000):
    """In version 0 the time counts from the audio that follows, and in version 1 from the stream's origin."""
    times = struct.pack(">IQII" if version else ">IIII", timescale, round(time_s * timescale), 0xFFFFFFFF, 1)
    names = scheme + b"\0value\0"
    body = bytes([version, 0, 0, 0]) + (times + names if version else names + times) + message
    return struct.pack(">I4s", 8 + len(body), b"emsg") + body


def with_timed_id3(path, audio, tags):
    """An MPEG-TS. `tags` are by their time in the audio."""
    with av.open(str(path), "w") as container:
        sound, data = container.add_stream("mp2", 16_000, layout="mono"), container.add_data_stream("timed_id3")
        for start in range(0, len(audio), 1600):
            if tag := tags.get(start / 16_000):
                packet = av.Packet(tag)
                packet.stream, packet.time_base, packet.pts, packet.dts = data, Fraction(1, 16_000), start, start
                container.mux(packet)
            frame = av.AudioFrame.from_ndarray(audio[None, start : start + 1600], "flt", "mono")
            frame.sample_rate, frame.pts = 16_000, start
            container.mux(sound.encode(frame))
        container.mux(sound.encode(None))
    return path


@contextmanager
def icy_server(mp3, titles, most_listeners=None, protocol=b"HTTP/1.0"):
    """`mp3` is 64 kbit/s, so a block comes each quarter of a second. `titles` are bytes, by their time."""
    interval, listeners = 2000, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            listeners.append(self)
            if most_listeners and len(listeners) > most_listeners:
                self.wfile.write(protocol + b" 503 Full\r\n\r\n")
                return
            assert self.headers["Icy-MetaData"] == "1"
            with suppress(ConnectionError):
                self.wfile.write(protocol + b" 200 OK\r\nicy-name:Test\r\nicy-metaint:2000\r\n\r\n")
                for start in range(0, len(mp3), interval):
                    title = titles.get((start + interval) / 8000)
                    block = b"" if title is None else b"StreamTitle='" + title + b"';StreamUrl='';"
                    block += bytes(-len(block) % 16)
                    tail = bytes([len(block) // 16]) + block if start + interval <= len(mp3) else b""
                    self.wfile.write(mp3[start : start + interval] + tail)

    with serving(Handler) as url:
        yield f"{url}/live"


def an_item(stream_id="radio", start_s=0, **changes):
    now = datetime.now(UTC)
    facts = {"title": "News", "channel": 0, "track": 0, "start_s": start_s, "end_s": start_s + 60, "verdict": "real"}
    facts |= {"programme_id": f"{stream_id}-{start_s}", "revision": 2, "stream_id": stream_id, "connection_id": "c"}
    facts |= {"started_at": now, "ended_at": now, "issued_at": now, "clock": "monitor", "metadata": {}}
    return ProgrammeEvent(**facts | changes)


async def publish_programmes(js, *items):
    for item in items:
        await js.publish(subjects.programmes(item.stream_id), item.model_dump_json().encode())


async def collecting_programmes(client):
    """Returns a function that waits for so many of a stream's items to have their verdicts."""
    seen = []

    async def keep(message):
        seen.append(ProgrammeEvent.model_validate_json(message.data))

    async def judged(stream_id, count, before_s=60):
        def own():
            return [one for one in seen if one.stream_id == stream_id and one.verdict and one.start_s < before_s]

        await wait_for(lambda: len(own()) >= count)
        return sorted(own(), key=lambda one: one.start_s)

    await client.subscribe(subjects.programmes(), cb=keep)
    return judged
