"""The tracker on scripted scores, with a manifest that does not change when the model does."""

from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from earwitness_core.messages import Escalation, Investigation, Reading, Score
from earwitness_core.results import CONFIRMED_SCORE, AudioRef
from earwitness_core.settings import TrackSettings
from streamer.clipping.windowing import new_connection
from tests.manifests import scripted_manifest
from workers.models.calibration import Tail
from workers.track.leg_state import LegState
from workers.track.runs import layer_of
from workers.track.stage import Tracker

LEG = new_connection("test")
MANIFEST = scripted_manifest()


class Call:
    """Investigations answer `delay` clips late: with `answer`, or else with the mean of their stretch."""

    def __init__(self, answer=None, delay=0, restart=False, audio=(), manifest=MANIFEST, **settings):
        self._answer, self._delay, self._restart, self._audio = answer, delay, restart, audio
        self._settings, self._seconds, self._waiting = TrackSettings(**settings), [], []
        self.alerts, self.escalations, self.state = [], [], LegState(leg=LEG, model=manifest.id)
        self.resume(manifest)

    def resume(self, manifest):
        self._manifest, self.state = manifest, LegState.model_validate_json(self.state.model_dump_json())
        self.tracker = Tracker(self.state, manifest, self._settings)
        self.take(self.tracker.on_resume())

    def play(self, llrs, content="speech", unfamiliar=False, model=None, clip_s=1):
        """None is silence."""
        for llr in llrs:
            fields = {"model": model or self._manifest.id, "content": content, "present": [content], "llr": llr}
            reading = None if llr is None else Reading(**fields, out_of_distribution=unfamiliar)
            self._send("judged" if reading else "no_signal", [reading] * clip_s, reading)
        return self

    def end(self):
        self._send("end", [], None)
        assert self.state.is_settled
        return self

    def take(self, events):
        for event in events:
            if isinstance(event, Escalation):
                self.escalations.append(event)
                self._waiting.append((len(self._seconds) + self._delay, event))
            else:
                self.alerts.append(event)
        while self._waiting and (self.state.ended or self._waiting[0][0] <= len(self._seconds)):
            self.take(self._reply(self._waiting.pop(0)[1]))

    @property
    def incidents(self):
        return list({alert.incident_id: alert for alert in self.alerts}.values())

    @property
    def verdict(self):
        return self.tracker.final_verdict().verdict

    def _send(self, kind, seconds, reading):
        start = len(self._seconds) * 16_000
        self._seconds += seconds
        score = Score(leg=LEG, start_sample=start, end_sample=len(self._seconds) * 16_000, kind=kind, reading=reading)
        self.take(self.tracker.on_score(score))
        assert self.tracker.on_score(score) == []
        assert self.state.escalation_tokens >= 0
        if self._restart:
            self.resume(self._manifest)

    def _reply(self, escalation):
        if self._answer == "fail":
            return self.tracker.on_failure(escalation.escalation_id, "no answer came")
        stretch = self._seconds[escalation.start_sample // 16_000 : escalation.end_sample // 16_000]
        layer = layer_of(escalation.content)
        heard = [reading.llr for reading in stretch if reading and layer_of(reading.content) == layer]
        odds = self._manifest.log_odds(sum(heard) / len(heard), len(heard)) if self._answer is None else self._answer
        answer = Investigation(
            **escalation.model_dump(), log_odds=odds, models=[self._manifest.id], evidence=self._audio
        )
        return self.tracker.on_investigation(answer)


def follow(llrs, answer=None, delay=0, content="speech", unfamiliar=False, **options):
    call = Call(answer, delay, **options).play(llrs, content, unfamiliar).end()
    return call.alerts, call.escalations


def test_a_long_run_with_pauses_is_one_incident_with_its_whole_span():
    alerts, _ = follow([-3] * 10 + ([5] * 8 + [None] * 10 + [-1]) * 10 + [5] * 5 + [-3] * 20)
    assert len({alert.incident_id for alert in alerts}) == 1
    assert (alerts[0].state, alerts[-1].state) == ("suspected", "confirmed")
    assert (alerts[-1].start_s, alerts[-1].end_s) == (approx(10, abs=2), 205)


def test_two_runs_are_two_incidents():
    alerts, _ = follow(([5] * 10 + [-3] * 20) * 2)
    assert len({alert.incident_id for alert in alerts if alert.state == "confirmed"}) == 2


def test_a_persistent_small_error_on_one_voice_never_adds_up():
    assert follow([1.5] * 2000)[0] == []


@pytest.mark.parametrize("before_s", [0, 4, 5, 40, 3600])
def test_the_same_stretch_has_the_same_outcome_however_much_came_before(before_s):
    outcomes = [follow([-4] * before_s + [llr] * 4)[0] for llr in (2.2, 3.6, 3.8)]
    assert [alerts[-1].state if alerts else None for alerts in outcomes] == [None, "inconclusive", "confirmed"]


def test_a_recording_too_brief_for_a_full_stretch_is_held_to_the_same_bar():
    assert [Call().play([llr] * 2).end().verdict for llr in (4.4, 4.6)] == ["uncertain", "fake"]


def test_singing_neither_opens_nor_dilutes_an_incident_of_speech():
    opened, diluted = Call(), Call()
    for _ in range(8):
        opened.play([-1] * 3).play([30], "singing")
        diluted.play([5] * 2).play([-9] * 3, "singing")
    assert opened.end().alerts == []
    assert [(one.state, one.findings[0].content) for one in diluted.end().incidents] == [("confirmed", "speech")]


@pytest.mark.parametrize(("singing_s", "verdict"), [(6, "real"), (20, "uncertain")])
def test_doubtful_singing_decides_only_if_it_is_a_good_part_of_the_audio(singing_s, verdict):
    assert Call().play([-4] * 40).play([0] * singing_s, "singing").end().verdict == verdict


def test_the_investigation_decides_the_final_state():
    run = [5] * 6 + [-3] * 10
    assert [follow(run, answer)[0][-1].state for answer in (9, 1, -5, "fail")] == [
        "confirmed",
        "inconclusive",
        "dismissed",
        "inconclusive",
    ]
    assert "no answer came" in follow(run, "fail")[0][-1].explanation


def test_a_suspicion_is_announced_again_once_there_is_audio_to_hear():
    audio = [AudioRef(stem="mixture", object_name="a", start_s=0, end_s=1, sha256="")]
    alerts, _ = follow([5] * 200, answer=1, audio=audio)
    assert [(alert.state, alert.evidence) for alert in alerts] == [
        ("suspected", []),
        ("suspected", audio),
        ("inconclusive", audio),
    ]


def test_an_expert_that_cannot_keep_the_budget_raises_and_escalates_nothing():
    call = Call().play([9] * 60, "music", unfamiliar=True).end()
    assert (call.alerts, call.escalations, call.verdict) == ([], [], "uncertain")


def test_confirmation_may_have_bars_of_its_own():
    strict = scripted_manifest()
    strict.experts["speech"].confirmation = Tail(start=7, scale=0.1)
    outcomes = [follow([5] * 20, answer, manifest=strict)[0][-1].state for answer in (6, 8)]
    assert outcomes == ["inconclusive", "confirmed"]


def test_music_between_a_voices_words_neither_ends_nor_dilutes_its_run():
    call = Call()
    for _ in range(4):
        call.play([5] * 3).play([-9] * 12, "music")
    [incident] = call.end().incidents
    assert (incident.state, incident.findings[0].content, incident.start_s, incident.end_s) == (
        "confirmed",
        "speech",
        0,
        48,
    )


@pytest.mark.parametrize(
    ("content", "llr", "length_s", "verdict"),
    [("sound", 0, 40, "real"), ("sound", 5, 10, "uncertain"), ("music", 0, 10, "real"), ("music", 0, 40, "uncertain")],
)
def test_a_background_decides_only_if_it_is_suspicious_or_most_of_a_programme(content, llr, length_s, verdict):
    assert Call().play([-4] * 30).play([llr] * length_s, content).end().verdict == verdict


def test_a_brief_recording_is_surveyed_only_if_it_holds_more_than_plain_speech():
    def reasons(call):
        return [escalation.reason for escalation in call.end().escalations]

    assert reasons(Call().play([-3] * 10)) == []
    assert reasons(Call().play([-3] * 10).play([-3] * 5, "music")) == ["survey"]
    assert reasons(Call().play([-3] * 5 + [4] + [-3] * 5)) == ["survey"]
    assert reasons(Call().play([-3] * 30).play([-3] * 5, "music")) == []


def test_an_explanation_names_the_side_and_leaves_the_number_to_the_score():
    real, fake = Call(), Call()
    real.state.leg = fake.state.leg = new_connection("test", {"leg": "caller"})
    said = real.play([-4] * 8).end().tracker.final_verdict().explanation
    assert said == "The caller's speech is likely real, and no part of it is suspicious."
    assert (
        fake.play([5] * 8).end().alerts[-1].explanation
        == "The caller's speech from 0.0 s to 8.0 s is likely synthetic."
    )


def test_a_stall_ends_the_run_and_the_leg_may_raise_another():
    call = Call(answer=1).play([5] * 6)
    call.take(call.tracker.on_stall())
    assert [alert.state for alert in call.alerts] == ["suspected", "inconclusive"]
    assert call.state.is_settled
    assert [(one.start_s, one.state) for one in call.play([5] * 6).end().incidents] == [
        (0, "inconclusive"),
        (6, "inconclusive"),
    ]


def test_a_leg_that_never_ended_is_not_real():
    call = Call().play([-4] * 30)
    assert (call.verdict, call.end().verdict) == ("uncertain", "real")


def test_another_models_scores_count_as_not_analysed():
    call = Call().play([-4] * 10).play([9] * 10, model="other").end()
    assert (call.alerts, call.state.not_analysed_samples, call.verdict) == ([], 160_000, "uncertain")


def test_another_models_answer_confirms_nothing():
    call = Call(delay=99).play([5] * 4)
    [asked] = call.escalations
    call.take(call.tracker.on_investigation(Investigation(**asked.model_dump(), log_odds=9, models=["other"])))
    call.take(call.tracker.on_stall())
    assert call.alerts[-1].state == "inconclusive"
    assert "not scored by scripted" in call.alerts[-1].explanation


def test_a_checkpoints_scores_are_never_held_against_a_new_models_bars():
    lenient = scripted_manifest(id="lenient")
    lenient.experts["speech"].screening = Tail(start=20, scale=1)
    call = Call(manifest=lenient).play([9] * 20)
    call.resume(MANIFEST)
    assert (call.play([-4] * 20).end().alerts, call.verdict) == ([], "uncertain")


@pytest.mark.parametrize(("delay", "state"), [(0, "confirmed"), (99, "inconclusive")])
def test_a_new_model_keeps_a_confirmation_and_holds_late_answers_to_its_own_bars(delay, state):
    strict = scripted_manifest(id="strict")
    strict.experts["speech"].screening = Tail(start=20, scale=1)
    call = Call(delay=delay).play([5] * 10)
    call.resume(strict)
    [incident] = call.end().incidents
    assert (incident.state, call.verdict) == (state, "fake" if state == "confirmed" else "uncertain")


@pytest.mark.parametrize("clip_s", [2, 4])
def test_time_is_counted_in_seconds_and_not_in_clips(clip_s):
    def alerts(clip_s):
        call = Call().play([-4] * (20 // clip_s), clip_s=clip_s).play([3] * (8 // clip_s), clip_s=clip_s)
        opened = len(call.incidents)
        return opened, call.play([-4] * (8 // clip_s), clip_s=clip_s).state.is_settled, call.incidents[-1].state

    assert alerts(clip_s) == alerts(1) == (1, True, "inconclusive")


@pytest.mark.parametrize("per_minute", [0.5, 1, 4, 20])
def test_unfamiliar_audio_keeps_to_any_ration(per_minute):
    _, escalations = follow([-3] * 1200, unfamiliar=True, escalations_per_minute=per_minute)
    assert len(escalations) == approx(20 * per_minute / 3, abs=1.5)


def test_unfamiliar_audio_is_rationed_and_alerts_only_when_it_proves_fake():
    alerts, escalations = follow([-3] * 600, unfamiliar=True)
    assert alerts == []
    assert 10 <= len(escalations) <= 15
    alerts, _ = follow([-3] * 600, answer=9, unfamiliar=True)
    assert (len({alert.incident_id for alert in alerts}), alerts[-1].state) == (1, "confirmed")


SEGMENTS = st.lists(st.tuples(st.none() | st.floats(-6, 8), st.integers(1, 25)), max_size=12)


@given(SEGMENTS, st.sampled_from([None, 9, "fail"]), st.integers(0, 70), st.booleans())
def test_every_incident_reaches_one_final_state_and_survives_restarts(segments, answer, delay, unfamiliar):
    values = [value for value, count in segments for _ in range(count)]
    alerts, _ = follow(values, answer, delay, unfamiliar=unfamiliar)
    histories = defaultdict(list)
    for alert in alerts:
        assert alert.start_s <= alert.end_s
        histories[alert.incident_id].append(alert)
    for first, *later in histories.values():
        assert first.state == "suspected"
        assert {alert.state for alert in later} in ({"confirmed"}, {"dismissed"}, {"inconclusive"})
        assert [alert.revision for alert in later] == list(range(2, len(later) + 2))
    again, _ = follow(values, answer, delay, unfamiliar=unfamiliar, restart=True)
    assert [alert.model_dump(exclude={"issued_at"}) for alert in again] == [
        alert.model_dump(exclude={"issued_at"}) for alert in alerts
    ]


@given(SEGMENTS, st.sampled_from([None, 1, 30, "fail"]), st.sampled_from(["speech", "singing"]), st.floats(1, 5))
def test_only_what_is_fake_scores_at_the_bar(segments, answer, content, gain):
    call = Call(answer).play([value and gain * value for value, count in segments for _ in range(count)], content).end()
    for told in (*call.alerts, call.tracker.final_verdict()):
        assert (told.verdict == "fake") == (round(told.score or 0, 2) >= CONFIRMED_SCORE)
        assert told.verdict != "real" or told.score < 0.5


def test_three_synthetic_seconds_are_confirmed_anywhere_if_the_manifest_allows():
    brief = MANIFEST.model_copy(update={"tracking": MANIFEST.tracking.model_copy(update={"words_s": 3})})
    llrs = [-4] * 200 + [4.5] * 3 + [-4] * 20
    assert Call().play(llrs).end().verdict != "fake"
    [incident] = Call(manifest=brief).play(llrs).end().incidents
    assert (incident.state, incident.start_s, incident.end_s) == ("confirmed", 200, 203)


def test_an_answer_that_the_router_doubts_dismisses_nothing():
    call = Call(delay=99).play([5] * 6 + [-3] * 10)
    for asked in call.escalations:
        answer = Investigation(**asked.model_dump(), log_odds=-5, models=[MANIFEST.id], out_of_distribution=True)
        call.take(call.tracker.on_investigation(answer))
    assert [incident.state for incident in call.incidents] == ["inconclusive"]
