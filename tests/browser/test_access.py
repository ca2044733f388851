from playwright.async_api import expect

from davepi_agent.core.storage.personal_tokens import PersonalTokens

from .conftest import ask


async def sign_in(page, email, password):
    await page.get_by_label("Email").fill(email)
    await page.get_by_label("Password").fill(password)
    await page.keyboard.press("Enter")


async def test_a_token_or_a_link_names_the_person_who_sees_and_removes_their_notes(page, visit, wire, backend, owner):
    backend.insert(owner, "customerProfile", {"endUserKey": "http:ann", "notes": "Is vegan."})
    app = await visit(agent_http_token="pässwörd-123", agent_key="help")
    await page.get_by_label("Access token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That token was not accepted.")).to_be_visible()
    await page.get_by_label("Access token").fill("pässwörd-123")
    await page.keyboard.press("Enter")
    await ask(page, "hi")
    await expect(page.locator(".prose")).to_have_text("ok")

    other = await page.context.new_page()
    await other.goto(f"{wire.url}/#token={await PersonalTokens(app.store).add('Ann')}")
    for tab in (other, page):
        await expect(tab.locator(".account")).to_contain_text("Ann")
        await expect(tab.locator("#conversations a, .question")).to_have_count(0)
    assert "token" not in other.url
    await page.get_by_role("link", name="Memory").click()
    await page.get_by_role("button", name="Remove Is vegan.").click()
    await expect(page.get_by_text("Nothing is remembered")).to_be_visible()
    await page.get_by_role("button", name="Sign out").click()
    for tab in (other, page):
        await expect(tab.get_by_label("Access token")).to_be_visible()


async def test_signing_out_is_immediate_and_leaves_nothing_for_the_next_person(page, visit, wire, backend, llm):
    backend.add_user("bo@example.com", "bo-password")
    await visit(agent_auth_mode="per-user", agent_link_base_url=wire.url, agent_cookie_secure=False, agent_key="help")
    await page.get_by_role("button", name="Sign in").click()
    await sign_in(page, "owner@example.com", "wrong")
    await expect(page.get_by_role("alert")).to_contain_text("not right")
    await sign_in(page, "owner@example.com", "owner-password")
    await ask(page, "hi")
    await expect(page.locator(".prose")).to_have_text("ok")
    await expect(page.locator(".account")).to_contain_text("owner@example.com")
    other, deaf = [await page.context.new_page() for _ in range(2)]
    # A tab that the browser has frozen hears nothing from the others.
    await deaf.add_init_script("BroadcastChannel.prototype.addEventListener = () => {}")
    for tab in (other, deaf):
        await tab.goto(page.url)
        await expect(tab.locator(".prose")).to_have_text("ok")
        await tab.get_by_role("textbox", name="Message").fill("A private draft")

    backend_answers = backend.stall_next(path="/mcp")
    await page.get_by_role("button", name="Sign out").click()
    for tab in (page, other):
        await expect(tab.get_by_role("button", name="Sign in")).to_be_visible()
        await expect(tab.locator(".prose")).to_have_count(0)
    backend_answers.set()
    await other.get_by_role("button", name="Sign in").click()
    await sign_in(other, "bo@example.com", "bo-password")
    await expect(other.locator(".account")).to_contain_text("bo@example.com")
    await deaf.get_by_role("textbox", name="Message").press("Enter")
    await expect(deaf.locator(".account")).to_contain_text("bo@example.com")
    for tab in (other, deaf):
        await expect(tab.locator(".question")).to_have_count(0)
        assert "private" not in await tab.evaluate("JSON.stringify([sessionStorage, localStorage, message.value])")
    assert len(llm.requests) == 1
