"""Signing out ends the session itself, wherever its cookie is shown."""

from earwitness.console.web.sessions import COOKIE
from tests.console.support import TOKEN, an_alert, open_console, publish
from tests.support import until

NUMBER = "+441632960001"


async def sign_in(console):
    """Returns the headers of a tab that keeps this cookie."""
    answer = await console.call("POST", "/login", data={"name": "Ada", "token": TOKEN})
    console.http.cookie_jar.clear()
    return {"Cookie": f"{COOKIE}={answer.cookies[COOKIE].value}"}


async def export(console, tab):
    return (await console.call("GET", "/api/incidents.csv", headers=tab)).status


async def test_a_signed_out_cookie_is_refused_by_every_console_and_after_a_restart(nats_url):
    async with open_console(nats_url, token=TOKEN) as first, open_console(nats_url, token=TOKEN) as second:
        gone, kept = await sign_in(first), await sign_in(first)
        assert await export(second, gone) == 200
        sockets = [await one.http.ws_connect(f"{one.url}/api/live", headers=gone) for one in (first, second)]
        other_browser = await second.http.ws_connect(f"{second.url}/api/live", headers=kept)

        assert (await first.call("POST", "/logout", headers=gone)).status == 303
        await publish(first.js, an_alert(metadata={"caller": NUMBER}))

        for socket in sockets:
            assert not [frame async for frame in socket if NUMBER in frame.data]
        while NUMBER not in await other_browser.receive_str():
            pass
        assert [await export(one, tab) for tab in (gone, kept) for one in (first, second)] == [401, 401, 200, 200]
    async with open_console(nats_url, token=TOKEN) as restarted:
        assert [await export(restarted, tab) for tab in (gone, kept)] == [401, 200]


async def test_signing_in_again_ends_the_session_that_it_replaces(nats_url):
    async with open_console(nats_url, token=TOKEN) as console:
        old = await sign_in(console)
        await console.call("POST", "/login", data={"name": "Bo", "token": TOKEN}, headers=old)
        assert await export(console, None) == 200
        console.http.cookie_jar.clear()
        assert await export(console, old) == 401


async def test_a_sign_out_during_an_outage_says_so_and_reaches_the_others_later(nats_url, monkeypatch):
    async with open_console(nats_url, token=TOKEN) as first, open_console(nats_url, token=TOKEN) as second:
        tab = await sign_in(first)
        with monkeypatch.context() as patch:
            patch.setattr(type(first.client), "is_connected", property(lambda client: client is not first.client))
            answer = await first.call("POST", "/logout", headers=tab)
            assert (answer.status, "when it is back" in answer.content_text) == (503, True)
            assert (await first.call("GET", "/", headers=tab)).headers["Location"].startswith("/login")

        async def is_refused():
            return await export(second, tab) == 401

        await until(is_refused)
