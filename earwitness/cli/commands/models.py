"""Commands that measure, adapt and train the models."""

from enum import StrEnum
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, BadParameter, Context, Exit, Option, Typer

from earwitness.cli.options import Config, Json, Leg, Orchestrator, Out, Track, settings_from

commands = Typer()
corpus = Typer(help="Build training and evaluation data.", no_args_is_help=True)
commands.add_typer(corpus, name="corpus")

Clones = Annotated[Path | None, Option(help="A folder of owner+name clones to read, instead of GitHub.")]


_LIST = "A CSV manifest, a folder with real/ and fake/, or an ASVspoof protocol file."
Split = Annotated[str | None, Option(help="Only the manifest's rows of this split.")]
Domain = Annotated[str | None, Option(help="Only speech, singing, music or sound.")]
Audio = Annotated[Path | None, Option(help="Where the list's relative paths start, if not beside it.")]
Shared = Annotated[
    str | None, Option(metavar="URL", help="Keep it on this server, for all workers, not in this machine's bank.")
]


class Channel(StrEnum):
    clean = "clean"
    g711 = "g711"
    music = "music"
    opus = "opus"
    amr_nb = "amr-nb"
    mp3 = "mp3"
    aac = "aac"
    loudness = "loudness"
    loss = "loss"
    loudspeaker = "loudspeaker"
    dtln = "dtln"
    rnnoise = "rnnoise"


class Prompt(StrEnum):
    pairwise = "pairwise"
    simple = "simple"
    knowledge = "knowledge"


