import json
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from davepi_agent.data import query
from davepi_agent.render.cells import format_cell
from tests.tools.asking import add_sales, chart, listing, sql, table, use

SALES = listing("sale")
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
MIXED = [
    {"name": "a", "amount": 10, "currency": "EUR"},
    {"name": "a", "amount": 5},
    {"name": "b", "amount": 2, "currency": "EUR"},
]
BY_CURRENCY = "SELECT currency, sum(amount) t FROM r1 GROUP BY 1"
IF_A = "sum(CASE WHEN name = 'a' THEN amount ELSE 0 END)"
# A query over MIXED, its column x as shown, and whether it gets the note.
UNITS = [
    ("SELECT sum(amount) AS x FROM r1", ["17.00"], True),
    ("SELECT currency, sum(amount) AS x FROM r1 GROUP BY name", ["15.00", "2.00"], True),
    ("SELECT currency, sum(amount) AS x FROM r1 GROUP BY 1", ["$5.00", "€12.00"], False),
    ("SELECT coalesce(currency, 'USD') c, sum(amount) x FROM r1 GROUP BY c", ["€12.00", "$5.00"], False),
    ("SELECT round(sum(amount), 2) x FROM r1 WHERE currency = 'EUR'", ["€12.00"], False),
    ("SELECT sum(amount) x FROM r1 WHERE currency = 'EUR' OR name = 'a'", ["17.00"], True),
    ("SELECT sum(CASE currency WHEN 'EUR' THEN amount END) x FROM r1", ["€12.00"], False),
    ("SELECT sum(amount) FILTER (WHERE currency IN ('EUR')) - 1 x FROM r1", ["€11.00"], False),
    (f"SELECT currency, sum(t) x FROM ({BY_CURRENCY})", ["17.00"], True),
    (f"WITH c(unit, x) AS ({BY_CURRENCY}) SELECT x FROM c WHERE unit = 'EUR'", ["€12.00"], False),
    (f"WITH c AS ({BY_CURRENCY}) SELECT amount / t x FROM r1 JOIN c USING (currency)", ["0.8333", "0.1667"], False),
    (f"WITH c AS ({BY_CURRENCY}) SELECT a.currency, a.t + b.t x FROM c a, c b LIMIT 1", ["10.00"], True),
    (
        f"SELECT currency, amount x FROM r1 WHERE name = 'b' UNION ALL {BY_CURRENCY}",
        ["€2.00", "$5.00", "€12.00"],
        False,
    ),
    ("SELECT sum(amount) x FROM r1 WHERE amount > 2 GROUP BY name HAVING currency = 'EUR'", ["15.00"], True),
    ("SELECT name x FROM r1 GROUP BY 1 ORDER BY sum(amount)", ["b", "a"], True),
    ("SELECT currency, amount AS x FROM r1", ["€10.00", "$5.00", "€2.00"], False),
    ("SELECT currency, sum(amount) OVER (PARTITION BY name) x FROM r1", ["15.00", "15.00", "2.00"], True),
    ("SELECT currency, max(amount) OVER w x FROM r1 WINDOW w AS (PARTITION BY currency) LIMIT 1", ["$5.00"], False),
    (
        "SELECT currency, (SELECT sum(amount) FROM r1 WHERE currency = a.currency) x FROM r1 a LIMIT 1",
        ["€12.00"],
        False,
    ),
    (f"SELECT {IF_A} * 100.0 / {IF_A} AS x FROM r1 WHERE currency = 'EUR'", ["100"], False),
    (f"SELECT {IF_A} * 17.0 / sum(amount) AS x FROM r1", ["15"], True),
    ("SELECT count(amount) AS x FROM r1", ["3"], False),
    ("SELECT amount / 4 AS x FROM r1 WHERE currency = 'EUR'", ["2.5", "0.5"], False),
]


async def test_a_join_covers_every_row_of_both_lists(make_app, llm, backend):
    join = "SELECT a.accountName, sum(d.amount) total FROM r1 d JOIN R2 a ON a._id = d.parentAccountId GROUP BY a._id"
    view = (await use(await make_app(), llm, listing(), listing("account"), sql(join))).last
    names, expected = {str(a["_id"]): a["accountName"] for a in backend.rows("account")}, Counter()
    for deal in backend.rows("deal"):
        expected[names[deal["parentAccountId"]]] += deal["amount"]
    assert {row["accountName"]: row["total"] for row in view["results"]} == expected
    assert view["currencies"] == {"total": "USD"}


async def test_money_shows_no_float_noise(make_app, llm, backend, owner):
    add_sales(backend, owner, *[{"amount": 0.1}] * 250, {"amount": 1_000_000.07}, {"amount": 3})
    view = (
        await use(
            await make_app(),
            llm,
            SALES,
            sql("SELECT sum(amount) a, sum(amount * 3) b, max(amount) - 1000000 c, min(amount) * 3 d FROM r1"),
        )
    ).last
    assert view["results"] == [{"a": 1_000_028.07, "b": 3_000_084.21, "c": 0.07, "d": 0.3}]


