import os
import tempfile

import numpy as np
import pytest
from hypothesis import settings

from earwitness import Monitor
from earwitness.runtime.local_nats import local_nats
from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE
from earwitness_core.settings import Settings
from streamer.media.decode import read_mono
from tests.scripted.audio import END_S, ONSET_S, scripted
from tests.scripted.model import model_dir, scripted_settings
from tests.support import write_audio

pytest_plugins = ["tests.leaked_tasks"]

# Keeps the tests, and the commands that they start, away from the user's own bank and store.
_STATE = tempfile.TemporaryDirectory(prefix="earwitness-tests-")
os.environ["XDG_STATE_HOME"] = _STATE.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def default_model(request):
    """Commands, and all else that reads the environment, get the scripted model unless the module is `bundled`."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("bundled"):
            patch.setenv("EARWITNESS_SCREEN_MODEL_DIR", str(model_dir()))
        yield


@pytest.fixture(scope="session")
def monitor():
    return Monitor(scripted_settings())


@pytest.fixture(scope="session")
def bundled_monitor():
    return Monitor(Settings())


@pytest.fixture(scope="session")
def real():
    """`real` and `synthetic` are recordings. They mean nothing to the scripted model."""
    return read_mono(REAL_SAMPLE)


@pytest.fixture(scope="session")
def synthetic():
    return read_mono(SYNTHETIC_SAMPLE)


@pytest.fixture(scope="session")
def real_voice():
    return scripted("speech", 25)


@pytest.fixture(scope="session")
def fake_voice():
    return scripted("speech", END_S - ONSET_S, fake=True)


@pytest.fixture(scope="session")
def spoofed(real_voice, fake_voice):
    return np.concatenate([real_voice[: ONSET_S * 16_000], fake_voice])


@pytest.fixture
def scripted_samples(real_voice, fake_voice, tmp_path, monkeypatch):
    """For the checks that run a model on the bundled samples."""
    for name, voice in (("REAL_SAMPLE", real_voice), ("SYNTHETIC_SAMPLE", fake_voice)):
        monkeypatch.setattr(f"earwitness.stages.{name}", write_audio(tmp_path / f"{name}.wav", voice))


@pytest.fixture(scope="session")
def spoofed_file(spoofed, tmp_path_factory):
    return write_audio(tmp_path_factory.mktemp("audio") / "spoofed.wav", spoofed)


@pytest.fixture
def nats_url():
    with local_nats() as url:
        yield url
