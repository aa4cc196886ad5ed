"""Where a stream's metadata names its caller."""

from collections.abc import Mapping

_KEYS = ("caller", "from", "ani")


def callers_in(metadata: Mapping[str, str]) -> list[str]:
    return [value for key, value in metadata.items() if key.casefold() in _KEYS]
