"""`earwitness alerts`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from earwitness import terminal
from earwitness_core.results import Alert


async def run(alerts: AsyncGenerator[Alert, None], as_json: bool) -> None:
    async with aclosing(alerts):
        async for alert in alerts:
            terminal.emit(alert, as_json)
