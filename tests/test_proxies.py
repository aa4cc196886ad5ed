"""The webhook and the model endpoint, behind a proxy on loopback that answers for every server."""

import asyncio
import base64
import os
import re
import socket
import sys
from contextlib import asynccontextmanager

import pytest

from earwitness_core.errors import OrchestratorError, SettingsError
from earwitness_core.settings import AllmSettings
from tests.console.support import an_alert, open_console, publish
from workers.investigate.allm.chat import Deadline
from workers.investigate.allm.client import Client


@asynccontextmanager
async def server():
    """Yields its port, and a queue of the requests' heads. It refuses to open a tunnel."""
    heads = asyncio.Queue()

    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        await reader.readexactly(sum(map(int, re.findall(r"Content-Length: (\d+)", head))))
        status = 403 if head.startswith("CONNECT") else 200
        writer.write(f"HTTP/1.1 {status} X\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{{}}".encode())
        writer.close()
        heads.put_nowait(head)

    async with await asyncio.start_server(answer, "127.0.0.1") as listener:
        yield listener.sockets[0].getsockname()[1], heads


@pytest.fixture
async def proxy(monkeypatch):
    """No name is looked up outside: `mine.test` is loopback, and other names are unknown."""
    resolve = socket.getaddrinfo

    def resolve_here(host, *rest, **options):
        if host.endswith(".test") and host != "mine.test":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return resolve("127.0.0.1" if host in ("mine.test", "localhost") else host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_here)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with server() as (port, heads):
        monkeypatch.setenv("http_proxy", f"http://ada:secret@127.0.0.1:{port}")
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
        yield heads


async def ask(url):
    client = Client(AllmSettings(url=url, model="any", api_key="the-key", retries=0))
    return await asyncio.to_thread(client.post, b"audio", Deadline(30))


async def test_the_webhook_goes_through_the_proxy(nats_url, proxy):
    async with open_console(nats_url, webhook={"url": "http://hooks.test/in", "secret": "s" * 16}) as console:
        await publish(console.js, an_alert())
        head = await asyncio.wait_for(proxy.get(), 60)
    assert head.startswith("POST http://hooks.test/in ")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'ada:secret').decode()}" in head


async def test_the_endpoint_goes_through_the_proxy_which_never_sees_a_tunnels_key(proxy):
    assert await ask("http://model.test/v1") == b"{}"
    assert (await proxy.get()).startswith("POST http://model.test/v1/chat/completions ")
    with pytest.raises(OrchestratorError, match="proxy answered 403"):
        await ask("https://model.test/v1")
    tunnel = await proxy.get()
    assert tunnel.startswith("CONNECT model.test:443 ") and "the-key" not in tunnel


async def test_audio_for_loopback_or_an_excepted_host_never_reaches_the_proxy(proxy, monkeypatch):
    async with server() as (port, direct):
        for host in ("127.0.0.1", "localhost", "127.1", "mine.test"):
            await ask(f"http://{host}:{port}/v1")
            assert (await direct.get()).startswith("POST /v1/chat/completions ")
    monkeypatch.setenv("no_proxy", "other.test, .inside.test")
    with pytest.raises(OrchestratorError, match="the endpoint could not be reached"):
        await ask("http://model.inside.test/v1")
    assert proxy.empty()


async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://ada:secret@127.0.0.1:1")
    with pytest.raises(SettingsError, match=r"^http_proxy must be an http:// or https:// URL$"):
        await ask("http://model.test/v1")


async def test_onnx_runtime_keeps_no_telemetry_to_send(proxy, tmp_path):
    """With telemetry on, importing it stores a device id and a queue of events, which it uploads seconds later."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", "import earwitness, onnxruntime", env=environment | {"HOME": str(tmp_path)}
    )
    assert (await process.wait(), list(tmp_path.iterdir()), proxy.empty()) == (0, [], True)
