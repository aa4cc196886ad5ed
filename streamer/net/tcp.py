"""A TCP listener that admits, counts and isolates its peers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from earwitness_core.settings.ingest import Address
from streamer.connection import HUNG_UP_NOTE, Connection
from streamer.intake import FullError, Intake
from streamer.net.access import NOT_LISTED, Access

Serve = Callable[[Connection, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@asynccontextmanager
async def listening(intake: Intake, access: Access, source: str, address: Address, serve: Serve) -> AsyncIterator[None]:
    async def run(connection: Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await serve(connection, reader, writer)
        except (OSError, asyncio.IncompleteReadError):
            pass
        except Exception as error:
            connection.fail(error)
        finally:
            connection.drop(HUNG_UP_NOTE)
            writer.transport.abort()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host = (writer.get_extra_info("peername") or [""])[0]
        try:
            if access.admits_address(host):
                return intake.finish_later(run(intake.connect(source, writer.transport.abort), reader, writer), source)
            intake.complain(source, NOT_LISTED, host)
        except FullError:
            pass
        return writer.transport.abort()

    with access.binding(f"ingest.{source}.listen", address):
        server = await asyncio.start_server(accept, *address, backlog=1024)
    try:
        yield
    finally:
        server.close()