async def test_dates_nested_fields_and_windows(make_app, llm, backend, owner):
    add_sales(
        backend,
        owner,
        {"amount": 3, "at": "2026-03-01T02:00:00Z", "details": {"tags": ["x", "y"], "city": "Oslo"}},
        {"amount": 4, "at": "2026-03-01T00:00:00Z"},
    )
    outcome = await use(
        await make_app(agent_timezone="America/New_York"),
        llm,
        SALES,
        sql("SELECT strftime('%m', local(at)) m, json_extract(details, '$.city') c, amount / 2 h FROM r1"),
        sql("SELECT t.value FROM r1, json_each(details, '$.tags') t"),
        sql("SELECT sum(amount) OVER (ORDER BY amount) s FROM r1"),
        sql("SELECT avg(amount) OVER (ORDER BY amount ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING) s FROM r1"),
    )
    assert [view["results"] for view in outcome.results[1:]] == [
        [{"m": "02", "c": "Oslo", "h": 1.5}, {"m": "03", "c": None, "h": 2}],
        [{"value": "x"}, {"value": "y"}],
        [{"s": 3}, {"s": 7}],
        [{"s": None}, {"s": 3}],
    ]


async def test_days_case_digits_and_ratios_are_read_as_meant(make_app, llm, backend, owner):
    times = ["2026-03-30T10:00:00Z", "2026-03-31", "2026-03-31T14:00:00Z", "2026-04-01"]
    names = ["won", "won", "it's = 'lost'", "lead"]
    add_sales(backend, owner, *({"at": at, "name": name} for at, name in zip(times, names, strict=True)))
    counts = {
        "at <= '2026-03-31'": 3,
        "at < '2026-03-31'": 1,
        "at>='2026-03-31'": 3,
        "at > '2026-03-31'": 1,
        "at <= '2026-03'": 3,
        "at='2026-03-31' AND name = 'won'": 1,
        "local(at) = '2026-03-31'": 2,
        "at <> '2026-03-31'": 2,
        "at BETWEEN '2026-03-01' AND '2026-03-31'": 3,
        "strftime('%m', local(at)) = 3": 3,
        "substr(at, 1, 4) IN (2025, 2026)": 4,
        "strftime('%m', at) = '04'": 1,
        "(SELECT 100 * count(at) / count(*) / count(*) FROM r1, json_each('[1, 2]')) = 12.5": 4,
        "round((julianday(local('now')) - julianday('now')) * 24) = 9": 4,
        "at IN ('2026-03-30', '2026-03-31')": 3,
        "at BETWEEN date('2026-03-31', '-30 days') AND '2026-03-31'": 3,
        "at <= date('2026-04-01', '-1 day')": 3,
        "'2026-03-31' BETWEEN at AND '2026-12-31'": 3,
        "at > datetime('2026-03-31 15:00')": 1,
        "strftime('%w', at) NOT IN (1, 3)": 2,
        "strftime('%Y', local(coalesce(at, at))) = 2026": 4,
        "strftime('%Y', at) = strftime('%Y', '2027-01-01') - 1": 4,
        "strftime('%m', at) = (SELECT n FROM (SELECT 3 n))": 3,
        "(SELECT month FROM (SELECT strftime('%m', at) month)) = 3": 3,
        "CASE strftime('%w', at) WHEN 2 THEN 1 ELSE 0 END": 2,
        "name == 'Won'": 2,
        "name != 'WON'": 2,
        "name IN ('Won', 'Lead')": 3,
        "name NOT IN ('Won')": 2,
        "name = 'It''s = ''lost'''": 1,
    }
    app = await make_app(agent_timezone="Asia/Tokyo")
    select = ", ".join(f"sum({condition}) c{n}" for n, condition in enumerate(counts))
    [row] = (await use(app, llm, SALES, sql(f"SELECT {select} FROM r1"))).last["results"]
    assert dict(zip(counts, row.values(), strict=True)) == counts


async def test_sound_queries_give_what_plain_sqlite_gives(make_app, llm, backend, owner):
    rows = [
        {
            "name": f"n{n % 4}",
            "amount": n * 12.5 if n % 5 else None,
            "at": f"2026-{n % 3 + 1:02}-{n + 1:02}T{n:02}:30:00.000Z",
            "details": {"qty": n, "tags": ["x", f"t{n % 2}"]},
        }
        for n in range(12)
    ]
    add_sales(backend, owner, *rows)
    queries = Path(__file__).with_name("sound_queries.sql").read_text().split("\n\n")
    views = (await use(await make_app(llm_max_steps=len(queries) + 2), llm, SALES, *map(sql, queries))).results[1:]
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        db.execute("CREATE TABLE r1 (name, amount, at, details)")
        stored = (row | {"details": json.dumps(row["details"])} for row in rows)
        db.executemany("INSERT INTO r1 VALUES (:name, :amount, :at, :details)", stored)
        for text, view in zip(queries, views, strict=True):
            assert isinstance(view, dict), (text, view)
            assert view["results"] == [pytest.approx(dict(row)) for row in db.execute(text)], text


