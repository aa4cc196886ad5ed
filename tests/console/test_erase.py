"""Erasing holds, whatever is under way, and takes nothing of anyone else's."""

import asyncio
import json
import threading
import time
import weakref

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from earwitness.console.phone_numbers import canonical
from earwitness.runtime.listening import listening
from earwitness.runtime.service import running_workers
from earwitness.stages import Stages
from earwitness_core.audio import to_pcm16
from earwitness_core.nats import subjects
from earwitness_core.results import Alert
from streamer.clipping.context import ContextBuilder
from streamer.pause_store import PauseStore
from tests.console.calls import a_call, count, send, stored, until_worked_off
from tests.console.support import an_alert, open_console, publish
from tests.scripted.audio import scripted
from tests.scripted.model import scripted_settings
from tests.support import FRAMING, cli, until
from workers.bank.entries import Entry
from workers.bank.folder import site_folder
from workers.bank.index import Neighbour
from workers.bank.shared import SharedBank
from workers.investigate.allm.iclad.comparison import Comparison
from workers.track import partition

ADA, BO = "+441632960001", "+441632960002"


@pytest.fixture
def stages(tmp_path):
    return Stages(scripted_settings(bank={"dir": tmp_path / "bank"}))


@pytest.fixture
async def console(nats_url, stages):
    async with open_console(nats_url, stages) as console:
        yield console


async def erase(console, **what):
    answer = await console.call("POST", "/api/erasures", json=what)
    assert answer.status == 200, answer.content_text
    return await answer.json()


async def until_gone(console, *traces):
    async def is_gone():
        held = await stored(console.js)
        return not any(trace.encode() in held for trace in traces)

    await until(is_gone, 30)


async def callers(console, path="/api/incidents"):
    return [one["metadata"]["caller"] for one in await console.get(path)]


async def test_a_live_call_stays_erased_across_a_restart_and_the_next_on_its_id_is_monitored(console, stages):
    fake, real = a_call("line-1", 24, caller=ADA), a_call("line-2", 16, fake=False, caller=ADA)
    events = await console.client.subscribe(subjects.events())
    async with running_workers(console.js, stages):
        await send(console.js, fake[:8], real[:8])
        [incident] = await console.until("/api/incidents?state=confirmed", bool)
        await console.call("PUT", f"/api/incidents/{incident['incident_id']}/review", json={"decision": "fraud"})
        await (pauses := PauseStore(console.js, stages.settings.nats)).pause("line-1")
        await pauses.resume("line-1", lambda: False)
        await console.until("/api/streams", lambda streams: len(streams) == 2)
        with capture_logs() as logs:
            erased = await erase(console, caller="0044 (0)1632 960-001")
        assert (erased["stream_ids"], erased["live"], erased["exemplars"]) == (["line-1", "line-2"], 2, 1)
        await send(console.js, fake[8:16], real[8:])
        assert await count(console.js, subjects.CLIPS) == 0
        await until_gone(console, ADA[1:], "line-1", "line-2", incident["incident_id"])
    [line] = [line for line in logs if line["event"] == "erased"]
    assert (line["erasure"], line["by"], line["reviews"]) == (erased["erasure_id"], "operator", 1)
    assert "960" not in str(line | {"erasure": ""}) and "line" not in str(line)

    async with running_workers(console.js, stages):
        for clip in ContextBuilder(FRAMING).add(fake[16:]):  # as a source of 0.2.0, which knows nothing of erasures
            await console.js.publish(subjects.clips("line-1"), clip.encode())
        await send(console.js, a_call("line-1", caller=BO))
        await console.until("/api/incidents?state=confirmed", bool)
        await until_worked_off(console.js)
    assert await callers(console) == await callers(console, "/api/streams") == [BO]
    assert [row["label"] for row in (await console.get("/api/wall"))["streams"]] == [f"caller {BO}"]
    assert ADA.encode() not in await stored(console.js)
    heard = [json.loads((await events.next_msg()).data) for _ in range(events.pending_msgs)]
    ends = [(one["verdict"], one["note"], one["metadata"]) for one in heard if one["event"] == "end"]
    assert ends == [("uncertain", "it was erased", {})] * 2 + [("fake", "", {"caller": BO})]


