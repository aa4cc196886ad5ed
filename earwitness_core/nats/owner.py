"""How a user's commands log in to a server that the same user started.

Each run of the server has a new password, in a private file that is named after its port and locked while it runs.
"""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkstemp

from nats.aio.client import Client
from pydantic import BaseModel, Field, ValidationError

from earwitness_core.errors import BusError
from earwitness_core.places import state_folder

HOST, OWNER = "127.0.0.1", "owner"
_INBOX_PREFIX = b"_INBOX_owner"
"""Other users may read all of `_INBOX`, and the owner's replies carry audio."""


class Login(BaseModel):
    format_version: int = 1
    server_name: str = Field(default_factory=lambda: f"earwitness-{secrets.token_hex(8)}")
    password: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)


class LoginFile:
    """The server must inherit `descriptor`, so that the lock lasts as long as it does."""

    def __init__(self, descriptor: int, path: Path) -> None:
        self.descriptor, self.path = descriptor, path

    def publish(self, port: int) -> None:
        self.path = self.path.replace(_path(port))


@contextmanager
def login_file(login: Login) -> Iterator[LoginFile]:
    folder = _folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = mkstemp(dir=folder)
    except OSError as error:
        raise BusError(f"cannot write to {folder}: {error.strerror}; XDG_STATE_HOME chooses another place") from error
    file = LoginFile(descriptor, Path(name))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        file.path.write_text(login.model_dump_json())
        yield file
    finally:
        file.path.unlink(missing_ok=True)
        os.close(descriptor)


class OwnerClient(Client):
    """Logs in as the owner if the first server that it reaches is the user's own, and is a plain client otherwise."""

    is_owner: bool | None = None

    def _connect_command(self) -> bytes:
        """The library calls this for each new socket, after the server's greeting."""
        login = self._own_login()
        if self.is_owner is None:
            self.is_owner = login is not None
        if self.is_owner:
            if login is None:
                raise ConnectionRefusedError("another program has taken the port of this user's server")
            self.options |= {"user": OWNER, "password": login.password}
            self._auth_configured, self._inbox_prefix = True, bytearray(_INBOX_PREFIX)
        return super()._connect_command()

    def _own_login(self) -> Login | None:
        # The socket's own address: a URL may resolve elsewhere, and a greeting may be copied.
        writer = getattr(self._transport, "_io_writer", None)  # a WebSocket has none
        peer = writer and writer.get_extra_info("peername")
        login = _running_login(peer[1]) if peer and peer[0] == HOST else None
        return login if login and login.server_name == self._server_info.get("server_name") else None


def _running_login(port: int) -> Login | None:
    with suppress(OSError, ValidationError), _path(port).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Login.model_validate_json(file.read())
    return None


def _folder() -> Path:
    return state_folder() / "logins"


def _path(port: int) -> Path:
    return _folder() / f"{port}.json"
