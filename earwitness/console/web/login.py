"""Signing in. On loopback without a token, it only asks what name the reviews should carry."""

import structlog
from aiohttp import web

from earwitness.console.web.context import CONSOLE, IDENTITY, SESSIONS, page
from earwitness.console.web.sessions import COOKIE

log = structlog.get_logger()
routes = web.RouteTableDef()


@routes.get("/login")
async def _form(request: web.Request) -> web.Response:
    return page(request, "login.html", problem="", name="")


@routes.post("/login")
async def _sign_in(request: web.Request) -> web.Response:
    form, sessions = await request.post(), request.app[SESSIONS]
    name = " ".join(str(form.get("name", "")).split())[:64]
    owner = sessions.owner_of(str(form.get("token", ""))) if request.app[CONSOLE].settings.console.needs_login else ""
    if owner is None:
        log.warning("refused a sign-in", peer=request.remote)
        return page(request, "login.html", 401, problem="That token is not valid.", name=name)
    if not owner and (not name or sessions.is_operator(name)):
        problem = "That name has a token of its own." if name else "Give your name, for the reviews that you record."
        return page(request, "login.html", 400, problem=problem, name=name)
    await _end_session(request)  # other tabs would keep it, out of reach of the next Sign out
    response = _go_to(request.query.get("next", "/"))
    is_secure = request.headers.get("Origin", "").startswith("https:")
    cookie = sessions.issue(owner or name)
    response.set_cookie(COOKIE, cookie, max_age=sessions.lifetime_s, httponly=True, samesite="Lax", secure=is_secure)
    return response


@routes.post("/logout")
async def _sign_out(request: web.Request) -> web.Response:
    response = _go_to("/")
    if not await _end_session(request):
        problem = "You are signed out of this console. NATS is away, so any others will be told when it is back."
        response = page(request, "login.html", 503, problem=problem, name="")
    response.del_cookie(COOKIE)
    return response


async def _end_session(request: web.Request) -> bool:
    """False if other consoles cannot be told yet."""
    sessions = request.app[SESSIONS]
    if (identity := sessions.read(request.cookies.get(COOKIE, ""))) is None:
        return True
    request.pop(IDENTITY, None)
    return await sessions.sign_outs.add(identity.session_id)


def _go_to(path: str) -> web.Response:
    """Only within the console. Browsers read `//` and `/\\` as the start of another site's name."""
    is_local = path.startswith("/") and path[1:2] not in ("/", "\\") and path.isascii() and path.isprintable()
    return web.Response(status=303, headers={"Location": path if is_local else "/"})