@pytest.mark.slow
async def test_the_command_erases_a_caller_from_every_queue_and_spares_others_on_the_same_id(nats_url, console, stages):
    async with running_workers(console.js, stages, ["screen", "track"]):
        await send(console.js, a_call("escalated", caller=ADA))
        await until(lambda: count(console.js, subjects.ESCALATIONS))
    async with running_workers(console.js, stages, ["screen"]):
        await send(console.js, a_call("scored", caller=f'"Ada" <sip:{ADA}@pbx.example;user=phone>'))
        await until(lambda: count(console.js, subjects.TRACKING))
    await send(console.js, a_call("line", caller=BO, callee=BO), a_call("line", caller=f"tel:{ADA}"))

    done = await asyncio.to_thread(cli, "erase", "--caller", "+44 1632 960001", "--nats", nats_url)
    assert done.stdout.startswith("Erased escalated, line, scored: clips 27,"), done.stdout + done.stderr
    assert "erased" in done.stderr and "960" not in done.stderr.partition("erasure=")[2][12:]
    assert ADA[1:].encode() not in await stored(console.js)
    async with running_workers(console.js, stages):
        [incident] = await console.until("/api/incidents?state=confirmed", bool)
        await until_worked_off(console.js)
    assert await callers(console) == [BO]
    assert (await console.call("GET", f"/api/incidents/{incident['incident_id']}/audio/mixture")).status == 200
    assert ADA[1:].encode() not in await stored(console.js)


async def test_an_investigation_that_ends_after_the_erasure_leaves_no_audio(console, stages, monkeypatch):
    began, go_on, investigate = threading.Event(), threading.Event(), stages.investigator.investigate

    def held_up(*arguments):
        began.set()
        go_on.wait(60)
        return investigate(*arguments)

    monkeypatch.setattr(stages.investigator, "investigate", held_up)
    async with running_workers(console.js, stages):
        await send(console.js, a_call("call-9", caller=ADA))
        await asyncio.to_thread(began.wait, 60)
        assert (await console.call("DELETE", "/api/streams/call-9")).status == 200
        go_on.set()
    assert b"call-9" not in await stored(console.js)
    assert await count(console.js, f"OBJ_{subjects.EVIDENCE}") == 0
    assert await console.get("/api/incidents") == []


@pytest.mark.slow
async def test_an_alert_that_a_frozen_tracker_sends_after_the_erasure_is_taken_back(console, stages, monkeypatch):
    began, go_on, send_now = asyncio.Event(), asyncio.Event(), partition.send

    async def held_up(js, event):
        if isinstance(event, Alert):
            began.set()
            await go_on.wait()
        await send_now(js, event)

    monkeypatch.setattr(partition, "send", held_up)
    alerts = await console.client.subscribe(subjects.alerts())
    async with running_workers(console.js, stages):
        await send(console.js, a_call("call-9", caller=ADA)[:-1])
        await asyncio.wait_for(began.wait(), 60)
        await erase(console, stream_id="call-9")
        go_on.set()
        await alerts.next_msg(60)
        await until_gone(console, ADA, "call-9")
    assert await console.get("/api/incidents") == []


async def test_a_review_under_way_is_refused_and_teaches_nothing(console, monkeypatch):
    began, go_on, put = asyncio.Event(), asyncio.Event(), SharedBank.put

    async def held_up(bank, *entries):
        began.set()
        await go_on.wait()
        await put(bank, *entries)

    monkeypatch.setattr(SharedBank, "put", held_up)
    await console.raise_alerts(alert := await console.with_audio(an_alert("call-9"), scripted("speech", 6)))
    path = f"/api/incidents/{alert.incident_id}/review"
    review = asyncio.create_task(console.call("PUT", path, json={"decision": "fraud"}))
    await began.wait()
    assert (await erase(console, stream_id="call-9"))["recordings"] == 2
    go_on.set()
    assert "has been erased" in (await review).content_text
    assert b"call-9" not in await stored(console.js)


@pytest.mark.slow
async def test_a_webhook_that_is_being_retried_gives_the_alert_up(nats_url):
    tried, is_up = asyncio.Queue(), False

    async def receive(request):
        tried.put_nowait((await request.json())["stream_id"])
        return web.Response(status=200 if is_up else 500)

    (receiver := web.Application()).router.add_post("/", receive)
    async with (
        listening(receiver, "127.0.0.1", 0) as url,
        open_console(nats_url, webhook={"url": url, "secret": "s" * 16}) as console,
    ):
        await publish(console.js, an_alert("gone"), an_alert("kept"))
        assert [await tried.get(), await tried.get()] == ["gone", "kept"]
        await erase(console, stream_id="gone")
        tried, is_up = asyncio.Queue(), True
        assert await tried.get() == "kept"

        async def is_done():
            return not (await console.get("/api/destinations"))[0]["waiting"]

        await until(is_done)
    assert tried.empty()


