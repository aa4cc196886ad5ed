"""The `earwitness` program. It imports no library before it can report that one is broken."""

import gc
import os
import sys
import threading
import traceback
from typing import NoReturn

from earwitness_core.errors import describe_failure, is_expected

_START_UP_S = 2
_EXTRAS = {
    **dict.fromkeys(("onnx", "onnxscript", "safetensors", "scipy", "soundfile", "matplotlib"), "train"),
    **dict.fromkeys(("torch", "transformers"), "train,allm"),
    **dict.fromkeys(("peft", "llguidance"), "allm"),
    "demucs": "demucs",
    "piper": "voices",
}


def main() -> None:
    """Exits with 2 on any error, where Python would exit with 1, which means "fake"."""
    # NumPy's and faiss's own thread pools only spin on work this small; the settings give the threads that matter.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _spare_start_up_collections()
    try:
        _run_command()
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:
        _fail(error)
    finally:
        gc.freeze()  # spares the collection at exit


def _run_command() -> None:
    from typer import Exit

    from earwitness.cli.commands.root import app
    from earwitness.runtime.allocator import reuse_freed_memory

    reuse_freed_memory()
    try:
        app()
    except SystemExit as ending:
        # Typer and Rich exit with 1 of their own accord, as when the output's reader has gone.
        if ending.code == 1 and not isinstance(ending.__context__, Exit):
            sys.exit(2)
        raise


def _spare_start_up_collections() -> None:
    """Imports make many objects and no garbage. Later on, finished decoders hold memory until they are collected."""
    restore = threading.Timer(_START_UP_S, gc.set_threshold, gc.get_threshold())
    restore.daemon = True
    restore.start()
    gc.set_threshold(100_000)


def _fail(error: BaseException) -> NoReturn:
    try:
        message = describe_failure(error)
        if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(str(error.name))):
            message = f"this needs {error.name}: in a clone of the project, run pip install '.[{extra}]'"
        elif not is_expected(error):
            traceback.print_tb(error.__traceback__)
        printable = "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in message)
        print(f"error: {printable}", file=sys.stderr)
    finally:  # standard error may be closed
        sys.exit(2)
