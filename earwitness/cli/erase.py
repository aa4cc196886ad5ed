"""`earwitness erase`."""

import json

from earwitness import terminal
from earwitness.console.erase import erase
from earwitness.console.state import Stores
from earwitness_core.nats.bus import connect
from earwitness_core.settings import Settings


async def run(url: str | None, stream_id: str, as_json: bool, settings: Settings) -> None:
    async with connect(url) as client:
        counts = await erase(client, await Stores.open(client, settings), stream_id)
    if as_json:
        print(json.dumps(counts))
    elif any(counts.values()):
        found = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in counts.items())
        terminal.out.print(f"Erased {stream_id}: its clips and events, {found}.")
    else:
        terminal.out.print(f"No record of {stream_id} was found. Any clips and events under that id are erased.")
