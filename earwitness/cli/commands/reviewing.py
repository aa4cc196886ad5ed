"""Commands that show people results."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from earwitness.cli.options import Config, Json, Nats, Orchestrator, settings_from

commands = Typer()


@commands.command()
def demo(
    fast: Annotated[bool, Option("--fast", help="Do not play in real time.")] = False, config: Config = None
) -> None:
    """Stream a real and a partly synthetic call through the whole system."""
    import asyncio

    from earwitness.cli import demo
    from earwitness_core.logs import configure_logs

    settings = settings_from(config)
    configure_logs(settings.log.model_copy(update={"level": "warning"}))
    asyncio.run(demo.run(fast, settings))


@commands.command()
def scan(
    paths: Annotated[
        list[str], Argument(metavar="PATH...", help="Files, folders, HTTP URLs, or - for standard input.")
    ],
    as_json: Json = False,
    orchestrator: Orchestrator = None,
    config: Config = None,
) -> None:
    """Judge recordings as fast as the machine allows.

    Exits with 1 if anything is fake; else 2 if an input failed; else 3 if anything is uncertain or partly analysed.
    """
    from earwitness.cli import scan

    raise Exit(scan.run(paths, as_json, settings_from(config, orchestrator)))


@commands.command()
def serve(
    nats: Annotated[
        str | None, Option(metavar="URL", help="A NATS server to join, instead of starting one on loopback.")
    ] = None,
    http: Annotated[str, Option(metavar="HOST:PORT", help="Where the status API listens.")] = "127.0.0.1:8080",
    orchestrator: Orchestrator = None,
    config: Config = None,
) -> None:
    """Run all three workers and the status API."""
    import asyncio

    from earwitness.cli import serve

    settings = settings_from(config, orchestrator)
    asyncio.run(serve.serve(nats or settings.nats.url, http, settings))


@commands.command()
def alerts(
    nats: Nats = None,
    stream_id: Annotated[str | None, Option("--id", help="Only this stream.")] = None,
    replay: Annotated[bool, Option(help="Begin with the stored alerts.")] = True,
    follow: Annotated[bool, Option(help="Keep waiting for new alerts.")] = True,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Print the stored alerts, then follow new ones."""
    import asyncio

    from earwitness.cli import alerts

    settings = settings_from(config)
    asyncio.run(alerts.run(nats or settings.nats.url, stream_id, replay, follow, as_json))
