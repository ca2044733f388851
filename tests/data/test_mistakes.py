"""The classic mistakes in a query that runs without an error."""

from tests.tools.asking import add_sales, answers, cells, sql, table, use

SALES = [
    {"name": "a", "amount": 10, "currency": "EUR"},
    {"name": "a", "amount": 5},
    {"name": "b", "amount": 2, "currency": "eur"},
]
MIXED, REPEATED = "different currencies (EUR, USD)", "more than once"
TOTALS = "SELECT currency, sum(amount) t FROM sale GROUP BY 1"
JOINED = "sale s JOIN visit v USING (name) WHERE s.currency = 'EUR'"
# A query, and its column x as shown in order of size, or else what its error says.
CASES = {
    "SELECT sum(amount) x FROM sale": MIXED,
    "SELECT avg(amount) x FROM sale": MIXED,
    "SELECT median(amount) x FROM sale GROUP BY name": MIXED,
    "SELECT name x FROM sale GROUP BY 1 ORDER BY sum(amount)": MIXED,
    "SELECT name x FROM sale GROUP BY 1 HAVING sum(amount) > 3": MIXED,
    "SELECT sum(l.amount) x FROM sale s, LATERAL (SELECT s.amount) l": MIXED,
    "SELECT sum(amount * 0.5) x FROM sale": MIXED,
    "SELECT sum(greatest(amount, 0)) x FROM sale": MIXED,
    "SELECT sum(amount) OVER (PARTITION BY name) x FROM sale": MIXED,
    f"SELECT sum(t) x FROM ({TOTALS})": MIXED,
    f"SELECT sum(t) OVER () x FROM ({TOTALS})": MIXED,
    "SELECT sum(sum(amount)) OVER () x FROM sale GROUP BY currency": MIXED,
    f"WITH c AS ({TOTALS}) SELECT a.t + b.t x FROM c a, c b": MIXED,
    "SELECT sum(m) x FROM (SELECT amount m FROM sale WHERE name = 'b' UNION ALL SELECT price FROM product)": MIXED,
    "SELECT (SELECT sum(amount) FROM sale WHERE name = s.name) x FROM sale s": MIXED,
    "SELECT (SELECT sum(amount) FROM sale WHERE name = 'b') + (SELECT max(price) FROM product) x": MIXED,
    "SELECT sum(amount) x FROM sale GROUP BY currency": ["$5.00", "€12.00"],
    "SELECT coalesce(currency, 'USD') c, sum(amount) x FROM sale GROUP BY ALL": ["$5.00", "€12.00"],
    "SELECT round(sum(amount), 2) x FROM sale WHERE name = 'b'": ["€2.00"],
    "SELECT sum(CASE currency WHEN 'EUR' THEN amount ELSE 0 END) x FROM sale": ["€12.00"],
    "SELECT sum(amount) FILTER (WHERE currency IN ('EUR')) - 1 x FROM sale": ["€11.00"],
    f"WITH c(unit, x) AS ({TOTALS}) SELECT x FROM c WHERE unit = 'EUR'": ["€12.00"],
    f"WITH c AS ({TOTALS}) SELECT amount / t x FROM sale JOIN c USING (currency)": ["0.1667", "0.8333"],
    f"SELECT currency, amount x FROM sale WHERE name = 'b' UNION ALL {TOTALS}": ["€2.00", "$5.00", "€12.00"],
    "SELECT DISTINCT amount x FROM sale": ["€2.00", "$5.00", "€10.00"],
    "SELECT amount x, count(*) FROM sale GROUP BY 1": ["€2.00", "$5.00", "€10.00"],
    "SELECT max(amount) x FROM sale": ["€10.00"],
    "SELECT sum(amount) OVER w x FROM sale WINDOW w AS (PARTITION BY currency)": ["$5.00", "€12.00", "€12.00"],
    "SELECT (SELECT amount FROM sale ORDER BY amount DESC LIMIT 1) x": ["€10.00"],
    "SELECT count(amount) x FROM sale": ["3"],
    "SELECT sum(converted(amount * if(currency = 'EUR', 2, 1), 'usd')) x FROM sale": ["$29.00"],
    "SELECT meant(sum(amount)) x FROM sale": ["17.00"],
    f"SELECT sum(amount) x FROM {JOINED}": REPEATED,
    f"SELECT avg(amount) x FROM {JOINED}": REPEATED,
    f"SELECT sum(amount) OVER () x FROM {JOINED}": REPEATED,
    f"SELECT sum(amount) x FROM (SELECT * FROM {JOINED})": REPEATED,
    f"WITH j AS (SELECT amount FROM {JOINED}) SELECT sum(amount) x FROM j": REPEATED,
    f"SELECT sum(m) x FROM (SELECT amount m FROM {JOINED} UNION ALL SELECT amount FROM sale WHERE false)": REPEATED,
    "SELECT sum(t) x FROM (SELECT name, max(amount) t FROM sale GROUP BY 1) JOIN visit USING (name)": REPEATED,
    "WITH c AS (SELECT max(amount) t FROM sale) SELECT sum(t) x FROM c, visit": REPEATED,
    "SELECT sum(amount) x FROM sale, unnest([1, 2]) WHERE name = 'b'": REPEATED,
    f"SELECT sum(amount) x FROM {JOINED} AND hours = 1": ["€12.00"],
    f"SELECT sum(amount) x FROM {JOINED} GROUP BY hours": ["€10.00", "€12.00"],
    f"SELECT sum(amount * hours) x FROM {JOINED}": ["€32.00"],
    f"SELECT sum(CASE WHEN hours = 2 THEN amount END) x FROM {JOINED}": ["€10.00"],
    f"SELECT meant(sum(amount)) x FROM {JOINED}": ["€22.00"],
    "SELECT sum(amount) x FROM sale WHERE currency = 'EUR' AND name IN (SELECT name FROM visit)": ["€12.00"],
}


