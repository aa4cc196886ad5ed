"""A recording that is sent as fast as the workers take it loses nothing to their being busy."""

import asyncio

import pytest

from earwitness.runtime.service import running_workers
from earwitness.stages import Stages
from earwitness_core.nats import queues, subjects
from earwitness_core.nats.bus import connect
from earwitness_core.results import Alert, StreamEvent
from earwitness_core.settings import Settings
from tests.console.calls import a_call, count, send
from tests.faults.rig import Rig
from tests.scripted.audio import scripted
from tests.scripted.model import scripted_settings
from tests.sources.rig import running_site
from tests.support import cli, until, write_audio

IMPATIENT = {"investigate": {"max_lag_s": 0.01}, "track": {"investigation_deadline_s": 0.5, "idle_deadline_s": 2}}


async def ends(rig, stream_id):
    async def has_ended():
        events = (await rig.stored(subjects.EVENTS, StreamEvent))[stream_id]
        return events if events and events[-1].event == "end" else None

    return await until(has_ended)


@pytest.mark.parametrize("source", [pytest.param("stream", marks=pytest.mark.slow), "folder"])
async def test_it_is_investigated_after_every_deadline_and_after_its_clips_expired(nats_url, tmp_path, source):
    path = write_audio(tmp_path / "tape.wav", scripted("speech", 10, fake=True))
    stages, folders = Stages(scripted_settings(**IMPATIENT)), [{"path": tmp_path, "settle_s": 0.1}]
    async with connect(nats_url) as client, running_workers(js := client.jetstream(), stages, ["screen", "track"]):
        rig = Rig(client, None, {})
        async with running_site(nats_url, folders=folders if source == "folder" else []):
            if source == "stream":
                await asyncio.to_thread(cli, "stream", path, "--id", "tape", "--fast", "--nats", nats_url)
            await until(lambda: count(js, subjects.ESCALATIONS))

            async def is_held():
                return await count(js, subjects.HELD_CLIPS) == 10

            await until(is_held)
        await send(js, a_call("live"))
        assert "not_investigated" in [event.event for event in await ends(rig, "live")]
        await js.purge_stream(subjects.CLIPS)
        assert (await js.stream_info(subjects.ESCALATIONS)).config.max_age > Settings().nats.clip_retention_s

        async with running_workers(js, stages, ["investigate"]):
            events = await ends(rig, "tape")
        assert [(event.event, event.verdict) for event in events] == [("start", None), ("end", "fake")]
        last = (await rig.stored(subjects.ALERTS, Alert))["tape"][-1]
        assert (last.state, last.evidence[0].end_s - last.evidence[0].start_s > 4) == ("confirmed", True)
    async with connect(nats_url) as client:
        assert await count(client.jetstream(), subjects.HELD_CLIPS) == 0


@pytest.mark.slow
async def test_a_source_that_waits_for_the_workers_has_not_stalled(nats_url, monkeypatch):
    monkeypatch.setattr(queues, "MAX_BACKLOG", 5)  # less than one escalation
    clips = a_call("tape", 60)
    for clip in clips:
        clip.leg.can_wait = True
    stages = Stages(scripted_settings(**IMPATIENT))
    async with connect(nats_url) as client, running_workers(js := client.jetstream(), stages, ["screen", "track"]):
        rig = Rig(client, None, {})
        await send(js, clips[:8])
        await until(lambda: count(js, subjects.ESCALATIONS))
        rest = asyncio.create_task(send(js, clips[8:]))
        await asyncio.sleep(4)
        assert not rest.done()
        async with running_workers(js, stages, ["investigate"]):
            await rest
            events = await ends(rig, "tape")
        assert [(event.event, event.verdict) for event in events] == [("start", None), ("end", "fake")]
        assert len({alert.incident_id for alert in (await rig.stored(subjects.ALERTS, Alert))["tape"]}) == 1
