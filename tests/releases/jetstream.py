"""Copies a server's streams and consumers out and back in. Its own files would not do, since messages expire."""

import json

import nats

# Their keys last seconds, and name only the processes that are running.
_NOT_STORES = ("KV_earwitness_leases", "KV_earwitness_workers")
_HEADERS = ("KV-Operation", "Nats-Rollup")
"""Without message ids, as when the window for duplicates has passed."""


async def dump(url):
    """Returns the streams, and the payloads that are not text, by name."""
    streams, binaries = {}, {}
    async with await nats.connect(url) as client:
        js = client.jetstream()
        for name in sorted((await _api(client, "STREAM.NAMES"))["streams"]):
            info, messages = await _api(client, f"STREAM.INFO.{name}"), []
            while name not in _NOT_STORES and len(messages) < info["state"]["messages"]:
                stored = await js.get_msg(name, messages[-1]["seq"] + 1 if messages else 1, ">", next=True)
                headers = {key: value for key, value in (stored.headers or {}).items() if key in _HEADERS}
                messages.append({"seq": stored.seq, "subject": stored.subject, "headers": headers})
                if b"\0" in (data := stored.data or b""):
                    binaries[messages[-1].setdefault("file", f"{name}.{stored.seq}")] = data
                else:
                    messages[-1]["text"] = data.decode()
            consumers = [
                {"config": one["config"], "acknowledged": one["ack_floor"]["stream_seq"]}
                for one in (await _api(client, f"CONSUMER.LIST.{name}"))["consumers"]
                if one["config"].get("durable_name")
            ]
            streams[name] = {"config": info["config"], "messages": messages, "consumers": consumers}
    return streams, binaries


async def restore(url, streams, binaries):
    async with await nats.connect(url) as client:
        js = client.jetstream()
        for name, stream in streams.items():
            await _api(client, f"STREAM.CREATE.{name}", stream["config"])
            for message in stream["messages"]:
                data = binaries[message["file"]] if "file" in message else message["text"].encode()
                stored = await js.publish(message["subject"], data, headers=message["headers"] or None)
                assert name != "EARWITNESS_CLIPS" or stored.seq == message["seq"], "scores refer to clips by place"
            for consumer in stream["consumers"]:
                durable = consumer["config"]["durable_name"]
                request = {"stream_name": name, "config": consumer["config"]}
                await _api(client, f"CONSUMER.DURABLE.CREATE.{name}.{durable}", request)
                if stream["config"]["retention"] != "workqueue":  # which keeps nothing that was acknowledged
                    subscription = await js.pull_subscribe_bind(durable, name)
                    for _ in (one for one in stream["messages"] if one["seq"] <= consumer["acknowledged"]):
                        await (await subscription.fetch(1, timeout=30))[0].ack_sync(30)


async def _api(client, operation, request=None):
    reply = await client.request(f"$JS.API.{operation}", json.dumps(request).encode() if request else b"", 30)
    answer = json.loads(reply.data)
    assert "error" not in answer, (operation, answer)
    return answer
