"""Commands that run and check the workers."""

from typing import Annotated, Literal

from typer import Exit, Option, Typer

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
    duration: Annotated[float, Option(min=0.1, max=600, help="Seconds to time each contender for.")] = 10,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Time screening beside the XLS-R 300M architecture."""
    from earwitness.cli import bench

    bench.run(duration, as_json, settings_from(config))
