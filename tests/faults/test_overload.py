"""More work than the workers can do, and models that hang."""

import asyncio
import random
import time
from datetime import UTC, datetime
from itertools import product

import aiohttp
import numpy as np
import psutil
import pytest

from earwitness_core.messages import Clip, Reading, Score
from earwitness_core.nats import subjects
from earwitness_core.nats.presence import live_workers
from streamer.clipping.windowing import new_connection
from tests.faults.rig import cut, rig
from tests.support import until
from workers.investigate.worker import SKIPPED_FAILURE
from workers.models.manifest import load_manifest
from workers.screen.thinning import SKIPPED_NOTE, Thinner, runs_ahead

MANIFEST = load_manifest(None)


def clips_of(name, length_s):
    leg = new_connection(name)
    return [Clip(leg=leg, start_sample=at * 16_000, end_sample=(at + 1) * 16_000) for at in range(length_s)]


@pytest.mark.parametrize("overload", [1.2, 3, 10])
def test_thinning_finds_the_share_that_keeps_up_and_lets_go(overload):
    thinner, lag_s, lags = Thinner(5, MANIFEST), 0.0, []
    for step in range(2400):
        load = overload if step < 1800 else 0.5
        lag_s = max(0.0, lag_s + 0.1 * (1 - 1 / (load * thinner.share)))
        thinner.steer(step / 10, lag_s)
        lags.append(lag_s)
        if step == 1799:
            assert thinner.share * overload == pytest.approx(1, abs=0.1)
    assert max(lags) < 10 and max(lags[900:1800]) < 5
    assert (thinner.share, lag_s) == (1, 0)


def test_every_stream_keeps_the_same_share_in_whole_blocks():
    thinner = Thinner(5, MANIFEST)
    thinner.share = 0.3
    for name in map(str, range(50)):
        kept = np.array([thinner.keeps(clip) for clip in clips_of(name, 400)]).reshape(-1, 4)
        assert (kept.all(axis=1) == kept.any(axis=1)).all()
        assert kept.mean() == pytest.approx(0.3, abs=0.03)
        assert np.diff(np.flatnonzero(kept[:, 0])).max() <= 5


def test_workers_that_divide_a_stream_keep_the_same_blocks():
    thinners, chance = [Thinner(5, MANIFEST) for _ in range(3)], random.Random(0)
    for thinner in thinners:
        thinner.share = 0.3
    kept = np.array([chance.choice(thinners).keeps(clip) for clip in clips_of("a", 400)]).reshape(-1, 4)
    assert (kept.all(axis=1) == kept.any(axis=1)).all()
    assert kept.mean() == pytest.approx(0.3, abs=0.03)


def kept_by_a_worker_for_ten_streams(llrs):
    """The share of each 90 s call, whose clips all score as given, and the longest wait."""
    thinner, now_s, waits_s, kept = Thinner(5, MANIFEST), 0.0, [], np.zeros(len(llrs))
    calls = [clips_of(f"call-{number}", 90) for number in range(len(llrs))]
    for second, number in product(range(90), range(len(llrs))):
        clip, sent_at_s = calls[number][second], second + number / len(llrs)
        now_s = max(now_s, sent_at_s)
        waits_s.append(now_s - sent_at_s)
        thinner.steer(now_s, waits_s[-1])
        if thinner.keeps(clip):
            reading = Reading(content="speech", present=["speech"], llr=llrs[number])
            thinner.note(Score(**dict(clip) | {"kind": "judged", "reading": reading}))
            now_s, kept[number] = now_s + 0.1, kept[number] + 1 / 90
    return kept, max(waits_s)


def test_suspicious_streams_are_thinned_last_and_the_others_evenly():
    shares, longest_wait_s = kept_by_a_worker_for_ten_streams([6] * 3 + [-3] * 27)
    assert shares[:3].min() > 0.8 and shares[3:].min() > 0.2 and np.ptp(shares[3:]) < 0.1
    assert longest_wait_s < 10


def test_a_crowd_of_suspicious_streams_is_thinned_too_and_leaves_no_other_unheard():
    shares, longest_wait_s = kept_by_a_worker_for_ten_streams([6] * 25 + [-3] * 5)
    assert shares[:25].max() < 0.5 and shares[25:].min() > 4 / 90
    assert longest_wait_s < 15


def test_a_recording_sent_faster_than_it_plays_is_not_live(real_voice):
    clip = cut("a", real_voice)[20]
    began_s = clip.leg.started_at.timestamp()
    assert [runs_ahead(clip, began_s + after_s) for after_s in (1, 18, 21, 80)] == [True, False, False, False]


