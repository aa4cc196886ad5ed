"""Runs a nats-server on loopback."""

import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import NamedTuple

from earwitness.runtime.nats_accounts import ACCOUNT, Config, open_to_all
from earwitness.runtime.processes import tethered
from earwitness_core.errors import BusError
from earwitness_core.nats.access import private_server
from earwitness_core.nats.owner import HOST
from earwitness_core.places import state_folder
from earwitness_core.settings import NatsSettings

INSTALL_HINT = "install it with 'sudo apt-get install nats-server' or 'brew install nats-server'"
_START_S = 30
_HANDOVER_S = 3
"""The server of a process that was just killed takes a moment to stop."""
_NO_LIMIT = 1 << 60
"""The default is a share of the free space, so a server that started on a full disk would not open its streams."""
_NO_ROOM = re.compile("no space left on device|quota exceeded|JetStream out of .*resources", re.IGNORECASE)


class Store(NamedTuple):
    path: Path
    lock: int


class Server:
    """One run of nats-server, and what its log has said."""

    def __init__(self, process: "subprocess.Popen[bytes]", log: int) -> None:
        self.process, self.port, self.last_line = process, 0, "it wrote no log"
        self.ran_out_of_room = False
        self._is_ready = False
        self._reader = threading.Thread(target=self._read, args=[log], name="nats-server log", daemon=True)
        self._reader.start()

    @property
    def url(self) -> str:
        return f"nats://{HOST}:{self.port}"

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_S
        while not self._is_ready:
            if not self._reader.is_alive() or time.monotonic() > deadline:
                raise BusError(f"nats-server did not start: {self.last_line}")
            time.sleep(0.02)

    def _read(self, log: int) -> None:
        with os.fdopen(log, errors="replace") as lines:
            for line in lines:
                self.last_line = line.strip()
                if listening := re.search(r"\[INF\] Listening for client connections on \S+:(\d+)$", line):
                    self.port = self.port or int(listening[1])
                self._is_ready |= self.last_line.endswith("Server is ready")
                self.ran_out_of_room |= bool(_NO_ROOM.search(line))


def find_nats_server() -> str | None:
    # Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
    return shutil.which(
        "nats-server", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    )


def store_of(settings: NatsSettings) -> Path:
    return settings.store_dir or state_folder() / "nats"


@contextmanager
def local_nats(store: Path | None = None, port: int | None = None) -> Iterator[str]:
    """Yields the URL of a server that is open to every local user, for tests. Commands use `own_nats`."""
    with open_store(store) as opened, running_server(opened, if_free(port), open_to_all()) as server:
        yield server.url


@contextmanager
def running_server(store: Store, port: int | None, access: Config, inherits: Sequence[int] = ()) -> Iterator[Server]:
    program = find_nats_server()
    if program is None:
        raise BusError(f"nats-server was not found; {INSTALL_HINT}")
    # Only this user can read the file. The log is a pipe, since a full disk must not silence it.
    with NamedTemporaryFile("w", encoding="utf-8", prefix="earwitness-", suffix=".conf") as config:
        json.dump(access | {"jetstream": {"max_file_store": _NO_LIMIT}}, config, ensure_ascii=False, indent=1)
        config.flush()
        command = [program, "-c", config.name, "-a", HOST, "-p", str(port or -1), "-sd", str(store.path)]
        log, written = os.pipe()
        # It holds the reading end too, so that it can still log its shutdown after this process is killed.
        with tethered(command, stderr=written, pass_fds=[store.lock, log, *inherits]) as process:
            os.close(written)
            server = Server(process, log)
            server.wait_until_ready()
            with private_server(server.url):
                yield server


@contextmanager
def open_store(path: Path | None) -> Iterator[Store]:
    """Without a `path`, nothing outlives it. It is locked, since two servers would corrupt it."""
    with TemporaryDirectory(prefix="earwitness-") as scratch:
        path = path or Path(scratch)
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (data := path / "jetstream").mkdir(exist_ok=True)
            data.chmod(0o700)  # it holds audio
            lock = (path / "lock").open("w")
        except OSError as error:
            raise BusError(f"cannot use {path} as the NATS store: {error.strerror}") from error
        with lock:
            _wait_for_lock(lock.fileno(), path)
            # Up to 0.2.0 the streams were in the global account, which cannot export to others.
            if (data / "$G").is_dir() and not (data / ACCOUNT).exists():
                (data / "$G").rename(data / ACCOUNT)
            yield Store(path, lock.fileno())


def if_free(port: int | None) -> int | None:
    try:
        socket.create_server((HOST, port or 0)).close()
    except OSError:
        return None
    return port


def _wait_for_lock(descriptor: int, store: Path) -> None:
    deadline = time.monotonic() + _HANDOVER_S
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise BusError(
                    f"another nats-server is using {store}; stop it, join it with --nats, or set nats.store_dir"
                ) from None
            time.sleep(0.05)
