"""Erases everything that is held about one stream."""

from nats.aio.client import Client

from earwitness.console import names
from earwitness.console.mutes import MuteRule
from earwitness.console.records import purge_subject
from earwitness.console.reviews import keys_of_stream
from earwitness.console.state import Stores
from earwitness_core.nats import subjects
from workers.erase import erase_stream


async def erase(client: Client, stores: Stores, stream_id: str) -> dict[str, int]:
    """Returns how many of each thing went. It works downstream, so that no stage refills what is already erased."""
    js = client.jetstream()
    counts = {
        "legs": await erase_stream(js, stream_id),  # first, since it refuses an id that is a wildcard
        "alerts": await purge_subject(js, subjects.ALERTS, subjects.alerts(stream_id)),
        "recordings": await stores.evidence.erase(stream_id),
        "reviews": await stores.reviews.purge(keys_of_stream(stream_id)),
        "exemplars": await stores.bank.erase(stream_id),
    }
    rules = [rule for rule in await stores.mutes.read(MuteRule) if rule.stream_id == stream_id]
    for rule in rules:
        await stores.mutes.delete(rule.rule_id)
    await client.publish(names.ERASED, stream_id.encode())
    await client.flush()
    return counts | {"mute_rules": len(rules)}