@pytest.mark.slow
async def test_three_times_capacity_is_thinned_fairly_and_recovers(nats_url, real_voice, fake_voice):
    delays_s = []

    async def time_score(message):
        if (score := Score.decode(message.data)).kind == "judged":
            delays_s.append((datetime.now(UTC) - score.leg.started_at).total_seconds() - score.end_sample / 16_000)

    async with rig(nats_url, screen={"max_lag_s": 5, "lanes": 1, "batch_size": 4}) as system:
        screen = await system.start_hampered("screen", 0.1)  # ten streams
        await system.start("track", "investigate")
        await system.js._nc.subscribe(subjects.tracking(kind="score"), cb=time_score)
        crowd = [f"call-{number}" for number in range(29)]
        for number, name in enumerate(crowd):
            system.call(name, np.resize(real_voice if number % 10 else fake_voice, 90 * 16_000))
        system.call("stays", np.resize(real_voice, 120 * 16_000))
        playing = system.play_all(speed=1)
        await asyncio.sleep(25)
        memory, settled_from = psutil.Process(screen.process.pid).memory_info().rss, len(delays_s)
        await playing
        assert psutil.Process(screen.process.pid).memory_info().rss < 1.2 * memory
        events, finals = await system.settled()
        await asyncio.sleep(4)
        [worker] = [one for one in await live_workers(system.js) if one.role == "screen"]
    shares = [events[name][-1].analysed_s / 90 for name in crowd if name not in crowd[::10]]
    suspects = [events[name][-1].analysed_s / 90 for name in crowd[::10]]
    print(f"shares {min(shares):.2f} to {max(shares):.2f}, {suspects}; delays:", np.percentile(delays_s, [50, 95, 100]))
    assert min(shares) > 0.2 and max(shares) - min(shares) < 0.2 and min(suspects) > 2 * max(shares)
    assert np.percentile(delays_s[settled_from:], 95) < 8
    gaps = [event for told in events.values() for event in told if event.event == "gap"]
    assert {gap.note for gap in gaps} == {SKIPPED_NOTE}
    assert (worker.kept_share, worker.skipped_s) == (1, sum(gap.end_s - gap.start_s for gap in gaps))
    assert max(gap.end_s for gap in gaps) < 110
    assert [len(finals[name]) for name in crowd[::10]] == [1, 1, 1]


async def test_late_escalations_are_skipped_and_each_is_reported(nats_url, fake_voice):
    async with rig(nats_url, investigate={"max_lag_s": 0.5}) as system:
        await asyncio.gather(system.start("screen", "track"), system.start_hampered("investigate", 0.4))
        for number in range(10):
            system.call(f"call-{number}", fake_voice[: 7 * 16_000])
        await system.play_all(speed=100)
        events, finals = await system.settled()

        async def has_counted():
            return (await live_workers(system.js))[-1].skipped_escalations == len(missed)

        missed = [event for told in events.values() for event in told if event.event == "not_investigated"]
        await until(has_counted)
    assert {event.note for event in missed} == {SKIPPED_FAILURE}
    assert all(0 <= event.start_s < event.end_s <= 7 for event in missed)
    last = [alert for alerts in finals.values() for alert in alerts.values()]
    assert len(last) == 10 and {alert.state for alert in last} == {"confirmed", "inconclusive"}
    assert all(SKIPPED_FAILURE in alert.explanation for alert in last if alert.state == "inconclusive")


async def test_a_language_model_that_hangs_costs_no_confirmation(nats_url, spoofed):
    asked = []

    async def never_answer(reader, writer):
        asked.append(await reader.read())
        writer.close()

    async with await asyncio.start_server(never_answer, "127.0.0.1", 0) as endpoint:
        allm = {"url": f"http://127.0.0.1:{endpoint.sockets[0].getsockname()[1]}/v1", "model": "m", "timeout_s": 2}
        async with rig(nats_url, allm=allm, investigate={"orchestrator": "allm"}) as system:
            await system.start()
            await system.send(system.call("call", spoofed))
            _, finals = await system.settled()
    [alert] = finals["call"].values()
    assert asked and alert.state == "confirmed" and "The planner" in alert.explanation


@pytest.mark.slow
async def test_a_model_that_hangs_for_good_fails_the_probe_and_does_not_block_the_exit(nats_url, spoofed):
    async def is_unhealthy():
        async with aiohttp.request("GET", (await stuck.ready())["http"] + "/healthz") as response:
            return response.status == 503

    async with rig(nats_url, track={"investigation_deadline_s": 3}) as system:
        await system.start("screen", "track")
        stuck = await system.start_hampered("investigate", 3600, "--http", "127.0.0.1:0")
        await system.send(system.call("call", spoofed))
        events, finals = await system.settled()
        await until(is_unhealthy)
        stuck.process.terminate()
        began = time.monotonic()
        assert await asyncio.to_thread(stuck.process.wait, 60) == 0
        print(f"exit after {time.monotonic() - began:.1f} s")
    assert [alert.state for alert in finals["call"].values()] == ["inconclusive"]
    assert "not_investigated" in [event.event for event in events["call"]]
