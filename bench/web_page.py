"""How heavy the widget is, and how long the web chat's main thread is held while large answers stream in.

    python -m bench.web_page [--runs 5]

Needs `chromium` on PATH. The model is the tests' scripted one. Task times come from Chromium's own trace: "wall" is
what a person waits, and "CPU" leaves out the time that the machine gave to other processes.
"""

import argparse
import asyncio
import json
import shutil
import statistics

import aiohttp
from playwright.async_api import Browser, async_playwright

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from tests.fakes.llm import FakeLLM, Step, call, say

END = "That is all."
ROWS = [
    {
        "title": f"Espresso machine for customer {n}",
        "stage": ("lead", "won", "lost")[n % 3],
        "amount": n * 137.25,
        "units": n % 17,
        "owner": f"person{n % 9}@example.com",
        "closedAt": f"2026-{n % 12 + 1:02}-14T09:30:00Z",
    }
    for n in range(500)
]
SECTION = (
    "## Part {0}\n\nSales **rose** by `{0}%` in the north, and the team expects more.\n\n- One point\n- Another\n\n"
)


def streamed(text: str) -> Step:
    text = f"{text[:20_000]}\n\n{END}"
    return say((text[at : at + 20] for at in range(0, len(text), 20)), gap=0.002)


SCENARIOS = {
    "500-row table": [call("render_table", {"rows": ROWS}), say(END)],
    "20,000 characters of prose": [streamed("".join(map(SECTION.format, range(300))))],
    "20,000 characters in one list": [streamed("".join(f"- Deal **{n}** closes next week\n" for n in range(900)))],
}


async def longest_task(browser: Browser, url: str) -> tuple[float, float]:
    """Ask once. Returns the longest task on the page's main thread, as wall and CPU milliseconds."""
    page = await browser.new_page()
    await page.goto(url)
    await page.locator("#message").fill("Go")
    await browser.start_tracing(page=page, categories=["toplevel"])
    await page.keyboard.press("Enter")
    await page.wait_for_function(
        "end => document.getElementById('announcer').textContent.includes(end)", arg=END, polling=250
    )
    await asyncio.sleep(0.3)
    events = json.loads(await browser.stop_tracing())["traceEvents"]
    await page.close()
    main = {(event["pid"], event["tid"]) for event in events if event.get("args", {}).get("name") == "CrRendererMain"}
    tasks = [event for event in events if (event["pid"], event["tid"]) in main and "tdur" in event]
    return max(task["dur"] for task in tasks) / 1000, max(task["tdur"] for task in tasks) / 1000


async def main(runs: int) -> None:
    llm = await FakeLLM().start()
    settings = llm.settings() | {"store_url": "memory:", "agent_http_port": 0}
    app = await App.create(Environment(settings, env_file=None))
    channel = app.load_channel("http")
    await app.start()
    async with aiohttp.ClientSession() as http, http.get(f"{channel.url}/widget.js") as widget:
        print(f"Widget before it opens: {widget.content_length:,} bytes gzipped")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, steps in SCENARIOS.items():
            times = []
            for _ in range(runs):
                llm.script(*steps)
                times.append(await longest_task(browser, channel.url))
            wall, cpu = (f"{statistics.median(each):.0f} (worst {max(each):.0f})" for each in zip(*times, strict=True))
            print(f"{name}: longest task in ms, median of {runs}: wall {wall}, CPU {cpu}")
        await browser.close()
    await app.close()
    await llm.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    asyncio.run(main(parser.parse_args().runs))
