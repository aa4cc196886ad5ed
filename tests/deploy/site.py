"""The deployment's own NATS configuration, secrets and commands, run on loopback."""

import os
import re
import subprocess
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import nats
import yaml

from earwitness.runtime.local_nats import find_nats_server
from earwitness_core.nats.access import _tls_context
from earwitness_core.settings import NatsSettings
from tests.support import COMMAND

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
ROLES = ("track", "screen", "investigate", "ingest", "console")


def variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if not line.startswith("#"))


def make_secrets(folder, *names):
    return subprocess.run(["sh", DEPLOY / "make-secrets.sh", folder, *names], capture_output=True, text=True)


class Site(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.secrets = folder, folder / "secrets"
        self.urls, self.processes, self.settings = [], {}, {}
        make_secrets(self.secrets).check_returncode()

    def start_nats(self, name="nats", config="server.conf", **more):
        files = {"NATS_CA": "ca.pem", "NATS_CERT": "server.pem", "NATS_KEY": "server-key.pem"}
        environment = variables(self.secrets / "nats.env") | {key: self.secrets / file for key, file in files.items()}
        arguments = ["-c", DEPLOY / "nats" / config, "-sd", self.folder / name, "-a", "127.0.0.1", "-p", "-1"]
        self._start(name, [find_nats_server(), *arguments], environment | more)
        self.urls.append("tls://" + self.wait_for(name, r"client connections on (\S+)"))

    def start(self, role):
        command = re.sub(r"\S+:8080", "127.0.0.1:0", SERVICES[role]["command"])
        self._start(role, [*COMMAND, *command.split()], self.environment(role))

    def http(self, role):
        return self.wait_for(role, r'"http": ?"([^"]+)"').rstrip("/")

    def environment(self, role):
        return {
            **os.environ,
            **variables(self.secrets / f"{role}.env"),
            **self.settings,
            "EARWITNESS_CONFIG": str(DEPLOY / "earwitness.yaml"),
            "EARWITNESS_NATS_URL": ",".join(self.urls),
            "EARWITNESS_NATS_TLS_CA": str(self.secrets / "ca.pem"),
        }

    @asynccontextmanager
    async def connect(self, role):
        """The client's `errors` holds what the server refused."""
        user, password, prefix, *_ = variables(self.secrets / f"{role}.env").values()
        errors, tls = [], _tls_context(NatsSettings(tls_ca=self.secrets / "ca.pem"))

        async def note(error):
            errors.append(str(error).lower())

        client = await nats.connect(
            self.urls[-1], user=user, password=password, inbox_prefix=prefix, tls=tls, error_cb=note
        )
        client.errors = errors
        try:
            yield client
        finally:
            await client.close()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def wait_for(self, name, pattern):
        deadline = time.monotonic() + 180
        while not (found := re.search(pattern, self.log(name))):
            assert self.processes[name].poll() is None and time.monotonic() < deadline, self.log(name)
            time.sleep(0.05)
        return found[1]

    def _start(self, name, command, environment):
        with (self.folder / f"{name}.log").open("w") as log:
            process = self.processes[name] = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
