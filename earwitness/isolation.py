"""Keeps one input's failure from stopping the others."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from earwitness_core.errors import EarwitnessError, InputError, describe_failure
from earwitness_core.results import ScanFailure
from streamer.media.urls import display_name

T = TypeVar("T")


def isolated(source: str | Path, work: Callable[[], T]) -> T | ScanFailure:
    """The result of `work` on the source, or why it failed, a bug included.

    A fault of the settings, the models or the installation would fail every input alike, so it is raised.
    """
    try:
        return work()
    except Exception as error:
        if isinstance(error, EarwitnessError | ImportError) and not isinstance(error, InputError):
            raise
        return ScanFailure(source=display_name(source), error=describe_failure(error))
