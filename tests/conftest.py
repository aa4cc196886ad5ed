import os
import tempfile

import numpy as np
import pytest
from hypothesis import settings

from earwitness import Monitor
from earwitness.runtime.local_nats import local_nats
from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE
from streamer.media.decode import read_mono
from tests.support import ONSET_S, write_audio

pytest_plugins = ["tests.leaked_tasks"]

# Keeps the tests, and the commands that they start, away from the user's own bank and store.
_STATE = tempfile.TemporaryDirectory(prefix="earwitness-tests-")
os.environ["XDG_STATE_HOME"] = _STATE.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def monitor():
    return Monitor()


@pytest.fixture(scope="session")
def real():
    return read_mono(REAL_SAMPLE)


@pytest.fixture(scope="session")
def synthetic():
    return read_mono(SYNTHETIC_SAMPLE)


@pytest.fixture(scope="session")
def spoofed(real, synthetic):
    return np.concatenate([real[: ONSET_S * 16_000], synthetic])


@pytest.fixture(scope="session")
def spoofed_file(spoofed, tmp_path_factory):
    return write_audio(tmp_path_factory.mktemp("audio") / "spoofed.wav", spoofed)


@pytest.fixture
def nats_url():
    with local_nats() as url:
        yield url
