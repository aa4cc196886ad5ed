"""Cancels tasks that make NATS requests."""

import asyncio
from collections.abc import Collection


async def cancel_all(tasks: Collection[asyncio.Task[None]]) -> None:
    """Repeatedly: nats-py uses `wait_for`, which in Python 3.11 loses a cancellation that comes with the answer."""
    while tasks:
        for task in tasks:
            task.cancel()
        _, tasks = await asyncio.wait(tasks, timeout=0.5)


def raise_if_cancelled() -> None:
    """For a loop in a task group, which cancels its tasks only once."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
