"""Drives an installation from outside."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.request import Request, urlopen

from tests.support import cli, json_lines

SERVE = ("serve", "--http", "127.0.0.1:0")


class Program:
    """`earwitness`, driven only as a user can drive it."""

    def __init__(self, command, folder, environment):
        self.command, self._options = command, {"cwd": folder, "env": environment}

    def with_settings(self, **settings):
        variables = {f"EARWITNESS_{name.upper()}": str(value) for name, value in settings.items()}
        return Program(self.command, self._options["cwd"], self._options["env"] | variables)

    def run(self, *arguments):
        return cli(*arguments, command=self.command, **self._options)

    def json(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode != 2, done.stdout + done.stderr
        return json_lines(done.stdout)

    def start(self, *arguments, **options):
        return subprocess.Popen([*self.command, *arguments], **(self._options | options))

    @contextmanager
    def running(self, *arguments):
        """Yields what a service logs when it is ready, and stops it as an operator would."""
        program = self.with_settings(log_format="json")
        with NamedTemporaryFile() as log, program.start(*arguments, stderr=log) as process:

            def ready():
                text = Path(log.name).read_text()
                assert process.poll() is None, text
                return [json.loads(line) for line in text.splitlines() if '"ready"' in line]

            try:
                yield wait_for(ready)[0]
            finally:
                process.terminate()
                process.wait()
                print(Path(log.name).read_text())


def http(url, method="GET", body=None):
    with urlopen(Request(url, None if body is None else json.dumps(body).encode(), method=method)) as answer:
        return json.load(answer) if "json" in answer.headers.get_content_type() else answer.read()


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return value
