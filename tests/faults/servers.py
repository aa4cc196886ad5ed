"""nats-server processes that a test may kill and start again."""

import asyncio
import json
from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL

from earwitness.benchmark.deployment import free_port
from earwitness.runtime.local_nats import find_nats_server
from earwitness.runtime.processes import tethered
from earwitness_core.errors import BusError
from earwitness_core.nats.bus import TRANSIENT, connect
from tests.support import until


class Server:
    def __init__(self, stack, folder, name, jetstream=None, **config):
        self._stack, self.name, self.store = stack, name, folder / name
        port, self._file = free_port(), folder / f"{name}.conf"
        self.url = f"nats://127.0.0.1:{port}"
        jetstream = {"store_dir": str(self.store), **(jetstream or {})}
        config |= {"server_name": name, "listen": f"127.0.0.1:{port}", "jetstream": jetstream}
        self._file.write_text(json.dumps(config, indent=1))
        self.start()

    def start(self):
        self.process = self._stack.enter_context(tethered([find_nats_server(), "-c", str(self._file)], stderr=DEVNULL))

    async def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        await asyncio.to_thread(self.process.wait)

    async def ready(self):
        async def answers():
            try:
                async with connect(self.url) as client:
                    return await client.jetstream(timeout=1).account_info()
            except (BusError, *TRANSIENT):
                return None

        await until(answers)


@contextmanager
def single(folder, **jetstream):
    with ExitStack() as stack:
        yield Server(stack, folder, "only", jetstream)


@contextmanager
def cluster(folder):
    ports = [free_port() for _ in range(3)]
    routes = [f"nats://127.0.0.1:{port}" for port in ports]
    with ExitStack() as stack:
        yield [
            Server(
                stack, folder, f"node-{port}", cluster={"name": "t", "listen": f"127.0.0.1:{port}", "routes": routes}
            )
            for port in ports
        ]
