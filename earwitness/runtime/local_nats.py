"""A private nats-server on loopback, for `serve`, `demo` and `bench`."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from earwitness.runtime.processes import tethered
from earwitness_core.errors import BusError
from earwitness_core.nats.access import private_server
from earwitness_core.places import state_folder

INSTALL_HINT = "install it with 'sudo apt-get install nats-server' or 'brew install nats-server'"
_START_S = 30
_HANDOVER_S = 3
"""The server of a process that was just killed takes a moment to stop."""


def find_nats_server() -> str | None:
    # Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
    return shutil.which(
        "nats-server", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    )


def default_store() -> Path:
    return state_folder() / "nats"


@contextmanager
def local_nats(store: Path | None = None, port: int | None = None) -> Iterator[str]:
    """Yields the URL. Without a `store`, nothing outlives the server; a taken `port` gives way to a free one."""
    program = find_nats_server()
    if program is None:
        raise BusError(f"nats-server was not found; {INSTALL_HINT}")
    with TemporaryDirectory(prefix="earwitness-") as scratch, _locked(store or Path(scratch)) as lock:
        log = Path(scratch) / "nats.log"
        arguments = ["-js", "-a", "127.0.0.1", "-p", str(port if port and _is_free(port) else -1)]
        arguments += ["-sd", str(store or scratch), "--ports_file_dir", scratch, "-l", str(log)]
        with (
            tethered([program, *arguments], stderr=subprocess.DEVNULL, pass_fds=[lock]) as server,
            private_server(url := _wait_for_url(server, Path(scratch), log)),
        ):
            yield url


@contextmanager
def _locked(store: Path) -> Iterator[int]:
    """Two servers would corrupt one store. The folder is private, since it holds recent audio."""
    try:
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (store / "lock").open("w")
    except OSError as error:
        raise BusError(f"cannot use {store} as the NATS store: {error.strerror}") from error
    with lock:
        deadline = time.monotonic() + _HANDOVER_S
        while not _try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise BusError(
                    f"another nats-server is using {store}; stop it, join it with --nats, or set nats.store_dir"
                )
            time.sleep(0.05)
        yield lock.fileno()


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def _wait_for_url(server: subprocess.Popen[bytes], scratch: Path, log: Path) -> str:
    deadline = time.monotonic() + _START_S
    while server.poll() is None and time.monotonic() < deadline:
        for ports in scratch.glob("*.ports"):
            if text := ports.read_text():
                return str(json.loads(text)["nats"][0])
        time.sleep(0.02)
    lines = log.read_text().splitlines() if log.exists() else []
    raise BusError(f"nats-server did not start: {lines[-1] if lines else 'it wrote no log'}")
