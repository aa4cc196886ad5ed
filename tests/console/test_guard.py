"""Who may use the console."""

import re

import aiohttp
import pytest
from aiohttp import web

from earwitness.console.server import parse_address
from earwitness.console.web import api, incidents, live, pages, upload
from earwitness.console.web.sessions import Sessions
from earwitness_core.errors import SettingsError
from earwitness_core.settings import ConsoleSettings
from tests.console.support import TOKEN, an_alert, open_console, publish

ADAS_TOKEN = "a-token-that-only-ada-has"
ROUTES = [
    (route.method, re.sub(r"\{.*?\}", "x", route.path))
    for part in (api, incidents, live, pages, upload)
    for route in part.routes
]


def test_beyond_loopback_a_login_is_required():
    for address in ("0.0.0.0:8080", "[::]:8080", "console.example:8080"):
        with pytest.raises(SettingsError, match="EARWITNESS_CONSOLE_TOKEN"):
            parse_address(address, ConsoleSettings())
    assert parse_address("0.0.0.0:8080", ConsoleSettings(token=TOKEN)) == ("0.0.0.0", 8080)
    assert parse_address("[::1]:80", ConsoleSettings()) == ("::1", 80)


async def test_no_route_answers_another_website(console):
    for headers in (
        {"Host": "other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "audio"},
        {"X-Forwarded-For": "192.0.2.1"},
    ):
        for method, path in ROUTES:
            assert (await console.call(method, path, headers=headers)).status == 403, (method, path, headers)
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await console.http.ws_connect(f"{console.url}/api/live", origin="https://other.example")
    async with console.http.ws_connect(f"{console.url}/api/live", origin=console.url) as socket:
        assert (await socket.receive_json())["streams"] == []
    link = await console.call("GET", "/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert (link.status, "frame-ancestors 'none'" in link.headers["Content-Security-Policy"]) == (200, True)


async def test_with_a_token_only_the_probes_and_ingest_answer_strangers(nats_url):
    async def own_answer(_):
        return web.Response(status=418)

    ingest = web.Application()
    ingest.router.add_post("/whip", own_answer)
    async with open_console(nats_url, ingest=ingest, token=TOKEN) as console:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
            for method, path in ROUTES:
                status = (await console.call(method, path, headers=headers)).status
                is_probe, is_api = path in ("/healthz", "/livez"), path.startswith(("/api/", "/metrics"))
                assert status == (200 if is_probe else 401 if is_api else 303), (method, path)
        program = {"Authorization": f"Bearer {TOKEN}", "Host": "any-name"}
        assert (await console.call("GET", "/api/incidents", headers=program)).status == 200
        assert (await console.call("POST", "/ingest/whip", headers={"Origin": "https://other.example"})).status == 418


async def test_a_session_names_the_reviewer_and_cannot_borrow_an_operators_name(nats_url):
    async with open_console(nats_url, token=TOKEN, operators={"Ada": ADAS_TOKEN}, hosts=["ew.example"]) as console:
        await publish(console.js, alert := an_alert())

        async def sign_in(name, token, then="/history"):
            return await console.call("POST", "/login", params={"next": then}, data={"name": name, "token": token})

        async def review(**options):
            body = {"decision": "real", "reviewer": "Ada"}
            response = await console.call("PUT", f"/api/incidents/{alert.incident_id}/review", json=body, **options)
            return (await response.json()).get("reviewer", response.status)

        assert [(await sign_in(*pair)).status for pair in (("Bo", "wrong"), ("ada", TOKEN), ("", TOKEN))] == [
            401,
            400,
            400,
        ]
        assert (await sign_in("Bo ~ Zoë", TOKEN)).headers["Location"] == "/history"
        await console.until("/api/incidents", bool)
        assert await review() == "Bo ~ Zoë"
        assert await review(headers={"Host": "ew.example", "Origin": "https://ew.example"}) == "Bo ~ Zoë"
        assert await review(headers={"Host": "other.example", "Origin": "http://other.example"}) == 403
        assert await review(headers={"Authorization": f"Bearer {TOKEN}"}) == 403
        assert (await sign_in("Eve", ADAS_TOKEN, then="//other.example")).headers["Location"] == "/"
        assert await review() == "Ada"
        await console.call("POST", "/logout")
        assert await review() == 401


def test_a_session_ends_with_its_time_or_its_token():
    sessions = Sessions(ConsoleSettings(operators={"Ada": ADAS_TOKEN}), set())
    cookie = sessions.issue("Ada")
    assert sessions.read(cookie).name == "Ada"
    assert Sessions(ConsoleSettings(operators={"Ada": TOKEN}), set()).read(cookie) is None
    for forged in ("", "~~", f"9{cookie}", cookie.replace("Ada", "Bo"), Sessions(ConsoleSettings(), set()).issue("Bo")):
        assert sessions.read(forged) is None
    sessions.lifetime_s = -1
    assert sessions.read(sessions.issue("Ada")) is None
