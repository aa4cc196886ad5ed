"""Keeps `nats.replicas` copies of everything, whichever process made it and whenever."""

import re

from nats.js import JetStreamContext

_OURS = re.compile(r"EARWITNESS_|(KV|OBJ)_earwitness_")


async def raise_replicas(js: JetStreamContext, replicas: int) -> None:
    """Never lowers them, so that no process's defaults make a store less safe."""
    listed = 0
    while replicas > 1 and (page := await js.streams_info(listed)):
        listed += len(page)
        for info in page:
            if _OURS.match(name := str(info.config.name)) and (info.config.num_replicas or 1) < replicas:
                current = (await js.stream_info(name)).config  # another worker may have changed its limits since
                await js.update_stream(current.evolve(num_replicas=max(current.num_replicas or 1, replicas)))
