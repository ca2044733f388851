from playwright.async_api import expect

from tests.fakes.llm import call, say
from tests.schedules.personal import Hand, find

from .conftest import ask

NAME = "<b>Digest</b>"


async def test_a_post_shows_as_unread_and_its_task_is_managed_on_a_page(page, visit, llm, monkeypatch):
    hand = Hand(monkeypatch)
    await page.clock.install()
    app = await visit()
    llm.script(call("schedule_task", {"name": NAME, "cron": "0 9 * * 1", "prompt": "Sum up."}), say("Set."))
    await ask(page, "Every Monday")
    await expect(page.locator(".approval")).to_contain_text("Next: Monday")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".prose")).to_have_text("Set.")

    async def post(text):
        llm.script(say(text))
        await hand.tick(app, NAME)
        await page.clock.fast_forward(5000)

    await post("First.")
    await expect(page.locator(".prose")).to_have_text(["Set.", "First."])
    await page.locator(".scheduled").get_by_role("link", name=NAME).click()
    await post("Second.")
    await expect(page.get_by_role("img", name="Unread")).to_be_visible()

    await page.get_by_role("button", name=f"Change {NAME}").click()
    await page.get_by_label("Cron").fill("* * * * *")
    await page.get_by_role("button", name="Save").click()
    await expect(page.locator(".schedule .problem")).to_contain_text("15 minutes apart")
    await page.get_by_label("Cron").fill("0 8 * * 5")
    await page.get_by_role("button", name="Save").click()
    await page.get_by_role("button", name=f"Pause {NAME}").click()
    await expect(page.locator(".schedule")).to_contain_text("Paused")
    await expect(page.locator(".schedule")).to_contain_text("Friday")

    await page.get_by_role("button", name=f"Delete {NAME}").click()
    await page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    await expect(page.get_by_text("You have no tasks or watches")).to_be_visible()
    assert await find(app, NAME) is None
    await page.get_by_role("link", name="Every Monday").click()
    await expect(page.locator(".prose")).to_have_text(["Set.", "First.", "Second."])
    await expect(page.get_by_role("img", name="Unread")).to_have_count(0)
