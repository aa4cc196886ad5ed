"""The `earwitness` program."""

import gc
import os
import sys
import threading
from typing import Annotated

import typer
from typer import Exit, Option

from earwitness.cli.commands import allm, models, reviewing, running, sources
from earwitness_core.errors import EarwitnessError

app = typer.Typer(
    help="A real-time audio deepfake monitor.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (reviewing, sources, running, models, allm):
    app.add_typer(group.commands)

_START_UP_S = 2
_EXTRAS = {
    **dict.fromkeys(("onnx", "scipy", "sklearn", "soundfile", "matplotlib"), "train"),
    **dict.fromkeys(("torch", "transformers"), "train,allm"),
    **dict.fromkeys(("peft", "llguidance"), "allm"),
    "demucs": "demucs",
    "piper": "voices",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"earwitness {version('earwitness')}")
        raise Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # NumPy's and faiss's own thread pools only spin on work this small; the settings give the threads that matter.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _spare_start_up_collections()
    try:
        app()
    except EarwitnessError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(str(error.name))
        if extra is None:
            raise
        _fail(f"this needs {error.name}: in a clone of the project, run pip install '.[{extra}]'")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    finally:
        gc.freeze()  # spares the collection at exit


def _spare_start_up_collections() -> None:
    """Imports make many objects and no garbage. Later on, finished decoders hold memory until they are collected."""
    restore = threading.Timer(_START_UP_S, gc.set_threshold, gc.get_threshold())
    restore.daemon = True
    restore.start()
    gc.set_threshold(5_000)


def _fail(message: str) -> None:
    from earwitness.terminal import show_error

    show_error(message)
    sys.exit(2)
