import asyncio
from dataclasses import replace

from playwright.async_api import expect

from tests.fakes.llm import call, fail, hold, say, stall

from .conftest import ask

HOSTILE = '<img src="https://x.example/a" onerror="window.hacked=1"><script>window.hacked=1</script>'


async def test_ask_table_chart_approve_reload_resume(page, visit, llm, backend):
    await visit()
    llm.script(
        call("list_deal"),
        call("render_table", {"source": "r1", "columns": ["title", "amount"], "title": "Deals"}),
        call("render_chart", {"source": "r1", "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum"}),
        say("Here are **all** deals."),
    )
    await ask(page, "Show the deals")
    await expect(page.locator(".prose strong")).to_have_text("all")
    await expect(page.locator(".chart .mark-rect path")).to_have_count(6)
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download CSV").click()
    _, *lines = (await (await download.value).path()).read_text().splitlines()
    for _ in range(2):
        await page.get_by_role("button", name="Amount").click()
    largest = max(float(line.split(",")[1]) for line in lines)
    await expect(page.locator("td.money").first).to_have_text(f"${largest:,.2f}")
    assert len(lines) == 300

    release = asyncio.Event()
    llm.script(call("create_account", {"record": {"accountName": "Acme"}}), say("Added") + hold(release) + say(" it."))
    await ask(page, "Add Acme")
    await expect(page.locator(".approval ins")).to_have_text("Acme")
    assert "create_account" not in dict(backend.calls)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".prose").last).to_have_text("Added")

    await page.reload()
    await expect(page.locator(".approval footer span")).to_have_text("Approved. Saved.")
    release.set()
    await expect(page.locator(".prose")).to_have_text(["Here are all deals.", "Added it."])
    await expect(page.locator(".question")).to_have_text(["Show the deals", "Add Acme"])
    await expect(page.locator(".chart .mark-rect path")).to_have_count(6)
    assert [name for name, _ in backend.calls].count("create_account") == 1

    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await page.get_by_role("button", name="New conversation").click()
    await expect(page.locator(".question")).to_have_count(0)
    await page.get_by_role("link", name="Show the deals").click()
    await expect(page.locator(".question")).to_have_count(2)


async def test_a_dropped_stream_recovers_and_a_turn_can_be_stopped(page, visit, wire, llm):
    app = await visit()
    app.branding = replace(app.branding, suggestions=("Count", "Sing"), notice="No model is running.")
    await page.reload()
    await expect(page.get_by_text("No model is running.")).to_be_visible()
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    llm.script(say("One") + hold(release := asyncio.Event()) + say(" two") + stall())
    await page.get_by_role("button", name="Count").click()
    await expect(page.locator(".prose")).to_have_text("One")
    wire.cut()
    release.set()
    await expect(page.locator(".prose")).to_have_text("One two")
    await page.get_by_role("button", name="Stop").click()
    await expect(page.locator(".stopped")).to_have_text("Stopped.")
    await expect(page.locator("#next").get_by_role("button")).to_have_text(["Sing"])
    await app.agent.drain(0)
    await ask(page, "A question that is refused")
    await expect(page.get_by_role("alert")).to_contain_text("restarting")
    await expect(page.get_by_role("textbox", name="Message")).to_have_value("A question that is refused")


async def test_a_conversation_that_is_left_stays_listed_and_is_picked_up_again(page, visit, llm):
    await visit()
    llm.script(say("One") + hold(release := asyncio.Event()) + say(" two"))
    await ask(page, "Count")
    await expect(page.locator(".prose")).to_have_text("One")
    await page.get_by_role("button", name="New conversation").click()
    await expect(page.locator(".prose")).to_have_count(0)
    await page.get_by_role("link", name="Count").click()
    await expect(page.locator(".prose")).to_have_text("One")
    release.set()
    await expect(page.locator(".prose")).to_have_text("One two")


async def test_a_failure_can_be_asked_again_unless_it_wrote(page, visit, llm):
    await visit(agent_writes="allow")
    llm.script(fail(400), call("create_account", {"record": {"accountName": "Acme"}}), fail(401))
    await page.get_by_role("button", name="What data can you see?").click()
    await page.get_by_role("button", name="Ask again").click()
    await expect(page.locator(".answer").last).to_contain_text("Already done")
    await expect(page.locator(".question")).to_have_text(["What data can you see?"] * 2)
    await expect(page.get_by_role("button", name="Ask again")).to_have_count(0)


