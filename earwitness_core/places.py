"""Where Earwitness keeps a user's data on disk."""

import os
from pathlib import Path


def with_home(path: str | Path) -> str:
    """Expands a leading `~`, since no shell sees a settings file or a service's variables."""
    return os.path.expanduser(path)  # noqa: PTH111, a Path would rewrite a model's id and raise for an unknown user


def state_folder() -> Path:
    return Path(with_home(os.environ.get("XDG_STATE_HOME") or "~/.local/state")) / "earwitness"
