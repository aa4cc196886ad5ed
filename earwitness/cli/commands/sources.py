"""Commands that take live audio."""

from typing import Annotated

from typer import Argument, Exit, Option, Typer

from earwitness.cli.options import Config, Json, Nats, Orchestrator, settings_from

commands = Typer()


@commands.command()
def watch(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="HTTP URLs, - for standard input, or files at their own pace.")
    ],
    as_json: Json = False,
    orchestrator: Orchestrator = None,
    config: Config = None,
) -> None:
    """Follow live sources in this process, with no server."""
    from earwitness.cli import watch

    raise Exit(watch.run(sources, as_json, settings_from(config, orchestrator)))


@commands.command()
def stream(
    source: Annotated[str, Argument(help="A file, an HTTP URL, or - for standard input.")],
    stream_id: Annotated[str, Option("--id", help="Alerts come on earwitness.alerts.<id>.")],
    nats: Nats = None,
    fast: Annotated[bool, Option("--fast", help="Send a file as fast as the workers take it.")] = False,
    meta: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Metadata for the stream's alerts; may be repeated.")
    ] = None,
    config: Config = None,
) -> None:
    """Send one source to the workers."""
    import asyncio

    from earwitness.cli import stream

    settings = settings_from(config)
    raise Exit(asyncio.run(stream.stream(source, stream_id, nats or settings.nats.url, fast, meta or [], settings)))
