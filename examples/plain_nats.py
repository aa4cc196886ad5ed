"""The same with only the NATS client: python plain_nats.py NATS_URL"""

import asyncio
import json
import sys

import nats


async def main(url: str) -> None:
    client = await nats.connect(url)
    subscription = await client.jetstream().subscribe("earwitness.alerts.*", durable="my-app")
    async for message in subscription.messages:
        alert = json.loads(message.data)
        print(alert["stream_id"], alert["state"], alert["start_s"], alert["end_s"], flush=True)
        await message.ack()


asyncio.run(main(sys.argv[1]))
