"""Erases everything that is held about one stream."""

from nats.aio.client import Client

from earwitness.console import names
from earwitness.console.desk import Stores
from earwitness.console.records import purge_subject
from earwitness.console.reviews import keys_of_stream
from earwitness_core import subjects
from streamer.windowing import new_connection
from workers.services.erase import erase_stream


async def erase(client: Client, stores: Stores, stream_id: str) -> dict[str, int]:
    """Returns how many of each thing went. It works downstream, so that no stage refills what is already erased."""
    js, stream_id = client.jetstream(), new_connection(stream_id).stream_id  # refuses wildcards
    await erase_stream(js, stream_id)
    counts = {
        "alerts": await purge_subject(js, subjects.ALERTS, subjects.alerts(stream_id)),
        "recordings": await stores.evidence.erase(stream_id),
        "reviews": await stores.reviews.purge(keys_of_stream(stream_id)),
        "exemplars": await stores.bank.erase(stream_id),
    }
    await client.publish(names.ERASED, stream_id.encode())
    await client.flush()
    return counts
