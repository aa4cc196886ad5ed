"""A pytest plugin: an async test fails if it, or one of its fixtures, leaves a task running."""

import asyncio
import inspect

import pytest

_GRACE_S = 1
"""Libraries cancel their own tasks on closing, and do not always wait for them."""


@pytest.fixture(autouse=True)
def _check_async_tests(request):
    """It comes before the test's own fixtures, so the check follows their teardown."""
    if inspect.iscoroutinefunction(request.function):
        request.getfixturevalue("_no_leaked_tasks")


@pytest.fixture
async def _no_leaked_tasks():
    yield
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others, timeout=_GRACE_S)
    if leaked := asyncio.all_tasks() - {asyncio.current_task()}:
        pytest.fail("\n".join(["tasks were left running:", *sorted(map(repr, leaked))]), pytrace=False)
