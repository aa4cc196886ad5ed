import pytest

from earwitness_core.nats.buckets import open_bucket
from earwitness_core.nats.bus import connect
from earwitness_core.settings import NatsSettings


async def test_a_bucket_keeps_its_values_and_changes_only_when_limits_apply(nats_url):
    async with connect(nats_url) as client:
        js, settings = client.jetstream(), NatsSettings()
        await (await open_bucket(js, "b", settings, 600)).put("key", b"value")
        for ttl_s, apply_limits, expected_s in [(60, False, 600), (60, True, 60), (0, True, 0)]:
            bucket = await open_bucket(js, "b", settings, ttl_s, apply_limits=apply_limits)
            assert ((await bucket.status()).ttl, (await bucket.get("key")).value) == (expected_s, b"value")


@pytest.mark.parametrize(
    ("holds_audio", "on_disk", "storage"), [(True, False, "memory"), (True, True, "file"), (False, False, "file")]
)
async def test_only_audio_is_kept_off_the_disk(nats_url, holds_audio, on_disk, storage):
    async with connect(nats_url) as client:
        bucket = await open_bucket(
            client.jetstream(), "b", NatsSettings(audio_on_disk=on_disk), holds_audio=holds_audio
        )
        assert (await bucket.status()).stream_info.config.storage == storage
