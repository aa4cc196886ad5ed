"""Child processes that never outlive this one, even if it is killed."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# The shell becomes the command. Beside it, a reader waits for the end of standard input and then stops their group.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&-'
_STOP_S = 30


@contextmanager
def tethered(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """In its own process group, so Ctrl-C does not reach it while this process still needs it."""
    child = subprocess.Popen(
        ["/bin/sh", "-c", _TETHER, "sh", *command], stdin=subprocess.PIPE, process_group=0, **options
    )
    try:
        yield child
    finally:
        try:
            child.communicate(timeout=_STOP_S)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
