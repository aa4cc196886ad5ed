"""Every command under one name."""

from typing import Annotated

import typer
from typer import Exit, Option

from earwitness.cli.commands import (
    allm,
    destinations,
    importing,
    models,
    reviewing,
    running,
    sources,
    voiceprints,
    voices,
)

app = typer.Typer(
    help="A real-time audio deepfake monitor.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (reviewing, voices, destinations, sources, running, models, importing, voiceprints, allm):
    app.add_typer(group.commands)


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
