"""One rule for each type, wherever a value is used."""

import pytest

from davepi_agent.davepi.records import scans, tables
from tests.data.oracle import ZONES, Oracle
from tests.tools.asking import add_sales, answers, cells, listing, table, value_of


@pytest.mark.parametrize("zone", ZONES)
async def test_filters_sql_and_charts_agree_with_plain_python(make_app, llm, backend, monkeypatch, zone):
    monkeypatch.setattr(scans, "FIRST_ROWS", 30)
    monkeypatch.setattr(tables, "FILTER_COST", 0)
    oracle, user = Oracle(zone), backend.add_user("untidy@example.com", "a-long-password")
    for deal in oracle.deals:
        backend.insert(user, "deal", deal | {"parentAccountId": "a"})
    backend.insert(user, "deal", oracle.deals[0] | {"deletedAt": "2026-01-01"})
    await oracle.check(await make_app(davepi_bearer=backend.api_key(user), agent_timezone=zone), llm)


VALUES = {
    "count(*) FILTER (at = '2026-03-10T10:00:00-05:00')": 1,
    "count(*) FILTER (at > '2026-03-10T16:00:00+02:00')": 2,
    "count(*) FILTER (at = TIMESTAMP '2026-03-10T10:00:00-05:00')": 1,
    "count(*) FILTER (at BETWEEN '2026-02-01' AND '2026-03-10')": 3,
    "count(*) FILTER (at IN ('2026-03-10', '2026-01-01'))": 2,
    "count(*) FILTER (at NOT IN (SELECT DATE '2026-03-10'))": 1,
    "count(*) FILTER (at IS DISTINCT FROM '2026-03-10')": 2,
    "count(*) FILTER (at >= CAST('2026-06-01' AS DATE))": 0,
    "count(*) FILTER (at >= DATE '2026-03-12' - INTERVAL 1 WEEK)": 2,
    "count(*) FILTER (at < date_trunc('month', DATE '2026-03-12'))": 1,
    "count(*) FILTER (strftime(at, '%m') = 3)": 2,
    "strftime('%Y-%m', min(at))": "2026-02",
    "count(*) FILTER (at = ANY (SELECT DATE '2026-03-10'))": 2,
    "sum(CASE at WHEN '2026-03-10' THEN 1 END)": 2,
    "'2026-03-11T02:00:00Z'::DATE": "2026-03-10",
    "min(at)": "2026-02-01",
    "max(at)": "2026-03-10T22:00:00-04:00",
    "CAST(max(at) AS DATE)": "2026-03-10",
    "date_diff('day', min(at), max(at))": 37,
    "DATE '2026-01-31' + INTERVAL 1 MONTH": "2026-02-28",
    "count(*) FILTER (name = 'müller')": 2,
    "count(*) FILTER (name LIKE 'mül%' AND ends_with(name, 'LER'))": 2,
    "count(DISTINCT name)": 2,
    "max(lower(name))": "müller",
    "sum(amount)": 1000000.37,
    "sum(amount * 3)": 3000001.11,
    "max(amount) - 1000000": 0.07,
    "median(amount)": 0.15,
    "percentile_cont(0.5) WITHIN GROUP (ORDER BY amount)": 0.15,
    "count(*) FILTER (amount / 0.1 = 2)": 1,
    "10.5 % 1": 0.5,
    "round(12345, -3)": 12000,
    "round(1.005 * 3 / 3, 2)": 1.01,
    "floor(3.3 / 1.1)": 3,
    "7 / 2": 3.5,
    "CAST('0.12345' AS NUMERIC)": 0.12345,
    "16777217::FLOAT": 16777217,
    "max(json_array_length(details -> 'tags'))": 2,
    "max(details.City)": "Oslo",
    "list(at ORDER BY at) FILTER (amount > 1)": ["2026-02-01"],
    "(SELECT count(*) FROM sale a JOIN sale b ON date(a.at) = b.at)": 5,
    "(SELECT count(*) FROM sale a JOIN sale b USING (name))": 5,
    "(SELECT string_agg(t.value ->> '$', '' ORDER BY t.key) FROM sale, json_each(details, '$.tags') t)": "xy",
    "(SELECT max(n) FROM (SELECT a.name, count(*) n FROM sale a, sale b GROUP BY a._id))": 4,
}
ERRORS = {
    "date('2026-03-12', '-1 week')": "not SQLite",
    "date('now')": "not SQLite",
    "at > ALL (SELECT DATE '2026-03-10')": "min or max",
    "unnest(details -> 'tags')": "::VARCHAR[]",
    "local(at)": "not SQLite",
    "strftime('%q', at)": "format specifier",
    "CAST(amount / 100 AS INT)": "floor(a / b)",
    "amount / 100 * 100": "floor(a / b)",
    "CAST('1,200' AS NUMERIC)": "Could not convert",
    "TRY_CAST(name AS INT)": "TRY would",
    "name > 1000": "Cannot compare",
    "amount / 0": "nullif",
    "1e308 * 10": "too large",
    "at = '2026-03'": "2026-03",
    '"prize"': "No column prize. Valid: sale(name, amount",
    f"{'(' * 2000}1{')' * 2000}": "recursion depth",
    "(": "Expecting )",
}


