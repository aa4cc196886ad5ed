"""Programme items and markers: their API and their page."""

import asyncio

from aiohttp import web
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from earwitness.console.filters import Filters
from earwitness.console.programmes import MOST_ITEMS, ProgrammeFilters, stored_programmes
from earwitness.console.stream_markers import MarkerQuery, Told, stream_timeline
from earwitness.console.web.context import (
    CONSOLE,
    RefusalError,
    as_attachment,
    filters_of,
    form_of,
    loaded_console,
    page,
)
from earwitness.console.web.listing import listing
from earwitness.reports.marker_formats import WRITERS
from earwitness_core.nats import subjects

routes = web.RouteTableDef()

_PAGE_ROWS = 500


@routes.get("/api/programmes")
async def _list(request: web.Request) -> web.Response:
    items = await stored_programmes(request.app[CONSOLE].client.jetstream(), filters_of(request, ProgrammeFilters))
    return web.json_response(text=f"[{','.join(item.model_dump_json() for item in items)}]")


@routes.get("/programmes")
async def _page(request: web.Request) -> web.Response:
    (filters, problem), js = form_of(request, ProgrammeFilters), request.app[CONSOLE].client.jetstream()
    filters.limit = min(filters.limit, _PAGE_ROWS)
    items = [] if problem else await stored_programmes(js, filters)
    values = listing(request, filters, problem)
    return page(request, "programmes.html", 400 if problem else 200, items=items, writers=WRITERS, **values)


@routes.get("/api/markers")
async def _markers(request: web.Request) -> web.Response:
    """An incident that was dismissed, or reviewed as real, is left out."""
    query, console = filters_of(request, MarkerQuery), await loaded_console(request)
    chosen = query.model_dump(include={"stream_id", "since", "until"})
    told: list[Told] = [*await stored_programmes(console.client.jetstream(), ProgrammeFilters(**chosen))]
    for rows in console.history.pages(Filters(**chosen, limit=MOST_ITEMS)):
        standing = (row for row in rows if row.state != "dismissed" and row.decision != "real")
        told += [alert for row in standing if (alert := console.history.alert(row.incident_id)) and alert.findings]
        await asyncio.sleep(0)
    if not told:
        await _check_known(console.client.jetstream(), query.stream_id)
    writer = WRITERS[query.format]
    text = writer.render(stream_timeline(query, told, console.settings.track.timebase))
    return web.Response(
        text=text, content_type=writer.media_type, headers=as_attachment(query.stream_id + writer.ending)
    )


async def _check_known(js: JetStreamContext, stream_id: str) -> None:
    """A file without markers would pass for a clean programme."""
    try:
        await js.get_last_msg(subjects.EVENTS, subjects.events(stream_id))
    except NotFoundError:
        raise RefusalError(404, f"no stream {stream_id} is on record") from None