@commands.command()
def evaluate(
    context: Context,
    labelled: Annotated[Path, Argument(help=_LIST)],
    split: Split = None,
    domain: Domain = None,
    audio: Audio = None,
    channel: Annotated[
        Channel, Option(help="Pass everything through a codec, a room, music, or noise and a suppressor.")
    ] = Channel.clean,
    onsets: Annotated[bool, Option("--onsets", help="Put real speech before each fake, and time the alerts.")] = False,
    feed: Annotated[
        float | None,
        Option(min=0.01, max=1000, metavar="HOURS", help="Scan one feed of the real rows, with the fakes among them."),
    ] = None,
    cut: Annotated[float | None, Option(min=1, metavar="SECONDS", help="Scan only the start of each.")] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=PATTERN", help="Only rows whose column holds this regular expression.")
    ] = None,
    clones: Clones = None,
    plot: Annotated[Path | None, Option(help="Write DET curves to this image file.")] = None,
    composites: Annotated[
        int | None,
        Option(min=2, max=100_000, metavar="N", help="Compare four systems on N composites of each condition."),
    ] = None,
    splices: Annotated[
        int | None,
        Option(min=1, max=10_000, metavar="N", help="Scan N splices of each label, as short files and in streams."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Of the composites and splices.")] = 0,
    adaptation: Annotated[
        bool, Option("--adaptation", help="Adapt on some rows and measure on others. Nothing is stored.")
    ] = False,
    calibration: Annotated[
        bool, Option("--calibration", help="Fit bars to 100 real calls and measure on the rest. Nothing is stored.")
    ] = False,
    prompt: Annotated[
        Prompt | None, Option(case_sensitive=False, help="Measure the language model's opinion with this prompt.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="A model folder, or 'bundled'. Give several to compare them side by side."),
    ] = None,
    track: Track = None,
    leg: Leg = None,
    orchestrator: Orchestrator = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Measure accuracy on labelled audio."""
    from earwitness.cli import evaluate, studies
    from earwitness.evaluation.trials import Treatment
    from earwitness.training.corpus.selection import Selection

    has_plain_option = channel != Channel.clean or any([onsets, feed, cut, plot, track])
    if sum([bool(composites), bool(splices), adaptation, calibration, bool(prompt), has_plain_option]) > 1:
        raise BadParameter(
            "--composites, --splices, --adaptation, --calibration and --prompt each go alone, "
            "without --channel, --onsets, --feed, --cut, --plot or --track"
        )
    if feed and (onsets or plot):
        raise BadParameter("--feed goes without --onsets and --plot")
    if leg and (composites or splices or prompt):
        raise BadParameter("--composites, --splices and --prompt take single clips, and so no --leg")
    if len(model or ()) > 1 and any([composites, splices, adaptation, calibration, prompt, feed, plot]):
        raise BadParameter(
            "--composites, --splices, --adaptation, --calibration, --prompt, --feed and --plot take one --model"
        )
    selection = Selection(labelled, audio, split, domain, where=where or ())
    systems = {"": (settings := settings_from(config, orchestrator))}
    if model:
        empty_bank = Path(context.with_resource(TemporaryDirectory()))
        systems = {name: evaluate.with_model(settings, name, empty_bank) for name in model}
        settings = systems[model[0]]
    if composites or prompt or adaptation:
        evaluate.check_screening_study(settings)
    if prompt:
        from earwitness.training.allm import prompt_study

        raise Exit(prompt_study.run(selection.read()[1], prompt.value, as_json, settings))
    if composites and settings.investigate.orchestrator == "allm":
        from earwitness.training.allm import routing_study

        raise Exit(routing_study.run(selection.read()[1], composites, seed, as_json, settings))
    if composites:
        raise Exit(studies.composites(selection.read()[1], composites, seed, as_json, settings))
    if splices:
        raise Exit(studies.splices(selection.read()[1], splices, seed, as_json, settings))
    if adaptation:
        raise Exit(studies.adaptation(selection.read()[1], as_json, settings, leg))
    if calibration:
        raise Exit(studies.calibration(selection.read()[1], as_json, settings, leg))
    treatment = Treatment(channel.value, onsets, cut or inf, clones)
    if feed:
        raise Exit(evaluate.feed(selection, treatment, feed, as_json, settings, track, leg))
    raise Exit(evaluate.run(selection, treatment, plot, as_json, systems, track, leg))


@commands.command()
def adapt(
    labelled: Annotated[Path | None, Argument(help=_LIST)] = None,
    all_real: Annotated[bool, Option("--all-real", help="It is a plain folder of real speech.")] = False,
    split: Split = None,
    domain: Domain = None,
    audio: Audio = None,
    leg: Leg = None,
    nats: Shared = None,
    undo: Annotated[bool, Option("--undo", help="Go back to before the last adaptation.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Learn from a site's labelled audio, if that does better on held-out audio.

    Exits with 2 if a recording could not be used; else 3 if nothing changed.
    """
    import asyncio

    from earwitness.adaptation.stores import Target
    from earwitness.cli import adapt
    from earwitness.training.corpus.selection import Selection

    if undo == (labelled is not None):
        raise BadParameter("give either labelled audio or --undo")
    target = Target(nats, settings_from(config))
    if labelled is None:
        raise Exit(asyncio.run(adapt.undo(target)))
    _, recordings = Selection(labelled, audio, split, domain, all_real).read()
    raise Exit(asyncio.run(adapt.adapt(recordings, target, as_json, leg)))


@commands.command()
def calibrate(
    path: Annotated[
        Path | None, Argument(help="A folder of real calls, a folder with real/ and fake/, or a CSV manifest.")
    ] = None,
    calls_per_day: Annotated[
        int | None, Option(min=1, max=10**9, metavar="N", help="By default, what the files' dates suggest, or 1,000.")
    ] = None,
    leg: Leg = None,
    split: Split = None,
    audio: Audio = None,
    trust_labels: Annotated[
        bool, Option("--trust-labels", help="Fit to every real call, however synthetic it scores.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only back-test; save nothing.")] = False,
    nats: Shared = None,
    undo: Annotated[bool, Option("--undo", help="Go back to the bars from before the last calibration.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Back-test each budget on a site's recordings, and fit the bars to them.

    Exits with 2 if a recording could not be used; else 3 if no bars could be fitted.
    """
    import asyncio

    from earwitness.adaptation.stores import Target
    from earwitness.cli import calibrate
    from earwitness.training.corpus.manifest import label_folders
    from earwitness.training.corpus.selection import Selection

    if undo == (path is not None) or (undo and dry_run):
        raise BadParameter("give either recordings or --undo")
    target = Target(nats, settings_from(config))
    if path is None:
        raise Exit(asyncio.run(calibrate.undo(target)))
    _, recordings = Selection(path, audio, split, None, all_real=path.is_dir() and not label_folders(path)).read()
    options = calibrate.Options(leg, calls_per_day, trust_labels, dry_run, as_json)
    raise Exit(asyncio.run(calibrate.calibrate(calibrate.fittable(recordings), target, options)))


@commands.command()
def train(
    labelled: Annotated[list[Path], Argument(help="Manifests, or folders that hold one, with train and dev splits.")],
    out: Out,
    recipe: Annotated[
        str, Option(metavar="NAME_OR_FILE", help="bundled, quick, xlsr-aasist, or a YAML file.")
    ] = "bundled",
    clones: Clones = None,
    config: Config = None,
) -> None:
    """Train, export and calibrate a model. Run it again to resume."""
    from earwitness.training import run

    settings_from(config)
    run.train(labelled, out, recipe, clones)


@corpus.command("build")
def build_corpus(
    out: Out,
    clones: Clones = None,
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


@corpus.command("test-clips")
def build_test_clips(out: Out, clones: Clones = None, config: Config = None) -> None:
    """Cut the fixed test clips that the accuracy page is measured on."""
    from earwitness.cli import corpus

    settings_from(config)
    raise Exit(corpus.build_test_clips(out, clones))


@corpus.command("extras")
def build_extras(
    out: Out,
    kokoro_voices: Annotated[Path | None, Option(help="A folder of Kokoro's .bin voice files.")] = None,
    asterisk_sounds: Annotated[Path | None, Option(help="Asterisk's sounds folder.")] = None,
    config: Config = None,
) -> None:
    """Synthesise Piper and Kokoro fakes, and add Asterisk's real prompts."""
    from earwitness.training.corpus.extras import build_extras

    settings_from(config)
    print(f"{build_extras(out, kokoro_voices, asterisk_sounds)} clips are listed in {out / 'manifest.csv'}")
