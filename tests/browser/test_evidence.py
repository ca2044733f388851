import tomllib

from playwright.async_api import expect

from tests.fakes.llm import call, say

from .conftest import ask

SQL = "SELECT count(*) AS products FROM product WHERE name <> '<img src=x onerror=alert(1)>'"


async def test_sources_marks_thumbs_and_the_operators_page(page, visit, llm):
    await visit()
    llm.script(call("query_results", {"sql": SQL}), say("There are 12 products in **47** shops, as of 10:47."))
    await ask(page, "How many <b>products</b>?")
    await expect(page.get_by_text("A rating shares this question and answer with the operator.")).to_be_attached()
    await page.get_by_role("button", name="Bad answer").click()
    await page.get_by_role("textbox", name="Comment").fill("We have <i>no</i> shops")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Thank you. Your comment")).to_be_visible()

    for reloaded in (False, True):
        if reloaded:
            await page.reload()
        await expect(page.locator(".prose mark")).to_have_text(["47"])
        await expect(page.locator(".unconfirmed")).to_have_text("⚠ Not confirmed by the data: 47")
        await expect(page.get_by_role("button", name="Bad answer")).to_have_attribute("aria-pressed", "true")
        await page.get_by_text("Sources: product (12 rows) · 1 filter · read").click()
        await expect(page.locator(".source pre")).to_have_text(SQL)
        await expect(page.locator(".source td")).to_have_text(["12"])

    conversation = page.url
    await page.get_by_role("link", name="Feedback and usage").click()
    await expect(page.locator(".rated q")).to_have_text("We have <i>no</i> shops")
    await expect(page.locator(".insight .chart svg")).to_be_visible()
    await expect(page.locator("figure", has_text="By person")).to_contain_text("http:local")
    await page.locator(".rated > summary").click()
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download eval case").click()
    case = (await (await download.value).path()).read_text()
    assert tomllib.loads(case) == {"case": [{"question": "How many <b>products</b>?"}]} and "# sql = " in case
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download CSV").click()
    assert ",http:local,http,1," in (await (await download.value).path()).read_text()

    await page.goto(conversation)
    await expect(page.get_by_role("button", name="Bad answer")).to_have_attribute("aria-pressed", "true")
    await page.get_by_role("button", name="Bad answer").click()
    await expect(page.get_by_text("Your rating is removed.")).to_be_visible()
    await page.get_by_role("link", name="Feedback and usage").click()
    await expect(page.get_by_text("Nothing yet.")).to_be_visible()