async def test_exemplars_go_from_nats_the_sites_folder_and_the_workers_after_their_alerts_expired(console, stages):
    alert = await console.with_audio(an_alert("call-9", metadata={"From": ADA}), scripted("speech", 6, fake=True))
    await console.raise_alerts(alert)
    await console.call("PUT", f"/api/incidents/{alert.incident_id}/review", json={"decision": "fraud", "note": "Ada!"})
    await console.call("POST", "/api/mutes", json={"metadata": {"from": ADA}})
    await console.js.purge_stream(subjects.ALERTS)
    folder = site_folder(stages.settings.bank)
    folder.put(Entry(exemplar_id="a", label="real", callers=[ADA]), Entry(exemplar_id="b", label="real", callers=[BO]))

    def worker_has(wanted):
        return until(lambda: asyncio.sleep(0, len(stages.bank.site_entries) == wanted))

    async with running_workers(console.js, stages, ["screen"]):
        await worker_has(3)
        erased = await erase(console, caller=ADA)
        await worker_has(1)
    assert (erased["exemplars"], erased["reviews"], erased["mute_rules"]) == (2, 1, 1)
    assert [entry.exemplar_id for entry in folder.entries()] == ["b"]
    assert ADA.encode() not in (held := await stored(console.js)) and b"Ada!" not in held


async def test_a_number_that_may_be_someone_elses_is_named_and_not_erased(console):
    await console.raise_alerts(
        *(
            an_alert(f"call-{place}", metadata=metadata)
            for place, metadata in enumerate(
                [{"caller": "(202) 555-0100"}, {"caller": "+442025550100"}, {"caller": BO, "callee": "2025550100"}]
            )
        )
    )
    erased = await erase(console, caller="202.555.0100")
    assert (erased["stream_ids"], erased["similar_callers"]) == (["call-0"], ["+442025550100"])
    assert "Not erased, since it may be someone else: +442025550100" in erased["summary"]
    assert await callers(console) == [BO, "+442025550100"]
    for what in ({"caller": "anonymous"}, {"caller": "+44*"}, {}, {"caller": BO, "stream_id": "call-2"}):
        assert (await console.call("POST", "/api/erasures", json=what)).status == 400


@pytest.mark.parametrize(
    ("region", "same", "others"),
    [
        (
            None,
            [
                ADA,
                "+44 (0)1632 960001",
                "(+44) 1632-960-001",
                "0044 1632 960001",
                "\u202a+44\xa01632\u2011960001\u202c",
            ],
            ["01632 960001", "441632960001", "+1632960001", "960001", f"{ADA}0", f"{ADA} ext. 2", f"tel:{ADA};ext=3"],
        ),
        (
            None,
            [ADA, f"tel:{ADA}", f"sip:%2B{ADA[1:]}@a.example:5060", f"Bo {BO} <sips:{ADA};npdi@b.example>"],
            [f"sip:ada@{ADA[1:]}.example", f"sip:{ADA}a@a.example"],
        ),
        (
            None,
            ["+971501234567", "\uff0b\uff19\uff17\uff11 50 123 4567", "+\u0669\u0667\u0661501234567"],
            ["0501234567"],
        ),
        ("GB", [ADA, "01632 960001", "441632960001", "00441632960001", "sip:01632960001@pbx"], ["+11632960001", BO]),
        ("US", ["+12025550100", "(202) 555-0100", "1-202-555-0100"], ["555-0100", "+442025550100"]),
        ("US", ["sip:1001@a.example", "1001@A.example"], ["sip:1001@b.example", "1001"]),
    ],
)
def test_ways_of_writing_a_number(region, same, others):
    [caller] = {canonical(text, region) for text in same}
    assert caller and caller not in {canonical(text, region) for text in others}


def test_a_withheld_number_is_nobodys_and_odd_text_is_read_quickly():
    began = time.process_time()
    texts = ["", "Anonymous", "sip:anonymous@anonymous.invalid", "0000000000", "+", "1" + " " * 500 + "a", "<" * 500]
    assert [canonical(text, "GB") for text in texts] == [None] * len(texts)
    assert time.process_time() - began < 1


def test_a_language_models_cache_lets_go_of_an_exemplar_that_left_the_bank(tmp_path):
    entries = [
        Entry(exemplar_id=f"{label}{seed}", label=label, pcm=to_pcm16(scripted("speech", 1, seed=seed)))
        for seed, label in enumerate(["real", "fake"] * 2)
    ]
    comparison = Comparison(None, tmp_path)
    audio = weakref.ref(comparison.case_of(entries[0], [Neighbour(entry, 1) for entry in entries]).clip.audio)
    assert audio() is not None
    del entries[0]
    assert audio() is None
