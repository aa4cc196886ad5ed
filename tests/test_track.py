"""The tracker on scripted evidence, with a calibration that does not change when the model does."""

from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from earwitness_core.messages import Escalation, Investigation, Reading, Score
from earwitness_core.results import AudioRef
from earwitness_core.settings import TrackSettings
from earwitness_core.vocabulary import CONTENTS
from streamer.clipping.windowing import new_connection
from workers.models.calibration import Calibration, ExpertCalibration, Tail
from workers.track.stage import LegState, Tracker

LEG = new_connection("test")
CALIBRATION = Calibration(
    model="scripted",
    half_weight_s=1,
    experts={
        content: ExpertCalibration(
            lines={},
            brief=Tail(start=0.5, scale=0.3),
            stream=Tail(start=1.5, scale=0.5),
            real_below=-1,
            keeps_budget=content == "speech",
        )
        for content in CONTENTS
    },
)


def follow(values, answer=None, delay=0, content="speech", unfamiliar=False, restart=False, audio=()):
    """None is a silent second. Investigations answer `delay` seconds late, with the stretch's mean unless told."""
    tracker, alerts, escalations, waiting = Tracker(LegState(leg=LEG), CALIBRATION, TrackSettings()), [], [], []

    def take(events, second):
        for event in events:
            if isinstance(event, Escalation):
                escalations.append(event)
                waiting.append((second + delay, event))
            else:
                alerts.append(event)

    def reply(escalation):
        if answer == "fail":
            return tracker.on_failure(escalation.escalation_id, "no answer came")
        heard = [
            v for v in values[escalation.start_sample // 16_000 : escalation.end_sample // 16_000] if v is not None
        ]
        odds = CALIBRATION.log_odds(sum(heard) / len(heard), len(heard)) if answer is None else answer
        return tracker.on_investigation(Investigation(**escalation.model_dump(), log_odds=odds, evidence=audio))

    for second in range(len(values) + 1):
        value, ended = (values[second], False) if second < len(values) else (None, True)
        reading = (
            None
            if value is None
            else Reading(content=content, present=[content], llr=value, out_of_distribution=unfamiliar)
        )
        kind = "end" if ended else "judged" if reading else "no_signal"
        score = Score(
            leg=LEG,
            start_sample=second * 16_000,
            end_sample=(second + (not ended)) * 16_000,
            kind=kind,
            reading=reading,
        )
        take(tracker.on_score(score), second)
        assert tracker.on_score(score) == []
        while waiting and (ended or waiting[0][0] <= second):
            take(reply(waiting.pop(0)[1]), second)
        if restart:
            tracker = Tracker(
                LegState.model_validate_json(tracker.state.model_dump_json()), CALIBRATION, TrackSettings()
            )
    assert tracker.state.is_settled
    return alerts, escalations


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


def test_a_brief_recording_has_a_lower_bar_than_the_same_audio_in_a_stream():
    assert follow([2.2] * 4)[0][-1].state == "confirmed"
    assert follow([-1] * 20 + [2.2] * 4)[0] == []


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


def test_an_expert_that_cannot_keep_the_budget_raises_nothing():
    assert follow([9] * 60, content="music", unfamiliar=True)[0] == []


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
