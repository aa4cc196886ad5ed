"""Failures that a user can act on. Each message is one line that names the cause."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class EarwitnessError(Exception):
    """Base of every expected failure."""


class InputError(EarwitnessError):
    """Audio, or a list of audio, cannot be used."""


class SettingsError(EarwitnessError):
    """The configuration is wrong."""


class ModelError(EarwitnessError):
    """A model cannot be loaded or behaves unlike its declaration."""


class OrchestratorError(ModelError):
    """The audio language model's reply was malformed, late or missing."""


class BusError(EarwitnessError):
    """NATS cannot be reached or refused a request."""


class MessageError(EarwitnessError):
    """A message does not follow its schema."""


def describe_invalid(error: "ValidationError") -> str:
    """The first of pydantic's complaints, on one line and without the offending value."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    reason = "unknown key" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
    return f"{where}: {reason}" if where else reason
