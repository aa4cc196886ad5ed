"""The command that imports a third party's detector."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

from earwitness.cli.commands.models import Audio, Clones, Split
from earwitness.cli.options import Config, Json, Leg, Out, settings_from
from earwitness_core.vocabulary import Role

commands = Typer()


@commands.command("import")
def import_model(
    model: Annotated[str, Argument(metavar="ID_OR_FOLDER", help="A Hugging Face id, a folder, or an .onnx file.")],
    out: Out,
    role: Annotated[
        Role,
        Option(case_sensitive=False, help="It judges all speech, only what is escalated, or all together with ours."),
    ] = "screen",
    labelled: Annotated[
        Path | None,
        Option(help="Audio to calibrate on: a manifest, or a folder with real/ and fake/. By default, a public set."),
    ] = None,
    split: Split = None,
    audio: Audio = None,
    leg: Leg = None,
    clones: Clones = None,
    recordings: Annotated[
        int, Option(min=20, max=100_000, metavar="N", help="The most real recordings to use, with half as many fakes.")
    ] = 200,
    cut: Annotated[int, Option(min=2, max=300, metavar="SECONDS", help="Use only the start of each.")] = 30,
    window: Annotated[
        float | None,
        Option(min=1, max=10, metavar="SECONDS", help="How much it hears at once; 4 unless that is fixed."),
    ] = None,
    hop: Annotated[
        int | None, Option(min=1, max=10, metavar="SECONDS", help="How often it screens; by default, every second.")
    ] = None,
    file: Annotated[str | None, Option(help="Which .onnx file, if there are several.")] = None,
    revision: Annotated[str | None, Option(help="A hub commit, branch or tag.")] = None,
    pre_emphasis: Annotated[
        float, Option(min=0, max=0.999, help="For an ONNX file that expects it, such as 0.97.")
    ] = 0,
    standardise: Annotated[
        bool | None, Option("--standardise/--no-standardise", help="Give an ONNX file zero mean and unit variance.")
    ] = None,
    real_label: Annotated[str | None, Option(help="Which of a classifier's several labels is real speech.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Make a calibrated model folder from a transformers audio classifier or an ONNX file.

    Exits with 2 if the model is refused, or if a recording could not be used.
    """
    if labelled is None and (split or audio or leg):
        raise BadParameter("--split, --audio and --leg go with --labelled")
    if labelled and clones:
        raise BadParameter("--clones is for the public set, and goes without --labelled")
    if hop and role == "confirm":
        raise BadParameter("a model that only confirms has no --hop")
    from earwitness.cli import importing
    from earwitness.importing.run import Plan
    from earwitness.importing.source import Source
    from earwitness.training.corpus.selection import Selection

    source = Source(model, file, revision, window, pre_emphasis, standardise, real_label)
    selection = Selection(labelled, audio, split, None) if labelled else None
    plan = Plan(role, hop, recordings, cut, leg)
    raise Exit(importing.run(source, selection, clones, out, plan, as_json, settings_from(config)))