async def test_an_empty_list_still_has_its_columns(make_app, llm):
    nothing = listing(filter={"stage": "none"})
    view = (await use(await make_app(), llm, nothing, sql("SELECT count(closedAt) n, sum(amount) s FROM r1"))).last
    assert view["results"] == [{"n": 0, "s": None}]


async def test_arithmetic_is_decimal_and_keeps_fractions(make_app, llm, backend, owner):
    add_sales(backend, owner, {"amount": 100.2, "details": {"paid": 100.1, "credit": 0.1, "minutes": 150}})
    figures = {
        "sum(amount) - sum(paid) - sum(credit)": 0,
        "amount - paid - credit > 0": 0,
        "3 * 1.1 = 3.3": 1,
        "1.0 / 3 * 3 = 1": 1,
        "CAST(3.3 / 1.1 AS INT)": 3,
        "minutes / 60": 2.5,
        "CAST(sum(minutes) / 60 AS INT) || 'h' || (sum(minutes) % 60)": "2h30",
        "CAST(amount / 50 AS INT) * 50": 100,
        "amount / 0": None,
        f"{'date(' * 20}'2026-03-01'{')' * 20}": "2026-03-01",
        "(SELECT total(amount) FROM r1 WHERE 0)": 0,
        " + ".join(["credit"] * 50): 5,
    }
    fields = ", ".join(f"details ->> '$.{name}' {name}" for name in ("paid", "credit", "minutes"))
    query = sql(f"SELECT {', '.join(figures)} FROM (SELECT amount, {fields} FROM r1)")
    assert (await use(await make_app(), llm, SALES, query)).last["results"] == [figures]


async def shown_as(app, llm, *steps, source):
    """Column x of a handle as the person sees it, and whether it has the note."""
    outcome = await use(app, llm, *steps, table(source, columns=["x"]))
    [shown] = outcome.visuals
    assert ("Mixed currencies" in str(outcome.results[-2])) == ("Mixed currencies" in shown.note)
    return [format_cell(row["x"], shown.columns[0], row) for row in shown.rows], "Mixed currencies" in shown.note


@pytest.mark.parametrize(("text", "shown", "flagged"), UNITS)
async def test_mixed_currencies_are_flagged_and_never_labelled_as_one(
    make_app, llm, backend, owner, text, shown, flagged
):
    add_sales(backend, owner, *MIXED)
    steps = (SALES, sql(text), sql("SELECT * FROM r2"))
    assert await shown_as(await make_app(), llm, *steps, source="r3") == (shown, flagged)


async def test_a_derived_figure_keeps_its_currencies_in_later_turns(make_app, llm, backend, owner):
    add_sales(backend, owner, *MIXED)
    app, weighted = await make_app(), sql("SELECT name, currency AS unit, sum(amount * 0.5) w FROM r1 GROUP BY 1, 2")
    assert "notes" not in (await use(app, llm, SALES, weighted, conversation="c")).last
    steps = (chart("r2", x="name", y="w", aggregate="sum"), sql("SELECT sum(w) FROM r2"))
    *mixed, apart = (
        await use(app, llm, *steps, sql("SELECT unit, sum(w) FROM r2 GROUP BY 1"), conversation="c")
    ).results
    assert all("Mixed currencies (EUR, USD)" in view["notes"][0] for view in mixed)
    assert "notes" not in apart


