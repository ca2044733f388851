from importlib.resources import files

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from tests.fakes.llm import say

from .conftest import ask


@pytest.fixture
async def shop(wire):
    """The storefront template on another site. It also tries to frame the operator's page."""
    html = (files("davepi_agent.templates") / "storefront.html").read_text().replace("http://localhost:5070", wire.url)
    extra = f'<style>button, iframe {{ display: none !important }}</style><iframe name="own" src="{wire.url}"></iframe>'

    async def serve(request):
        return web.Response(text=html + extra, content_type="text/html")

    async with RawTestServer(serve) as server:
        yield f"http://localhost:{server.port}"


async def open_widget(page, shop):
    await page.goto(shop)
    await page.get_by_role("button", name="Chat with us").click()
    return page.frame_locator("davepi-agent-widget iframe")


async def test_the_token_is_asked_for(page, visit):
    await visit(agent_http_token="secret")
    await page.get_by_label("Access token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That token was not accepted.")).to_be_visible()
    await page.get_by_label("Access token").fill("secret")
    await page.keyboard.press("Enter")
    await ask(page, "hi")
    await expect(page.locator(".prose")).to_have_text("ok")


async def test_signing_in_and_out(page, visit, wire):
    await visit(agent_auth_mode="per-user", agent_link_base_url=wire.url, agent_cookie_secure=False)
    await page.get_by_role("button", name="Sign in").click()
    await page.get_by_label("Email").fill("owner@example.com")
    await page.get_by_label("Password").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("not right")
    await page.get_by_label("Password").fill("owner-password")
    await page.keyboard.press("Enter")
    await ask(page, "hi")
    await expect(page.locator(".prose")).to_have_text("ok")
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_role("button", name="Sign in")).to_be_visible()


async def test_the_widget_works_on_another_site_without_third_party_storage(page, visit, shop, llm):
    await visit(agent_http_public=True, agent_public_uses_bearer=True, agent_cors_origins=shop)
    chat = await open_widget(page, shop)
    llm.script(say("We have mugs."))
    await ask(chat, "What do you sell?")
    await expect(chat.locator("#announcer")).to_have_text("We have mugs.")
    cookies = "() => { document.cookie = 'a=1; SameSite=None; Secure'; return document.cookie }"
    assert await chat.locator("body").evaluate(cookies) == ""
    chat = await open_widget(page, shop)
    await expect(chat.locator(".prose")).to_have_text("We have mugs.")
    await chat.get_by_role("button", name="Close chat").click()
    await expect(page.get_by_role("button", name="Chat with us")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(chat.get_by_role("textbox", name="Message")).to_be_focused()


async def test_a_site_cannot_become_the_operator_through_a_frame(page, visit, shop):
    await visit(agent_cors_origins=shop)
    chat = await open_widget(page, shop)
    await expect(chat.get_by_text("Chat is unavailable")).to_be_visible()
    await expect(page.frame_locator("[name=own]").locator("#composer")).to_have_count(0)
