"""Commands that measure, adapt and train the models."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from earwitness.cli.options import Config, Json, Out, settings_from

commands = Typer()
corpus = Typer(help="Build training and evaluation data.", no_args_is_help=True)
commands.add_typer(corpus, name="corpus")


class Channel(StrEnum):
    clean = "clean"
    g711 = "g711"
    music = "music"


@commands.command()
def evaluate(
    labelled: Annotated[
        Path, Argument(help="A CSV manifest, a folder with real/ and fake/, or an ASVspoof protocol file.")
    ],
    split: Annotated[str | None, Option(help="Only the manifest's rows of this split.")] = None,
    domain: Annotated[str | None, Option(help="Only speech, singing, music or sound.")] = None,
    audio: Annotated[Path | None, Option(help="Where the list's relative paths start, if not beside it.")] = None,
    channel: Annotated[
        Channel, Option(help="Pass everything through G.711, or over the list's real music at 15 dB.")
    ] = Channel.clean,
    onsets: Annotated[bool, Option("--onsets", help="Put real speech before each fake, and time the alerts.")] = False,
    plot: Annotated[Path | None, Option(help="Write DET curves to this image file.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Measure accuracy on labelled audio."""
    from earwitness.cli import evaluate

    selection = evaluate.Selection(labelled, audio, split, domain)
    raise Exit(evaluate.run(selection, channel.value, onsets, plot, as_json, settings_from(config)))


@commands.command()
def train(
    labelled: Annotated[list[Path], Argument(help="Manifests, or folders that hold one, with train and dev splits.")],
    out: Out,
    recipe: Annotated[
        str, Option(metavar="NAME_OR_FILE", help="bundled, quick, xlsr-aasist, or a YAML file.")
    ] = "bundled",
    config: Config = None,
) -> None:
    """Train, export and calibrate a model. Run it again to resume."""
    from earwitness.training import run

    settings_from(config)
    run.train(labelled, out, recipe)


@corpus.command("build")
def build_corpus(
    out: Out,
    clones: Annotated[Path | None, Option(help="A folder of owner+name clones to read, instead of GitHub.")] = None,
    sources: Annotated[Path | None, Option(help="Another list of sources.")] = None,
    held_out: Annotated[
        Path | None, Option(help="A manifest whose dev and test audio must stay out of training.")
    ] = None,
    config: Config = None,
) -> None:
    """Cut clips and long-form streams from the public sources. Run it again to resume."""
    from earwitness.cli import corpus

    settings_from(config)
    raise Exit(corpus.build(out, clones, sources, held_out))


@corpus.command("extras")
def build_extras(
    out: Out,
    kokoro_voices: Annotated[Path | None, Option(help="A folder of Kokoro's .bin voice files.")] = None,
    asterisk_sounds: Annotated[Path | None, Option(help="Asterisk's sounds folder.")] = None,
    config: Config = None,
) -> None:
    """Synthesise Piper and Kokoro fakes, and add Asterisk's real prompts."""
    from earwitness.corpus.extras import build_extras

    settings_from(config)
    print(f"{build_extras(out, kokoro_voices, asterisk_sounds)} clips are listed in {out / 'manifest.csv'}")
