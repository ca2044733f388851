from playwright.async_api import expect

from tests.changes.refunds import REFUSAL, add_refunds, amounts, finished, together, update
from tests.fakes.llm import say

from .conftest import ask


async def test_a_card_outlives_the_page_and_shows_each_outcome(page, visit, llm, backend, owner):
    ids, app = add_refunds(backend, owner, 15), await visit()
    status, release = page.locator(".approval footer span"), backend.stall_next(tool="update_refund")
    llm.script(together(update("refund", each, amount=900 if each == ids[-1] else 50) for each in ids), say("Done."))
    await ask(page, "Set them")
    await expect(status).to_contain_text("Decide by")
    await page.reload()
    await page.get_by_role("button", name="Approve all 15").click()
    await page.get_by_role("button", name="New conversation").click()
    release.set()
    await finished(app)
    assert amounts(backend) == [50] * 14 + [15]

    await page.get_by_role("link", name="Set them").click()
    await expect(page.locator(".prose")).to_have_text("Done.")
    await page.reload()
    await expect(page.locator(".answer > .approval + .prose")).to_have_text("Done.")
    await expect(status).to_have_text("Approved. 14 saved, 1 refused.")
    await expect(page.locator(".verdict").last).to_have_text(f"Refused: {REFUSAL}")
    await expect(page.locator(".change").last.locator("td")).to_have_text(["$15.00", "$900.00"])

    await page.get_by_role("link", name="Changes").click()
    await page.get_by_text("Update 15 refund records").click()
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download all as CSV").click()
    assert len((await (await download.value).path()).read_text().splitlines()) == 16
    await page.get_by_role("button", name="Undo").click()
    await page.get_by_role("button", name="Approve all 14").click()
    await expect(page.locator(".prose")).to_have_text("Undone.")
    assert amounts(backend) == list(range(1, 16))
