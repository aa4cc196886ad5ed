import asyncio
import json
import os
from contextlib import asynccontextmanager
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import aiohttp
import psutil

from tests.support import COMMAND, until


def variables(**settings):
    return os.environ | {f"EARWITNESS_{name.upper()}": str(value) for name, value in settings.items()}


@asynccontextmanager
async def serving(*arguments, **settings):
    """`earwitness serve` on a port of its own, so that it never takes the usual one from another test."""
    program = "import earwitness.cli.serve as s, earwitness.cli.app as a; s._USUAL_NATS_PORT = None; a.main()"
    with NamedTemporaryFile("r") as log, open(log.name, "wb") as output:  # noqa: PTH123
        process = await asyncio.create_subprocess_exec(
            *(COMMAND[0], "-c", program, "serve", "--http", "127.0.0.1:0", *arguments),
            env=variables(log_format="json", **settings),
            stderr=output,
        )

        def logged():
            log.seek(0)
            return log.read()

        async def ready():
            assert process.returncode is None, logged()
            return [json.loads(line) for line in logged().splitlines() if '"ready"' in line]

        try:
            (line,) = await until(ready, 180)
            yield SimpleNamespace(process=process, nats=line["nats"], http=line["http"], logged=logged)
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()
            print(logged())


def nats_server(parent_pid=None):
    running = [one for one in psutil.Process(parent_pid).children() if one.status() != psutil.STATUS_ZOMBIE]
    return next((child for child in running if child.name() == "nats-server"), None)


async def get(url):
    async with aiohttp.ClientSession() as http, http.get(url) as answer:
        return answer.status, await answer.text()