async def test_an_answer_that_was_saved_halfway_says_so(page, visit, llm, wire):
    app = await visit()
    llm.script(say("I will add it.") + call("create_account", {"record": {"accountName": "Acme"}}))
    await ask(page, "Add Acme")
    await expect(page.locator(".approval")).to_be_visible()
    # A tab that has no turn to follow finds what a crash would have left.
    await app.store.delete(f"running:conversation:service/http%3Alocal:{page.url.rpartition('/')[2]}")
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.get_by_role("alert")).to_contain_text("check whether it was made")
    await page.get_by_role("button", name="Reject").click()
    await expect(page.get_by_role("button", name="Send")).to_be_visible()
    await other.reload()
    await expect(other.locator(".prose p")).to_have_text(["I will add it.", "ok"])
    await expect(other.get_by_role("alert")).to_have_count(0)


async def test_signs_between_figures_are_not_markup(page, visit, llm):
    await visit()
    llm.script(say("2*3*4 is 24, in 5~10 or 20~30 days. *Soon*, **5**, not ~~never~~."))
    await ask(page, "When?")
    await expect(page.locator(".prose")).to_have_text("2*3*4 is 24, in 5~10 or 20~30 days. Soon, 5, not never.")


async def test_markdown_is_the_same_wherever_the_stream_is_cut(page, visit):
    await visit()
    text = (
        "Title\n===\n\n3. one\n4. **two**\n   - in\n   - side\n5. three\n\n6. loose\n\n- a\n- b\n- [x] c\n- - -\n"
        "| A | B |\n|---|--:|\n| 1 | 2 |\n| 3 | `4` |\n| 5 | 6 |\n> [late][x]\n\n```\ncode\n\n```\n[x]: https://a.example\n"
    )
    drawings = await page.evaluate(
        """async (text) => {
            const { Markdown } = await import("./static/markdown.js");
            return [text.length, 1, 2, 3, 5, 8, 13, 21].map((size) => {
                const prose = new Markdown();
                for (let at = 0; at < text.length; at += size) prose.add(text.slice(at, at + size)).flush();
                return prose.element.innerHTML.replaceAll("\\n", "");
            });
        }""",
        text,
    )
    assert drawings[0].count("</li>") == 9 and '<ol start="3"' in drawings[0] and ">late</a>" in drawings[0]
    assert set(drawings) == {drawings[0]}


async def test_hostile_text_stays_text(page, visit, llm):
    await visit()
    rows = [{"name": HOSTILE, "size": 1}]
    llm.script(
        call("render_table", {"rows": rows, "title": HOSTILE}),
        call("render_chart", {"rows": rows, "kind": "pie", "x": "name", "y": "size", "title": HOSTILE}),
        call("create_account", {"record": {"accountName": HOSTILE}}),
        say(f"{HOSTILE}\n\n<code>{HOSTILE}\n\n![leak](https://x.example/b) [run](javascript:alert(1)) [out](logout)"),
    )
    await ask(page, HOSTILE)
    await page.get_by_role("button", name="Reject").click()
    for place in (".question", ".table td", ".chart figcaption", ".approval ins", ".prose p"):
        await expect(page.locator(place).first).to_have_text(HOSTILE)
    await expect(page.locator(".chart .mark-arc path")).to_have_count(1)
    await expect(page.locator(".prose a[href]")).to_have_text(["https://x.example/a"] * 2 + ["leak"])
    await expect(page.locator("#thread img, #thread script")).to_have_count(0)
    assert await page.evaluate("() => window.hacked") is None


async def test_large_answers_arrive_whole_and_fit_a_phone(page, visit, llm):
    await page.set_viewport_size({"width": 360, "height": 700})
    await visit()
    paragraphs = [f"Paragraph {n} " + "x" * 90 for n in range(200)]
    text = "\n\n".join(paragraphs)
    rows = [{"n": n, "text": "wide " * 30} for n in range(500)]
    llm.script(call("render_table", {"rows": rows}), say(text[at : at + 37] for at in range(0, len(text), 37)))
    await ask(page, "Everything")
    await expect(page.locator(".prose p")).to_have_text(paragraphs)
    await expect(page.locator(".prose p").last).to_be_in_viewport()
    assert await page.locator("#scroller").evaluate("box => box.scrollWidth <= box.clientWidth")
    while await page.locator(".rows > button").is_visible():
        await page.locator(".rows > button").dispatch_event("click")
    await expect(page.locator("td.number")).to_have_text([str(n) for n in range(500)])
    await page.get_by_role("button", name="Past conversations").click()
    await expect(page.get_by_role("link", name="Everything")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("button", name="Past conversations")).to_be_focused()
