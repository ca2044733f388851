"""A definition, its sources and the figure check, on a real dAvePi."""

from tests.fakes.llm import call, say
from tests.turns import ask

TERMS = """
[calendar]
fiscal_year_start = 4

[[definition]]
name = "booked"
description = "Deals that closed in fiscal 2026."
sql = "SELECT * FROM deal WHERE fiscal_year(closedAt) = 2026"
"""


async def test_an_answer_from_a_definition(real_url, register, make_app, llm, tmp_path):
    tenant = await register()
    [account] = await tenant.create("account", {"accountName": "Müller"})
    # The second closed on the evening of March 31 in New York.
    closed = {"2025-04-01": 1200.5, "2026-04-01T02:00:00Z": 350, "2026-04-01": 9000, None: 70}
    deals = (
        {"title": "T", "parentAccountId": account["_id"], "amount": amount} | ({"closedAt": at} if at else {})
        for at, amount in closed.items()
    )
    await tenant.create("deal", *deals)
    (tmp_path / "agent.toml").write_text(TERMS)
    app = await make_app(davepi_url=real_url, davepi_bearer=tenant.key, agent_timezone="America/New_York")
    sql = "SELECT count(*) AS deals, sum(amount) AS total FROM booked WHERE amount > 0"
    llm.script(call("query_results", {"sql": sql}), say("2 Deals mit 1.550,50 $, nicht 1.505,50 $."))
    evidence = (await ask(app, "Was ist gebucht?"))[-1].evidence
    [source] = evidence.sources
    assert evidence.unconfirmed == ("1.505,50",)
    assert (source.views, source.filters, source.reads[0].table) == (("booked",), ("amount > 0",), "deal")
    assert source.reads[0].at.endswith(("-05:00", "-04:00"))
