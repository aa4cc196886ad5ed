"""The trackers' own account of each live connection and those of the last hour."""

from collections import defaultdict
from typing import Any

from nats.js import JetStreamContext

from earwitness_core.audio import seconds
from workers.track.checkpoints import Checkpoints
from workers.track.leg_state import LegState


async def list_connections(js: JetStreamContext) -> list[dict[str, Any]]:
    store = await Checkpoints.open(js)
    live = {checkpoint.state.leg.key: checkpoint.state for checkpoint, _ in await store.live()}
    connections: dict[tuple[str, str], list[LegState]] = defaultdict(list)
    for state in ({checkpoint.state.leg.key: checkpoint.state for checkpoint in await store.past()} | live).values():
        connections[state.leg.stream_id, state.leg.connection_id].append(state)
    return [
        {
            "stream_id": stream_id,
            "started_at": legs[0].leg.started_at.isoformat(),
            "metadata": legs[0].leg.metadata,
            "status": "live" if any(leg.leg.key in live for leg in legs) else "ended" if legs[0].ended else "stalled",
            "analysed_s": seconds(min(leg.next_sample - leg.not_analysed_samples for leg in legs)),
            "not_analysed_s": seconds(max(leg.not_analysed_samples for leg in legs)),
        }
        for (stream_id, _), legs in sorted(connections.items(), key=lambda item: item[1][0].leg.started_at)
    ]
