"""Both phases of ICLAD for a large model, and how far an opinion counts."""

import asyncio
import json

import numpy as np
import pytest

from earwitness import stages
from earwitness.training.allm import explain, prompt_study
from earwitness.training.allm.asking import Asking
from earwitness.training.allm.weight import proved_weight
from earwitness.training.corpus.manifest import Recording
from earwitness_core.nats.bus import connect
from tests.allm.support import RATIONALE, call, ending, endpoint, fill_bank, in_turn, settings_with
from tests.scripted.audio import UNFAMILIAR_SPEAKER, scripted
from workers.bank.exemplars import ExemplarBank
from workers.bank.shared import SharedBank
from workers.investigate.allm.chat import OutageError
from workers.investigate.allm.iclad.record import Record


@pytest.fixture
def bank(tmp_path, real_voice, fake_voice, monkeypatch):
    monkeypatch.setattr(ExemplarBank, "bundled_entries", [])
    return fill_bank(tmp_path, real_voice, fake_voice)


def settings_for(server, bank, **allm):
    quick = {"comparison": "pairwise", "retries": 0, "concurrency": 1}
    return settings_with(server.allm | quick | allm, bank={"dir": bank.path})


def opining(label, **changes):
    tooldf = in_turn(call(start=0, end=3), ending("fake"))

    def answer(request):
        if "response_format" not in request:
            return tooldf(request)
        rationale = RATIONALE | changes | {"label": label}
        if len(request["messages"][1]["content"]) > 5:
            rationale["reconciliation"] = "The pauses are unlike those of the exemplars."
        return json.dumps(rationale)

    return answer


def direct_unfamiliar(settings):
    asking = Asking(settings)
    return asking.orchestrator.direct(asking.stages.toolkit.open(scripted("speech", 3, True, UNFAMILIAR_SPEAKER)))


def test_the_offline_phase_is_blind_at_first_and_resumes_after_an_outage(bank, capsys):
    answer = opining("fake")
    with endpoint(lambda request: (503, {}, b"") if len(server.requests) == 9 else answer(request)) as server:
        with pytest.raises(OutageError):
            explain.run(None, True, settings_for(server, bank))
        assert sum(bool(entry.rationale) for entry in bank.entries()) == 4
        capsys.readouterr()
        assert explain.run(None, True, settings_for(server, bank)) == 0
        outcome, asked = json.loads(capsys.readouterr().out), len(server.requests)
        explain.run(None, False, settings_for(server, bank))
    assert asked == len(server.requests) == 12 * 3 + 1
    assert [outcome["explained"][0][name] for name in ("kept", "written")] == [4, 8]
    assert [outcome["proved"][0][name] for name in ("valid", "right", "weight")] == [12, 6, 0]
    assert all(entry.rationale.for_real == RATIONALE["for_real"] and entry.pcm for entry in bank.entries())
    assert ["known to be real" in json.dumps(one["messages"]) for one in server.requests[:2]] == [False, True]
    for request in server.requests[-12:]:
        clips = [part["input_audio"]["data"] for part in request["messages"][1]["content"] if "input_audio" in part]
        assert len(set(clips)) == 11  # the held-out exemplar is not among its own examples


async def test_exemplars_on_nats_get_their_evidence_there(bank, nats_url):
    entries = bank.entries()
    bank.erase()
    with endpoint(opining("fake")) as server:
        settings = settings_for(server, bank, comparison="none")
        async with connect(nats_url) as client:
            shared = await SharedBank.open(client.jetstream(), settings)
            await shared.put(*entries)
            assert await asyncio.to_thread(explain.run, nats_url, False, settings) == 0
            assert [entry.rationale.model for entry in await shared.entries()] == ["mock"] * 12
    assert bank.entries() == []


@pytest.mark.parametrize("prompt", ["pairwise", "knowledge", "simple"])
@pytest.mark.usefixtures("scripted_samples")
def test_the_online_prompt_has_five_of_each_label(bank, prompt):
    recordings = [Recording(stages.REAL_SAMPLE, "real"), Recording(stages.SYNTHETIC_SAMPLE, "fake")]
    with endpoint(opining("fake")) as server:
        explain.run(None, False, settings_for(server, bank, comparison="none"))
        report = prompt_study.measure(Asking(settings_for(server, bank)), recordings, prompt)
    parts = server.requests[-1]["messages"][1]["content"]
    text = "".join(part.get("text", "") for part in parts)
    assert sum("input_audio" in part for part in parts) == 11
    assert (text.count("label: real\n"), text.count("label: fake\n")) == (5, 5)
    assert text.count(RATIONALE["reconciliation"]) == 10 * (prompt == "pairwise")
    assert ("Attend to breathing" in text) == (prompt == "knowledge")
    figures = report.groups["all"]
    assert (report.valid, figures.expert, figures.opinion, figures.weighted) == (2, 1, pytest.approx(1 / 3), 1)


@pytest.mark.parametrize(
    ("label", "proved_by", "log_odds"), [("fake", "mock", 0.7), ("fake", "another", 0), ("real", "mock", 0)]
)
def test_an_opinion_counts_as_proved_and_words_cannot_lower_a_score(bank, monitor, label, proved_by, log_odds):
    record = Record()
    record.trial(proved_by, "pairwise", monitor.stages.bank.encoder, "speech").weight = 0.7
    record.write(bank.path)
    with endpoint(opining(label)) as server:
        opinion = direct_unfamiliar(settings_for(server, bank)).opinion
    assert (opinion.label, opinion.log_odds, opinion.for_fake) == (label, log_odds, RATIONALE["for_fake"])


def test_an_invalid_opinion_leaves_the_trajectory_standing(bank):
    with endpoint(opining("real", for_real="")) as server:
        direction = direct_unfamiliar(settings_for(server, bank))
    assert (direction.opinion, bool(direction.trajectory)) == (None, True)
    assert "left its rationale empty" in direction.notes[-1]


def test_only_an_opinion_that_adds_to_the_expert_earns_weight():
    rng = np.random.default_rng(0)
    fake = rng.random(400) < 0.5
    expert = 2 * fake - 1 + rng.normal(0, 1, 400)
    helpful = fake ^ (rng.random(400) < 0.2)
    assert 0.8 < proved_weight(fake, helpful, expert) < np.log(4)
    for useless in (rng.random(400) < 0.5, expert > 0, ~helpful, np.ones(400)):
        assert proved_weight(fake, useless, expert) == 0
    assert proved_weight(fake[:6], fake[:6], expert[:6]) == proved_weight([], [], []) == 0
