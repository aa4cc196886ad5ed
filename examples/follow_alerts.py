"""Prints every alert, those raised while it was not running included: python follow_alerts.py NATS_URL"""

import asyncio
import sys

import earwitness


async def main(url: str) -> None:
    async for alert in earwitness.alerts(url, replay=True, durable="my-app"):
        print(alert.stream_id, alert.state, alert.start_s, alert.end_s, flush=True)


asyncio.run(main(sys.argv[1]))
