"""Opens a key-value bucket, and creates it if it is missing."""

from nats.js import JetStreamContext
from nats.js.api import StorageType
from nats.js.errors import NotFoundError
from nats.js.kv import KeyValue

from earwitness_core.nats import subjects
from earwitness_core.nats.capacity import audio_storage
from earwitness_core.settings import NatsSettings


async def open_bucket(
    js: JetStreamContext,
    name: str,
    settings: NatsSettings,
    ttl_s: float = 0,
    *,
    holds_audio: bool = False,
    apply_limits: bool = False,
) -> KeyValue:
    """A `ttl_s` of 0 is for ever. A bucket that exists changes only with `apply_limits`."""
    try:
        bucket = await js.key_value(name)
    except NotFoundError:
        storage = audio_storage(settings) if holds_audio else StorageType.FILE
        return await js.create_key_value(bucket=name, ttl=ttl_s, storage=storage, replicas=settings.replicas)
    if apply_limits:
        config = (await js.stream_info(subjects.bucket_stream(name))).config
        if (config.max_age or 0) != ttl_s:
            # With no window given, the server picks one that fits within the new age.
            await js.update_stream(config.evolve(max_age=ttl_s, duplicate_window=0))
    return bucket
