"""An untidy CSV goes from the web chat into a real dAvePi, on one approval."""

from playwright.async_api import expect

from tests.browser.conftest import ask, page  # noqa: F401
from tests.fakes.llm import call, say

LEADS = (
    "Leads from the fair;;;\r\n;;;\r\nFirma;PLZ;Umsatz;Termin\r\n"
    "Bäckerei Süß;01067;1.234,50;31.03.2026\r\n;;;\r\n ACME ;10115;980,00;03.04.2026\r\n"
    '"Müller; Söhne";04109;1.200;01.12.2026\r\nSumme;;3.414,50;\r\n'
).encode("cp1252")
SQL = """SELECT "Firma" || ' ' || "PLZ" AS title, "Umsatz" AS amount, "Termin" AS "expectedCloseAt" FROM f1
WHERE lower("Firma") NOT IN (SELECT lower(title) FROM deal)"""


async def test_leads_are_imported_skipping_those_we_have(page, make_app, llm, real_url, register):  # noqa: F811
    tenant = await register()
    [account] = await tenant.create("account", {"accountName": "Fair"})
    await tenant.create("deal", {"title": "Acme", "amount": 1, "parentAccountId": account["_id"]})
    app = await make_app("http", davepi_url=real_url, davepi_bearer=tenant.key)
    await page.goto(app.channels["http"].url)
    await page.locator("input[type=file]").set_input_files(
        {"name": "leads.csv", "mimeType": "text/csv", "buffer": LEADS}
    )
    sql = SQL.replace(" FROM f1", f""", '{account["_id"]}' AS "parentAccountId" FROM f1""")
    llm.script(call("change_records", {"resource": "deal", "action": "create", "sql": sql}), say("Imported."))
    await ask(page, "Import these leads, skipping those we have")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("article", name="Assistant")).to_contain_text("Imported.")
    saved = [(row["title"], row["amount"], row["expectedCloseAt"]) for row in (await tenant.rows("deal"))[1:]]
    assert sorted(saved) == [
        ("Bäckerei Süß 01067", 1234.5, "2026-03-31T00:00:00.000Z"),
        ("Müller; Söhne 04109", 1200, "2026-12-01T00:00:00.000Z"),
    ]
