"""Commands that run and check the workers."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Exit, Option, Typer

from earwitness.cli.options import Config, Json, Nats, Orchestrator, settings_from

commands = Typer()


@commands.command()
def worker(
    role: Literal["screen", "track", "investigate"],
    nats: Nats = None,
    http: Annotated[str | None, Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics.")] = None,
    orchestrator: Orchestrator = None,
    config: Config = None,
) -> None:
    """Run one worker."""
    import asyncio

    from earwitness.cli import worker
    from earwitness.stages import Stages

    settings = settings_from(config, orchestrator)
    asyncio.run(worker.worker(role, nats or settings.nats.url, http, Stages(settings)))


@commands.command()
def doctor(
    nats: Annotated[str | None, Option(metavar="URL", help="A server to check, instead of starting one.")] = None,
    config: Config = None,
) -> None:
    """Check the installation."""
    from earwitness.cli import doctor

    settings = settings_from(config)
    raise Exit(doctor.run(nats or settings.nats.url, settings))


@commands.command()
def bench(
    streams: Annotated[int | None, Option(min=1, max=10_000, help="Try this many streams, and do not search.")] = None,
    hold: Annotated[int, Option(min=2, max=86_400, help="Seconds that each trial lasts.")] = 30,
    call_length: Annotated[int | None, Option(min=1, help="Hang up and call again after this many seconds.")] = None,
    layout: Annotated[
        Literal["workers", "serve", "baseline", "baseline-int8"],
        Option(help="A process for each stage; one `serve`; or, with --streams, XLS-R as the screening model."),
    ] = "workers",
    real: Annotated[Path | None, Option(exists=True, help="A file or folder of real speech for the calls.")] = None,
    synthetic: Annotated[Path | None, Option(exists=True, help="The same for one call in twenty.")] = None,
    screening_only: Annotated[bool, Option("--screening-only", help="Time the models, and run no trials.")] = False,
    duration: Annotated[float, Option(min=0.1, max=600, help="Seconds to time each model for.")] = 10,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Find how many live streams this machine sustains, beside the XLS-R 300M architecture."""
    if streams and screening_only:
        raise BadParameter("--screening-only runs no trial, so it takes no --streams")
    if layout.startswith("baseline") and not streams:
        raise BadParameter(f"--layout {layout} needs --streams; a search tries the baseline anyway")
    from earwitness.benchmark.callers import load_speech
    from earwitness.benchmark.trial import Load
    from earwitness.cli import bench
    from earwitness.stages import REAL_SAMPLE, SYNTHETIC_SAMPLE

    settings = settings_from(config)
    load = Load(
        streams or 1, hold, load_speech(real or REAL_SAMPLE, synthetic or SYNTHETIC_SAMPLE), layout, call_length
    )
    if streams:
        raise Exit(bench.hold(load, as_json, settings))
    bench.search(duration, None if screening_only else load, as_json, settings)
