"""When resting sockets are read."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamer.net import pacing


@pytest.fixture
def woken_at(monkeypatch):
    def woken_at(now, due_in_s):
        monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now))
        return round(now + pacing.rest_s(due_in_s), 6)

    return woken_at


def test_sockets_that_fall_due_close_together_wake_together_and_none_early(woken_at):
    assert {woken_at(now, due - now) for now in (99.71, 99.9) for due in (100.001, 100.02, 100.049)} == {100.05}


def test_no_socket_rests_longer_than_a_pause_allows_for(woken_at):
    rests_s = [woken_at(now, due_in_s) - now for now in np.arange(100, 101, 0.013) for due_in_s in (0.49, 0.5, 1)]
    assert pacing.REST_S - 0.051 < min(rests_s) <= max(rests_s) <= pacing.REST_S + 1e-6
