"""Erasing and signing out in Chromium."""

import pytest
from playwright.async_api import expect

from tests.console.support import HOSTILE, TOKEN, an_alert, open_console
from tests.console.test_browser import browse, pytestmark  # noqa: F401


@pytest.mark.slow
async def test_an_erasure_is_asked_for_twice_and_confirmed_and_sign_out_closes_other_tabs(nats_url):
    ada, bo = an_alert("call-1", metadata={"caller": "+441632960001"}), an_alert("call-2", metadata={"caller": HOSTILE})
    async with open_console(nats_url, token=TOKEN, phone_region="GB") as console, browse() as page:
        console.http.headers["Authorization"] = f"Bearer {TOKEN}"
        await console.raise_alerts(ada, bo)
        await page.goto(f"{console.url}/incidents/{ada.incident_id}")
        await page.get_by_label("Your name").fill("Cy")
        await page.get_by_label("Token").fill(TOKEN)
        await page.get_by_role("button", name="Continue").click()

        await page.get_by_role("link", name="Erase caller").click()
        await expect(page.get_by_label("Number or id")).to_have_value("+441632960001")
        await expect(page.locator("#health")).not_to_have_text("Connecting")
        await page.get_by_label("Number or id").fill("(01632) 960 001")
        await page.keyboard.press("Enter")
        await expect(page.locator("#erase-title")).to_have_text("Erase every call from (01632) 960 001?")
        assert len(await console.get("/api/incidents")) == 2
        await page.get_by_role("button", name="Erase everything").click()
        await expect(page.locator("#outcome")).to_contain_text("Erased call-1: clips 0, legs 0, events 0, alerts 1")

        await page.goto(f"{console.url}/incidents/{bo.incident_id}")
        await page.get_by_role("button", name="Erase stream").click()
        await page.get_by_role("button", name="Erase everything").click()
        await expect(page.locator("#outcome")).to_contain_text("Erased call-2")
        assert await console.get("/api/incidents") == []

        async with page.expect_popup() as opened:
            await page.evaluate("void window.open('/login')")
        await (await opened.value).get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
