import pytest

from earwitness.benchmark.call_senders import encode
from earwitness.runtime.local_nats import local_nats


@pytest.fixture(scope="package")
def bus():
    """One server for tests that keep apart by their stream ids."""
    with local_nats() as url:
        yield url


@pytest.fixture(scope="package")
def speech(real):
    return real[: 6 * 16_000]


@pytest.fixture(scope="package")
def mulaw(speech):
    return encode(speech, "pcmu")


@pytest.fixture(scope="package")
def slin(speech):
    return encode(speech, "slin")
