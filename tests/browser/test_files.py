from playwright.async_api import expect

from tests.fakes.llm import say

from .conftest import ask

SEND = """([kind, name, size]) => {
  const data = new DataTransfer();
  data.items.add(new File([size ? new Uint8Array(size) : "Call Ann"], name));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  const event = kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options);
  document.getElementById("message").dispatchEvent(event);
}"""


async def test_files_are_picked_dropped_and_pasted(page, visit, llm):
    await visit()
    async with page.expect_file_chooser() as chooser:
        await page.get_by_role("button", name="Attach files").click()
    await (await chooser.value).set_files({"name": "<b>a.csv", "mimeType": "text/csv", "buffer": b"SKU,Qty\nA-1,5\n"})
    for each in (["drop", "dropped.txt"], ["paste", "pasted.txt"], ["drop", "no.txt"], ["drop", "big", 26 * 2**20]):
        await page.evaluate(SEND, each)
    await expect(page.get_by_role("alert")).to_contain_text("big: It is larger than 25 MB")
    await page.get_by_role("button", name="Remove no.txt").click()
    llm.script(say("Three files."))
    await ask(page, "")
    await expect(page.get_by_role("article", name="Assistant")).to_contain_text("Three files.")
    assert [text in llm.requests[0].user_text for text in ("Table f1", "> Call Ann", "no.txt")] == [True, True, False]
    await expect(page.locator("#composer .file")).to_have_count(0)
    await page.reload()
    await expect(page.locator(".question .file bdi")).to_have_text(["<b>a.csv", "dropped.txt", "pasted.txt"])