@pytest.mark.parametrize(
    ("text", "shown", "flagged"),
    [
        ("SELECT s.amount x, o.currency FROM r1 s JOIN r2 o USING (name) WHERE name = 'b'", ["2.00"], True),
        (
            "SELECT s.amount x, s.currency c, o.currency FROM r1 s JOIN r2 o USING (name) WHERE name = 'b'",
            ["€2.00"],
            False,
        ),
        ("SELECT sum(price) x FROM r3 l JOIN r2 o USING (name) WHERE o.currency = 'GBP'", ["7"], False),
        ("SELECT o.currency, sum(price) x FROM r3 l JOIN r2 o USING (name) GROUP BY 1", ["7", "1"], False),
        ("SELECT sum(price) x FROM r3 l JOIN r2 o USING (name)", ["8"], True),
        ("SELECT sum(price) x FROM r3 WHERE name IN (SELECT name FROM r2 WHERE currency = 'GBP')", ["7"], True),
        ("SELECT sum(price) x FROM r3", ["$8.00"], False),
        ("SELECT sum(i.value ->> '$.price') x FROM r2, json_each(lines) i", ["6"], True),
        ("SELECT sum(json_extract(value, '$.price')) x FROM r2, json_each(lines) WHERE currency = 'GBP'", ["3"], False),
    ],
)
async def test_a_join_never_lends_the_wrong_symbol(make_app, llm, backend, owner, text, shown, flagged):
    add_sales(backend, owner, *MIXED)
    backend.add_schema("purchase", {"name": "String", "currency": "String", "lines": "Mixed"})
    backend.add_schema("line", {"name": "String", "price": {"type": "Number", "format": "currency:USD"}})
    for name, currency, price in (("a", "JPY", 1), ("b", "GBP", 7)):
        backend.insert(owner, "purchase", {"name": name, "currency": currency, "lines": [{"price": 3}]})
        backend.insert(owner, "line", {"name": name, "price": price})
    steps = (SALES, listing("purchase"), listing("line"), sql(text))
    assert await shown_as(await make_app(), llm, *steps, source="r4") == (shown, flagged)


async def test_mistakes_come_back_in_words_the_model_can_use(make_app, llm):
    mistakes = {
        'SELECT sum("prize") FROM r1': "no such column: prize. Valid: r1(name,",
        "SELECT sum(name) FROM r1": "take numbers",
        "SELECT name, name FROM r1": "a name of its own",
        "SELECT * FROM product": "No handle 'product'",
        "SELECT 1; SELECT 2": "one SELECT",
        "-- nothing": "one SELECT",
        "SELECT name FROM r1 WHERE (": "bad syntax near",
        "SELECT NOT price IN (1) * 2 FROM r1": "in brackets",
        "SELECT 'name": "not closed",
        f"SELECT {'(' * 2000}1{')' * 2000}": "nested too deeply",
        f"SELECT {'+'.join('1' * 100)}": "too long",
        "SELECT createdAt - 30 FROM r1": "use julianday",
        "SELECT price / 10 * 10 FROM r1": "CAST(x / 10 AS INT)",
        "SELECT sum(price) / 60, sum(price) % 60 FROM r1": "CAST(x / 60 AS INT)",
        "SELECT (strftime('%m', createdAt) + 2) / 3 FROM r1": "CAST(x / 3 AS INT)",
        "SELECT name FROM r1 WHERE rowid IN ((price + 1) / 2, 1)": "CAST(x / 2 AS INT)",
    }
    outcome = await use(await make_app(llm_max_steps=20), llm, listing("product"), *map(sql, mistakes))
    for error, expected in zip(outcome.results[1:], mistakes.values(), strict=True):
        assert expected in error


async def test_a_query_only_reads_its_own_tables(make_app, llm, tmp_path):
    refused = [
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA hard_heap_limit = 0",
        "DELETE FROM r1",
        "SELECT load_extension('other')",
    ]
    outcome = await use(await make_app(), llm, listing("product"), *map(sql, refused))
    assert all(error.startswith("SQL error") for error in outcome.results[1:])
    assert not (tmp_path / "other.db").exists()


async def test_rows_memory_and_time_are_limited(make_app, llm, monkeypatch):
    app = await make_app()
    monkeypatch.setattr(query, "MEMORY_BYTES", 50_000_000)
    hog = FOREVER + "SELECT i, zeroblob(100000) || i FROM n ORDER BY 2"
    rows, memory = (await use(app, llm, sql(FOREVER + "SELECT i FROM n"), sql(hog))).results
    assert "50,000 rows" in rows
    assert "too much memory" in memory
    monkeypatch.setattr(query, "QUERY_SECONDS", 0.3)
    assert "was stopped" in (await use(app, llm, sql(FOREVER + "SELECT count(*) FROM n"))).last


async def test_rows_that_do_not_fit_in_memory_give_an_error(make_app, llm, backend, owner, monkeypatch):
    add_sales(backend, owner, *[{"name": "x" * 1_000_000}] * 15)
    monkeypatch.setattr(query, "MEMORY_BYTES", 8_000_000)
    error = (await use(await make_app(), llm, SALES, sql("SELECT count(*) FROM r1"))).last
    assert "memory" in error or "could not be run" in error


async def test_a_median_is_money_too(make_app, llm, backend, owner):
    add_sales(backend, owner, {"amount": 0.1}, {"amount": 0.2}, {"amount": 0}, {"amount": 90}, {"name": "none"})
    view = (await use(await make_app(), llm, SALES, sql("SELECT median(amount) AS middle FROM r1"))).last
    assert (view["results"], view["currencies"]) == ([{"middle": 0.15}], {"middle": "USD"})
