"""Messages that are malformed, or well formed and senseless."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earwitness.runtime.service import running_workers
from earwitness.stages import Stages
from earwitness_core.errors import MessageError
from earwitness_core.messages import Clip, Escalation, Investigation, Score
from earwitness_core.nats import subjects
from tests.faults.rig import cut, rig
from tests.scripted.model import scripted_settings
from tests.support import until
from workers.track.leg_state import LegState
from workers.track.stage import Tracker

_ODD = [
    *(None, True, -1, 0, 1, 15_999, 2**31, 2**42, 2**63, 10**30, 1e308, -1e308, float("nan"), float("inf")),
    *("", "a.b", ">", "\r\n", "\ud800", "x" * 5000, "x" * 100_000, "end", "gap", "judged", "survey", "sound"),
    *("0001-01-01T00:00:00Z", "2999-12-31T23:59:59-23:59", [], [0] * 64, [1, 1], [3, 2, 1], [2**70], [[]], {}),
]


@pytest.fixture(scope="module")
def genuine(monitor, fake_voice):
    """Every kind of message of one short call, by type."""
    clips = cut("poison", fake_voice[: 7 * 16_000])
    scores = monitor.stages.screener.screen(clips, range(1, len(clips) + 1))
    manifest = monitor.stages.manifest
    tracker = Tracker(LegState(leg=clips[0].leg, model=manifest.id), manifest, monitor.settings.track)
    asked = [event for score in scores for event in tracker.on_score(score) if isinstance(event, Escalation)]
    answers = [
        monitor.stages.investigator.investigate(one, [clips[ref - 1] for ref in one.clip_refs]).answer for one in asked
    ]
    return {Clip: clips, Score: scores, Escalation: asked, Investigation: answers}


def mutate(message, chance):
    header, newline, pcm = message.encode().partition(b"\n")
    tree = json.loads(header)
    for _ in range(chance.randint(1, 2)):
        parent = tree
        key = chance.choice([*parent, "kind", "note", "failure", "pcm"])
        while isinstance(child := parent.get(key) if isinstance(parent, dict) else parent[key], dict | list):
            if not child or chance.random() < 0.3:
                break
            parent, key = child, chance.choice(list(child) if isinstance(child, dict) else range(len(child)))
        parent[key] = json.loads(json.dumps(chance.choice(_ODD)))
    data = json.dumps(tree).encode() + newline + pcm
    return data[: chance.randrange(len(data))] if chance.random() < 0.05 else data


@pytest.mark.parametrize("kind", [Clip, Score, Escalation, Investigation])
def test_a_damaged_message_is_refused_or_survives_a_round_trip(genuine, kind):
    chance, accepted = random.Random(0), 0
    for _ in range(1500):
        try:
            message = kind.decode(mutate(chance.choice(genuine[kind]), chance))
        except MessageError:
            continue
        accepted += 1
        assert kind.decode(message.encode()) == message
    assert 0 < accepted < 1500


@settings(max_examples=200)
@given(st.sampled_from([Clip, Score, Escalation, Investigation]), st.binary() | st.just(b"[" * 100_000))
def test_arbitrary_bytes_are_refused(kind, data):
    with pytest.raises(MessageError):
        kind.decode(data)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
async def test_poison_stops_no_worker_and_harms_no_other_stream(nats_url, monitor, genuine, spoofed, seed):
    homes = {
        Clip: subjects.clips("poison"),
        Score: subjects.scores("poison"),
        Escalation: subjects.escalations("suspicious"),
        Investigation: subjects.investigations("poison"),
    }
    chance, patient = (
        random.Random(seed),
        Stages(scripted_settings(screen={"max_lag_s": 120}, investigate={"max_lag_s": 120})),
    )
    neighbour = next(
        name for name in map(str, range(1000)) if subjects.partition_of(name) == subjects.partition_of("poison")
    )

    async def is_worked_off():
        return await system.count(subjects.ESCALATIONS) == 0

    async with rig(nats_url) as system, running_workers(system.js, patient):
        for clip in genuine[Clip][:-1]:
            await system.js.publish(homes[Clip], clip.encode())
        for clip in system.call(neighbour, spoofed):
            await system.send([clip])
            for kind in chance.choices(list(homes), [4, 8, 1, 4], k=12 if seed == 0 else 60):
                await system.js.publish(homes[kind], mutate(chance.choice(genuine[kind]), chance))
        await until(is_worked_off)
        await system.assert_unharmed(monitor.stages, among_others=True)
