"""What it costs to join a workbook of 50,000 rows to a resource, from the upload to the end of the answer.

    DAVEPI_REAL_URL=http://localhost:5050 DAVEPI_REAL_KEY=dpk_... python -m bench.files

The key's tenant needs some products. Each run has a fresh daemon, and its figures are checked against REST.
"""

import asyncio
import io
import json
import os
import random
import statistics
import time
from datetime import date, timedelta

import aiohttp
import openpyxl

from bench.daemon import SERVE, cpu_seconds, running
from tests.fakes.llm import FakeLLM, call, say

ROWS, RUNS, PORT = 50_000, 5, 5138
SQL = 'SELECT count(*) AS n, sum("Qty") AS qty FROM f1 ANTI JOIN product ON product.sku = f1."SKU"'


async def stocked(url, key):
    skus, page = [], 1
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {key}"}, raise_for_status=True) as rest:
        while page:
            async with rest.get("/api/v1/product", params={"__page": page, "__sort": "_id:asc"}) as response:
                body = await response.json()
            skus += [row["sku"] for row in body["results"]]
            page = body.get("nextPage")
    return skus


def stock_list(skus):
    """The workbook, and what the query must find."""
    chance, book, missing = random.Random(1), openpyxl.Workbook(write_only=True), []
    sheet = book.create_sheet("Stock")
    for row in (["Stock list"], [], ["SKU", "Name", "Supplier", "Postcode", "Qty", "Price", "Delivered", "Note"]):
        sheet.append(row)
    for number in range(ROWS):
        sku, quantity = skus[number] if number < len(skus) else f"NEW-{number}", chance.randrange(2000)
        missing += [quantity] * (number >= len(skus))
        names = [sku, f"Product {chance.random():.6f}", f"Supplier {number % 200}", f"{chance.randrange(10**5):05}"]
        day = date(2025, 1, 1) + timedelta(chance.randrange(700))
        sheet.append([*names, quantity, chance.randrange(10**6) / 100, day, chance.choice([None, "late"])])
    book.save(saved := io.BytesIO())
    return saved.getvalue(), [len(missing), sum(missing)]


async def post(http, path, **body):
    async with http.post(path, **body) as response:
        return await response.json()


async def once(llm, settings, book, expected):
    async with (
        running(SERVE, settings) as daemon,
        aiohttp.ClientSession(f"http://127.0.0.1:{PORT}", raise_for_status=True) as http,
    ):
        async with asyncio.timeout(60):
            while True:
                try:
                    await post(http, "/chat", json={"message": "Hello", "stream": False})
                    break
                except aiohttp.ClientConnectionError:
                    await asyncio.sleep(0.1)
        llm.script(call("query_results", {"sql": SQL}), say("There."))
        (form := aiohttp.FormData()).add_field("file", io.BytesIO(book), filename="stock.xlsx")
        began, cpu = time.monotonic(), cpu_seconds(daemon)
        files = [(await post(http, "/files", data=form))["fileId"]]
        question = {"message": "Which do we not stock?", "files": files, "conversationId": "c", "stream": False}
        await post(http, "/chat", json=question)
        figures = time.monotonic() - began, cpu_seconds(daemon) - cpu, llm.requests[-1].size / 1000
    [result] = llm.requests[-1].tool_results
    assert all(str(figure) in result for figure in expected), json.dumps([result, expected])
    return figures


async def main():
    url, key = os.environ["DAVEPI_REAL_URL"], os.environ["DAVEPI_REAL_KEY"]
    book, expected = stock_list(skus := await stocked(url, key))
    await (llm := FakeLLM()).start()
    settings = llm.settings("anthropic") | {"davepi_url": url, "davepi_bearer": key, "agent_http_port": PORT}
    runs = [await once(llm, settings | {"log_level": "warning"}, book, expected) for _ in range(RUNS)]
    await llm.stop()
    seconds, cpu, size = map(statistics.median, zip(*runs, strict=True))
    print(f"{ROWS:,} rows ({len(book) / 1e6:.1f} MB) joined to {len(skus):,} products, median of {RUNS} runs:")
    print(f"{seconds:.1f} s, {cpu:.1f} s of CPU, largest prompt {size:.1f} KB, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    asyncio.run(main())
