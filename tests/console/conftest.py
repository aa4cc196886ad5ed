import pytest

from tests.console.support import open_console


@pytest.fixture
async def console(nats_url):
    async with open_console(nats_url) as console:
        yield console