async def test_each_value_is_right_or_an_error(make_app, llm, backend, owner):
    add_sales(
        backend,
        owner,
        {"name": "MÜLLER", "amount": 1_000_000.07, "at": "2026-02-01", "details": {"City": "Oslo", "tags": ["x", "y"]}},
        {"name": "Müller", "amount": 0.1, "at": "2026-03-10T15:00:00Z"},
        {"name": "Acme", "amount": 0.2, "at": "2026-03-11T02:00:00Z"},
        {"amount": 0},
    )
    app = await make_app(agent_timezone="America/New_York")
    queries = [f"SELECT {', '.join(f'{each} AS c{n}' for n, each in enumerate(VALUES))} FROM sale"]
    right, *errors = (await answers(app, llm, *queries, *(f"SELECT {each} FROM sale" for each in ERRORS))).results
    assert isinstance(right, dict), right
    assert dict(zip(VALUES, right["results"][0].values(), strict=True)) == VALUES
    for error, (text, expected) in zip(errors, ERRORS.items(), strict=True):
        assert expected in error, text


async def test_agent_toml_and_the_schema_say_what_is_money_and_what_is_a_day(make_app, llm, backend, owner, tmp_path):
    dollars = {"type": "Number", "format": "currency:USD"}
    fields = {"currency": "String", "amount": dollars, "amountUsd": dollars, "costCenter": "Number", "fee": "Number"}
    backend.add_schema("invoice", fields | {"due": "Date", "paid": "Date"})
    for currency, amount in (("JPY", 1000.5), ("EUR", 11)):
        dates = {"due": "2026-03-11T02:00:00Z", "paid": "2026-03-11"}
        backend.insert(
            owner, "invoice", dict.fromkeys(fields, amount) | dates | {"currency": currency, "costCenter": 4100}
        )
    (tmp_path / "agent.toml").write_text('[fields.invoice]\nfee = {currency = "gbp"}\ndue = "day"\npaid = "instant"')
    app = await make_app(agent_timezone="America/New_York")
    total = ("render_table", {"sql": "SELECT sum(amountUsd) AS total FROM invoice"})
    on_day = listing("invoice", filter={"paid": "2026-03-10", "due": "2026-03-10T09:00"})
    outcome = await answers(app, llm, table("invoice"), ("render_table", {"sql": "FROM invoice"}), total, on_day)
    *both, summed = outcome.visuals
    for shown in both:
        assert {key: cells(shown, key)[0] for key in [*fields, *dates]} == {
            "currency": "JPY",
            "amount": "¥1,001",
            "amountUsd": "$1,000.50",
            "costCenter": "4100",
            "fee": "£1,000.50",
            "due": "2026-03-10",
            "paid": "2026-03-10 20:00",
        }
    assert (cells(summed, "total"), summed.note) == (["$1,011.50"], "")
    assert outcome.last["totalResults"] == 2


async def test_a_product_that_is_too_long_for_decimals_says_so(make_app, llm, backend, owner):
    add_sales(backend, owner, {"amount": 1 / 3}, {"amount": 1e9})
    view = (await answers(await make_app(), llm, "SELECT max(amount * amount * amount) FROM sale")).last
    assert value_of(view) == pytest.approx(1e27)
    assert "15 digits" in view["warnings"][0]
