"""A running ingest, and what it publishes."""

import asyncio
import shutil
import uuid
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
import pytest
from aiohttp import web

from earwitness.runtime.framing import source_framing
from earwitness.runtime.listening import listening
from earwitness.runtime.service import running_workers
from earwitness_core.audio import from_pcm16
from earwitness_core.messages import Clip
from earwitness_core.nats import subjects
from earwitness_core.nats.bus import connect
from earwitness_core.results import Alert, StreamEvent
from streamer.ingest import running_ingest
from streamer.net.endpoints import INTAKE
from tests.scripted.model import scripted_settings


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def new_id():
    return str(uuid.uuid4())


async def wait_for(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value


class Site:
    def __init__(self, client):
        self.client, self.url, self.intake = client, "", None
        self.clips = defaultdict(list)
        self.incidents, self.events = {}, []
        self.running = AsyncExitStack()

    async def collect(self, message):
        clip = Clip.decode(message.data)
        self.clips[clip.leg.stream_id].append(clip)

    @asynccontextmanager
    async def judged_by(self, stages):
        """Runs the workers, and keeps each incident's last alert and every event."""

        async def keep_alert(message):
            alert = Alert.model_validate_json(message.data)
            self.incidents[alert.incident_id] = alert

        async def keep_event(message):
            self.events.append(StreamEvent.model_validate_json(message.data))

        await self.client.subscribe(subjects.alerts(), cb=keep_alert)
        await self.client.subscribe(subjects.events(), cb=keep_event)
        async with running_workers(self.client.jetstream(), stages):
            yield

    async def summary(self, stream_id, channel=0):
        def ends():
            own = [one for one in self.events if (one.stream_id, one.channel) == (stream_id, channel)]
            return [one for one in own if one.event == "end"]

        return (await wait_for(ends, 200))[0]

    def leg(self, stream_id, channel=0):
        return [clip for clip in self.clips[stream_id] if clip.leg.channel == channel]

    def heard_s(self, stream_id, channel=0):
        return sum(clip.samples for clip in self.leg(stream_id, channel) if clip.kind == "audio") / 16_000

    async def ended(self, stream_id, channel=0):
        await wait_for(lambda: any(clip.kind == "end" for clip in self.leg(stream_id, channel)))
        assert_tiled(self.leg(stream_id, channel))
        return self.leg(stream_id, channel)


@asynccontextmanager
async def running_site(nats_url, host="127.0.0.1", audio=None, nats=None, screen=None, **ingest):
    """`host` is what the endpoints are told; they always listen on loopback."""
    settings = scripted_settings(ingest=ingest, audio=audio or {}, nats=nats or {}, screen=dict(screen or {}))
    async with connect(nats_url) as client:
        site = Site(client)
        await client.subscribe(subjects.clips(), cb=site.collect)
        async with site.running as running:
            endpoints = await running.enter_async_context(
                running_ingest(client, settings, source_framing(settings), host)
            )
            application = web.Application()
            application.add_subapp("/ingest", endpoints)
            site.url = await running.enter_async_context(listening(application, "127.0.0.1", 0)) + "/ingest"
            site.intake = endpoints[INTAKE]
            yield site


def assert_tiled(clips):
    assert [clip.start_sample for clip in clips] == [0, *(clip.end_sample for clip in clips[:-1])]
    assert [clip.kind == "end" for clip in clips] == [False] * (len(clips) - 1) + [True]


def audio_of(clips):
    """With zeros for gaps."""
    parts = [from_pcm16(clip.pcm)[-clip.samples :] if clip.pcm else np.zeros(clip.samples) for clip in clips]
    return np.concatenate(parts).astype(np.float32)


def gaps_of(clips):
    """Each run of gaps as (start_s, end_s, note)."""
    runs = []
    for clip in (clip for clip in clips if clip.kind == "gap"):
        start_s, end_s = clip.start_sample / 16_000, clip.end_sample / 16_000
        if runs and runs[-1][1:] == (start_s, clip.note):
            start_s = runs.pop()[0]
        runs.append((start_s, end_s, clip.note))
    return runs


def likeness(heard, sent):
    size = min(len(heard), len(sent))
    return np.corrcoef(heard[:size], sent[:size])[0, 1]


def delay_of(heard, sent):
    """In samples: where `sent` begins within `heard`."""
    size = 1 << (len(heard) + len(sent)).bit_length()
    place = int(np.argmax(np.fft.irfft(np.fft.rfft(heard, size) * np.conj(np.fft.rfft(sent, size)), size)))
    return place - size if place > len(heard) else place
