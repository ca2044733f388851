"""The everyday jobs around an answer: tabs, bad networks, and finding a conversation again."""

import asyncio

from playwright.async_api import expect

from tests.fakes.llm import call, hold, say

from .conftest import ask


async def test_a_conversation_has_an_address_and_can_be_found_renamed_and_deleted(page, visit, llm, wire):
    await visit()
    table = call("render_table", {"rows": [{"n": 1}]})
    llm.script(say("First") + table, say("Second") + table, say("Third, in Zürich"))
    await ask(page, "Cities")
    order = page.locator(".answer > :is(.prose, .table)")
    expected = ["First", "Table", "Second", "Table", "Third"]
    await expect(order).to_contain_text(expected)
    await page.reload()
    await expect(order).to_contain_text(expected)
    address = page.url
    await page.get_by_role("button", name="New conversation").click()
    await ask(page, "Other")
    await expect(page.locator("#conversations a")).to_have_text(["Other", "Cities"])

    wire.cut(down=True)
    await page.get_by_role("link", name="Cities").click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await expect(page.locator("#welcome:visible, #composer:visible")).to_have_count(0)
    wire.down = False
    await page.get_by_role("button", name="Try again").click()
    await expect(order).to_contain_text(expected)
    assert page.url == address

    await page.get_by_role("searchbox").fill("zurich")
    await expect(page.locator("#conversations a")).to_contain_text(["Zürich"])
    await expect(page.locator("#conversations a")).to_have_count(1)
    await page.keyboard.press("Tab")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await page.keyboard.insert_text("ערים")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("link", name="ערים")).to_be_focused()
    await page.get_by_role("button", name="Delete ערים").click()
    await page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    await expect(page.get_by_text("No conversation matches.")).to_be_visible()
    await page.goto(address)
    await expect(page.get_by_role("alert")).to_contain_text("was deleted")


async def test_no_tap_retry_or_tab_doubles_or_stops_an_answer(page, visit, llm, wire):
    await visit()
    box = page.get_by_role("textbox", name="Message")
    llm.script(say("One") + hold(release := asyncio.Event()) + say(" two"))
    await box.fill("Count")
    place = await page.get_by_role("button", name="Send").bounding_box()
    await page.mouse.click(place["x"] + 9, place["y"] + 19, click_count=2, delay=80)
    await expect(page.locator(".prose")).to_have_text("One")
    first, page = page, await page.context.new_page()
    await first.close()
    questions, box = page.locator(".question"), page.get_by_role("textbox", name="Message")
    await page.goto(wire.url)
    await page.get_by_role("link", name="Count").click()
    await expect(page.locator(".prose")).to_have_text("One")
    await expect(page.get_by_role("button", name="Stop")).to_be_visible()
    await box.fill("hello?")
    await box.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("still being answered")
    release.set()
    await expect(page.locator(".prose")).to_have_text("One two")

    # Chromium itself sends a request again when a connection that it has used before is reset.
    wire.losing_replies = "once"
    await ask(page, "Reset")
    await expect(page.locator(".prose")).to_have_count(2)
    wire.losing_replies = "always"
    await ask(page, "Cut")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await expect(box).to_have_value("Cut")
    wire.losing_replies = False
    await box.press("Enter")
    await expect(page.locator(".prose")).to_have_text(["One two", "ok", "ok"])
    await page.reload()
    await expect(questions).to_have_text(["Count", "Reset", "Cut"])
    assert len(llm.requests) == 3


async def test_a_table_sorts_all_its_rows_and_says_when_they_are_gone(page, visit, llm):
    app = await visit(agent_timezone="Australia/Sydney")
    long = call("render_table", {"rows": [{"n": n} for n in range(1, 601)]})
    llm.script(long + call("render_table", {"rows": [{"closedAt": "2026-03-31T22:30:00.000Z"}]}))
    await ask(page, "Deals")
    long, short = page.locator(".table").first, page.locator(".table").nth(1)
    for _ in range(2):
        await long.get_by_role("button", name="N", exact=True).click()
    await expect(long.locator("td").first).to_have_text("600")
    await expect(page.locator(".prose")).to_have_text("ok")

    await app.store.delete(*await app.store.scan("export:"))
    await page.reload()
    await expect(short.locator("td")).to_have_text("Apr 1, 2026, 9:30 AM")
    async with page.expect_download() as download:
        await short.get_by_role("button", name="Download CSV").click()
    assert (await (await download.value).path()).read_text().splitlines()[1] == "2026-04-01 09:30:00"
    await long.get_by_role("button", name="Download CSV").click()
    await expect(long.get_by_role("button", name="CSV expired")).to_be_disabled()
    await expect(long).to_contain_text("First 500 of 600 rows")
