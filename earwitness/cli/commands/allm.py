"""Commands for the audio language model."""

from typer import Typer

commands = Typer()