def add_visits(backend, owner):
    add_sales(backend, owner, *SALES)
    backend.add_schema("visit", {"name": "String", "hours": "Number"})
    for name, hours in (("a", 1), ("a", 2), ("b", 1)):
        backend.insert(owner, "visit", {"name": name, "hours": hours})


async def test_money_is_never_totalled_across_currencies_or_repeated_rows(make_app, llm, backend, owner):
    add_visits(backend, owner)
    outcome = await answers(await make_app(), llm, *(("render_table", {"sql": text}) for text in CASES))
    visuals = iter(outcome.visuals)
    for (text, expected), result in zip(CASES.items(), outcome.results, strict=True):
        if isinstance(expected, str):
            assert expected in result, (text, result)
            continue
        assert isinstance(result, dict), (text, result)
        shown = next(visuals)
        ranked = sorted(zip((row["x"] for row in shown.rows), cells(shown, "x"), strict=True))
        assert [cell for _, cell in ranked] == expected, text
        # The person is told when, and only when, the model insisted.
        assert bool(shown.note) == ("meant" in text or "converted" in text), (text, shown.note)


async def test_the_checks_follow_a_handle_into_later_turns(make_app, llm, backend, owner):
    add_visits(backend, owner)
    app = await make_app()
    await use(app, llm, sql(TOTALS), sql(f"SELECT * FROM {JOINED}"), conversation="c")
    later = await answers(
        app, llm, "SELECT sum(t) FROM r1", "SELECT sum(amount) FROM r2", table("r1"), conversation="c"
    )
    assert MIXED in later.results[0] and REPEATED in later.results[1]
    assert sorted(cells(later.visuals[0], "t")) == ["$5.00", "€12.00"]


async def test_the_model_is_warned_of_the_rest(make_app, llm, backend, owner):
    add_visits(backend, owner)
    backend.add_schema("plan", {"currencyCode": "String", "mrr": "Number", "qty": "String", "state": "String"})
    for row in (("USD", 100, "9", "open"), ("JPY", 10_000, "100", "reopened"), ("usd", 1, None, None)):
        backend.insert(owner, "plan", dict(zip(("currencyCode", "mrr", "qty", "state"), row, strict=True)))
    warnings = {
        "SELECT sum(mrr) FROM plan": "Mixed currencies (JPY, USD)",
        "SELECT sum(mrr) FROM plan GROUP BY currencyCode": None,
        "SELECT max(qty) FROM plan": "qty is text",
        "SELECT qty FROM plan ORDER BY qty DESC": "qty is text",
        "SELECT max(qty::INT), max(state) FROM plan": None,
        "SELECT count(*) FROM plan WHERE state = 'OPEN'": 'plan.state also holds ["reopened"]',
        "SELECT count(*) FILTER (lower(state) LIKE 'op%') FROM plan": '["reopened"]',
        "SELECT count(*) FROM plan WHERE state NOT IN ('open', 'reopened')": "is NULL: 1.",
        "WITH p AS (FROM plan) SELECT count(*) FROM (FROM p WHERE qty::INT <> 9)": "is NULL: 1.",
        "SELECT count(*) FROM plan WHERE qty::INT <> 9 OR qty IS NULL": None,
        "SELECT count(*) FROM plan WHERE qty::INT <> 9 AND mrr > 5": None,
        "SELECT 1 FROM sale s WHERE EXISTS (FROM visit v WHERE v.name <> s.name)": "Not checked",
        "SELECT sum(hours) FROM visit JOIN sale USING (name)": REPEATED,
        "SELECT count(s._id) FROM visit JOIN sale s USING (name)": REPEATED,
        "SELECT sum(DISTINCT hours) FROM visit": "same value",
        "SELECT name FROM sale ORDER BY amount DESC LIMIT 1": "ranked without converting",
    }
    untraced = "SELECT list_sum(list(amount)) FROM sale", "SELECT sum(power(amount, 1)) FROM sale"
    typed = "SELECT 40 + 2 AS mine, count(*) * 1.5 AS theirs FROM sale"
    *views, unchecked, unknown, marked = (await answers(await make_app(), llm, *warnings, *untraced, typed)).results
    for (text, expected), view in zip(warnings.items(), views, strict=True):
        assert expected in str(view["warnings"]) if expected else "results" in view and "warnings" not in view, (
            text,
            view,
        )
    assert all("could not be checked" in view["notes"][0] for view in (unchecked, unknown))
    assert marked["typed"] == ["mine"]
