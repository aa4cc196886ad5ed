"""Commands for the audio language model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from earwitness.cli.options import Config, Json, Out, settings_from

commands = Typer()
allm = Typer(help="Train the audio language model, and let it explain the exemplar bank.", no_args_is_help=True)
commands.add_typer(allm, name="allm")


@allm.command()
def train(
    labelled: Annotated[list[Path], Argument(help="Manifests, or folders that hold one, with a train split.")],
    out: Out,
    recipe: Annotated[str, Option(metavar="NAME_OR_FILE", help="small, refresh, tooldf, or a YAML file.")] = "small",
    start: Annotated[Path | None, Option("--from", help="A trained model's folder, to train further.")] = None,
    config: Config = None,
) -> None:
    """Fine-tune on trajectories built from composed scenes. Run it again to resume."""
    from earwitness.training.allm.recipe import load_recipe
    from earwitness.training.allm.train import train
    from earwitness.training.run import gather

    settings, chosen = settings_from(config), load_recipe(recipe)
    print(f"The model is in {train(gather(labelled, 'manifest.csv'), out, chosen, settings, start)}")


@allm.command()
def explain(
    nats: Annotated[str | None, Option(metavar="URL", help="Also explain the exemplars on this server.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Have a large model write the exemplars' rationales, and measure how far its opinions count. Rerun to resume.

    Exits with 3 if some replies were not valid.
    """
    from earwitness.training.allm import explain

    raise Exit(explain.run(nats, as_json, settings_from(config)))
