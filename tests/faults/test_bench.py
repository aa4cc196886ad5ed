"""`earwitness bench`."""

from collections import Counter
from types import SimpleNamespace

import pytest

from earwitness.benchmark import baseline, capacity, quantise_baseline
from earwitness.benchmark.callers import plan_calls
from earwitness.benchmark.observer import Reasons
from earwitness.benchmark.trial import failures_of
from tests.support import cli, json_lines


def test_a_trial_accounts_for_every_call_and_touches_nothing_of_the_users(monkeypatch):
    monkeypatch.setenv("EARWITNESS_INGEST_FOLDERS", '[{"path": "/nowhere"}]')
    monkeypatch.setenv("EARWITNESS_SCREEN_MAX_LAG_S", "120")
    done = cli("bench", "--streams", 2, "--hold", 4, "--call-length", 2, "--json")
    [trial] = json_lines(done.stdout)
    assert done.returncode == (0 if trial["sustained"] else 1) == bool(trial["failures"])
    assert (trial["calls"], trial["audio_s"], trial["unaccounted_s"], trial["analysed_share"]) == (4, 8, 0, [1, 1])
    assert trial["cpu_cores"].keys() == {"callers", "nats", "ingest", "screen", "track", "investigate"}
    assert 0 < trial["latency_ms"]["p50"] <= trial["latency_ms"]["max"]
    assert trial["left_behind"] == {"legs": 0, "scores": 0, "escalations": 0}


def test_one_call_in_twenty_is_synthetic_and_all_lines_overlap_for_the_whole_hold():
    calls = plan_calls(100, 600, None, 0.0)
    assert sum(call.is_synthetic for call in calls) == 5
    assert min(call.began_at + call.length_s for call in calls) - max(call.began_at for call in calls) >= 600


@pytest.mark.parametrize(("hold_s", "call_s"), [(2, None), (15, None), (600, None), (60, 20)])
def test_calls_end_at_an_even_rate(hold_s, call_s):
    ends = Counter(int(call.began_at + call.length_s) for call in plan_calls(100, hold_s, call_s, 0.0))
    assert set(ends.values()) == {5}


def test_a_failed_trial_says_why():
    times = {"latency_ms": {"p95": 300}, "investigation_ms": {"p95": 900}}
    whole = SimpleNamespace(not_analysed_s=0, unaccounted_s=0, missed_investigations=0, **times)
    assert failures_of(whole, 300, 900, Reasons(Counter(), Counter())) == []
    broken = SimpleNamespace(not_analysed_s=8, unaccounted_s=2, missed_investigations=3, **times)
    assert failures_of(broken, 299, 899, Reasons(Counter(["lost", "skipped", "skipped"]), Counter(["late"]))) == [
        "8 s of audio were not analysed (skipped; lost)",
        "2 s of audio were never accounted for",
        "3 investigations were missed (late)",
        "5% of scores took 300 ms or more, against a limit of 299",
        "5% of answers took 900 ms or more, against a limit of 899",
    ]


def test_the_int8_baseline_is_made_from_the_float32_one():
    assert quantise_baseline.quantised().SerializeToString() == baseline.GRAPHS["int8"].read_bytes()


@pytest.mark.parametrize(("first", "limit"), [(100, 230), (100, 104), (100, 37), (4, 3), (3, 4), (2, 0)])
async def test_the_search_closes_in_on_the_limit(first, limit, monkeypatch):
    async def attempt(streams):
        return SimpleNamespace(sustained=streams <= limit, cpu_cores={"all": 1.8 * streams / max(limit, 1)})

    monkeypatch.setattr(capacity, "Capacity", SimpleNamespace)
    assert 0.9 * limit <= (await capacity.find_capacity(attempt, first, cores=2)).streams <= limit


@pytest.mark.slow
def test_screening_alone_is_timed_beside_the_baseline():
    [result] = json_lines(cli("bench", "--screening-only", "--duration", 0.1, "--json").stdout)
    costs = {name: timing["cpu_ms_per_audio_s"] for name, timing in result["timings"].items()}
    # One small matrix against 300 million weights: no load on the machine can turn that round.
    assert (len(costs), max(costs, key=costs.get), result["capacity"]) == (5, "XLS-R 300M", None)
    assert result["speed_up"] > result["int8_speed_up"] > 1


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "weights_mb"), [("baseline", 1200), ("baseline-int8", 300)])
def test_the_baseline_runs_in_the_same_pipeline(layout, weights_mb):
    [trial] = json_lines(
        cli("bench", "--streams", 1, "--hold", 8, "--call-length", 8, "--layout", layout, "--json").stdout
    )
    assert trial["unaccounted_s"] == 0
    assert max(trial["memory_mb"]["screen"]) > weights_mb
