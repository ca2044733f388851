"""The widget on another site."""

import gzip
from importlib.resources import files

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from tests.fakes.llm import call, say

from .conftest import ask

PUBLIC = {"agent_http_public": True, "agent_public_uses_bearer": True}
LAYOUT = """<!doctype html><meta name="viewport" content="width=device-width">
<body style="display: flex; justify-content: space-between; margin: 0; height: 3000px">
<a href="/" style="width: 300px">One</a><a href="/" id="last" style="width: 300px">Two</a>"""


@pytest.fixture
async def shop(wire):
    """The storefront template, which also tries to frame the operator's page. `/long` is a page to scroll."""
    html = (files("davepi_agent.templates") / "storefront.html").read_text().replace("http://localhost:5070", wire.url)
    extra = f'<style>button, iframe {{ display: none !important }}</style><iframe name="own" src="{wire.url}"></iframe>'

    async def serve(request):
        text = f'{LAYOUT}<script src="{wire.url}/widget.js"></script>' if request.path == "/long" else html + extra
        return web.Response(text=text, content_type="text/html")

    async with RawTestServer(serve) as server:
        yield f"http://localhost:{server.port}"


async def open_widget(page, shop=None):
    await page.bring_to_front()
    if shop:
        await page.goto(shop)
    await page.get_by_role("button", name="Chat with us").click()
    return page.frame_locator("davepi-agent-widget iframe")


async def test_it_works_in_several_tabs_without_third_party_storage(page, visit, shop, llm):
    await visit(**PUBLIC, agent_cors_origins=shop)
    idle = await open_widget(await page.context.new_page(), shop)
    await expect(idle.get_by_role("textbox", name="Message")).to_be_visible()
    chat = await open_widget(page, shop)
    links = "[Mug](/products/mug) [call](tel:+15550100) [site](www.example.com/mug)"
    llm.script(call("render_table", {"rows": [{"name": "Mug"}]}), say(links))
    await ask(chat, "What do you sell?")
    await expect(chat.locator("#announcer")).to_contain_text("Mug call site")
    hrefs = await chat.locator(".prose a").evaluate_all("links => links.map(link => link.href)")
    assert hrefs == [f"{shop}/products/mug", "tel:+15550100", "https://www.example.com/mug"]
    assert "render_table" not in await chat.locator("#thread").inner_html()
    cookies = "() => { document.cookie = 'a=1; SameSite=None; Secure'; return document.cookie }"
    assert await chat.locator("body").evaluate(cookies) == ""
    await ask(chat, "x" * 120_000)
    await expect(chat.get_by_role("alert")).to_contain_text("Your message is too long")
    await chat.get_by_role("textbox", name="Message").fill("")

    # An older page, whether another tab or one that Back has restored, leaves the latest conversation alone.
    await idle.get_by_role("textbox", name="Message").fill("a")
    for tab in (await page.context.new_page(), page):
        chat = await open_widget(tab, shop)
        await expect(chat.locator(".prose")).to_have_text("Mug call site")
        await expect(chat.get_by_role("textbox", name="Message")).to_have_value("")
    await chat.get_by_role("button", name="Close chat").click()
    await expect(page.get_by_role("button", name="Chat with us")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(chat.get_by_role("textbox", name="Message")).to_be_focused()


async def test_it_leaves_the_site_alone_and_recovers_from_an_outage(page, visit, shop, wire):
    await visit(**PUBLIC, agent_cors_origins=shop)
    async with page.expect_response("**/widget.js") as script:
        await page.goto(f"{shop}/long")
    assert len(gzip.compress(await (await script.value).body())) < 3000
    await expect(page.get_by_role("button", name="Chat with us")).to_be_visible()
    assert await page.evaluate("document.body.clientWidth - last.getBoundingClientRect().right") == 0

    await page.set_viewport_size({"width": 390, "height": 844})
    wire.cut(down=True)
    await open_widget(page)
    await expect(page.get_by_text("Chat is unavailable")).to_be_visible()
    await page.keyboard.press("Escape")
    wire.down = False
    chat = await open_widget(page)
    await (box := chat.get_by_role("textbox", name="Message")).focus()
    for _ in range(8):
        await page.keyboard.press("Shift+Tab")
        await expect(chat.locator(":focus")).to_have_count(1)
    devtools = await page.context.new_cdp_session(page)
    swipe = {"x": 195, "y": 650, "yDistance": -400, "speed": 4000, "gestureSourceType": "touch"}
    await devtools.send("Input.synthesizeScrollGesture", swipe)
    assert await page.evaluate("scrollY") == 0
    for height in (390, 190):
        await page.set_viewport_size({"width": 844, "height": height})
        await expect(page.locator("davepi-agent-widget iframe")).to_have_js_property("offsetHeight", height)
        await expect(box).to_be_in_viewport(ratio=1)
        await expect(chat.locator("#sidebar")).to_be_hidden()
        assert (await chat.locator("#scroller").bounding_box())["height"] >= height - 100


async def test_a_site_cannot_become_the_operator_through_a_frame(page, visit, shop):
    await visit(agent_cors_origins=shop)
    chat = await open_widget(page, shop)
    await expect(chat.get_by_text("Chat is unavailable")).to_be_visible()
    await expect(chat.get_by_text("AGENT_")).to_have_count(0)
    await expect(page.frame_locator("[name=own]").locator("#composer")).to_have_count(0)
