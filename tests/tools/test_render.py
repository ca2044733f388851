import csv
import io
from collections import Counter

from davepi_agent.render.charts import vega_lite
from tests.fakes.llm import call, say
from tests.tools.asking import add_sales, answers, cells, chart, listing, sql, table, use
from tests.turns import OPERATOR, ask, of

SALES = listing("sale")


def figures(drawn):
    return {series.name: list(zip(drawn.labels, series.values, strict=True)) for series in drawn.series}


async def test_the_pipeline_chart_is_exact_in_two_model_calls(make_app, llm, backend):
    query = "SELECT stage, sum(amount) AS total FROM deal GROUP BY 1 ORDER BY 2"
    outcome = await use(
        await make_app(), llm, ("render_chart", {"sql": query, "kind": "bar", "x": "stage", "y": "total"})
    )
    totals = Counter()
    for deal in backend.rows("deal"):
        totals[deal["stage"]] += deal["amount"]
    stages = ["lead", "qualified", "proposal", "negotiation", "won", "lost"]
    assert figures(outcome.visuals[0]) == {"Total": [(stage, totals[stage]) for stage in stages]}
    assert outcome.last == {
        "shown": "chart",
        "fromRows": 6,
        "currency": "USD",
        "handle": "r1",
        "figures": {"Total": totals},
    }
    assert len(llm.requests) == 2
    assert sum(request.size for request in llm.requests) < 22_000


async def test_a_long_table_shows_its_first_rows_and_exports_all(make_app, llm, backend, owner):
    add_sales(backend, owner, *({"name": f"=n{n}", "amount": n, "currency": "EUR"} for n in range(620)))
    app = await make_app()
    outcome = await use(app, llm, SALES, table(columns=["name", {"key": "amount", "label": "Sum"}]))
    [shown] = outcome.visuals
    assert (len(shown.rows), shown.total_rows) == (500, 620)
    assert shown.rows[7] == {"name": "=n7", "amount": 7, "currency": "EUR"}
    export = await app.exports.read(await app.access.admit(OPERATOR), shown.export_id)
    header, *rows = csv.reader(io.StringIO(export.decode("utf-8-sig")))
    assert header == ["Name", "Sum", "Currency"]
    assert rows == [[f"'=n{n}", str(n), "EUR"] for n in range(620)]
    assert outcome.last["notes"] == [shown.note]
    assert "first 500 of 620" in shown.note


async def test_default_columns_are_readable_and_name_related_records(make_app, llm):
    [shown] = (await use(await make_app(), llm, listing(include=["account"]), table())).visuals
    assert [(column.label, column.kind) for column in shown.columns] == [
        ("Title", "text"),
        ("Amount", "money"),
        ("Currency", "text"),
        ("Expected close", "date"),
        ("Closed", "date"),
        ("Stage", "text"),
        ("Account name", "text"),
        ("Created at", "date"),
    ]
    assert all(row["title"].endswith(row["account.accountName"]) for row in shown.rows)


async def test_inline_rows(make_app, llm):
    rows = [{"year": 2026, "in": 0.1, "out": 2}, {"year": 2025, "in": 3}, {"year": 2026, "in": 0.2}]
    plot = {"rows": rows, "kind": "line", "x": "year", "y": ["in", "out"], "aggregate": "sum"}
    shown, drawn = (await use(await make_app(), llm, ("render_table", {"rows": rows}), ("render_chart", plot))).visuals
    assert [column.kind for column in shown.columns] == ["number", "number", "number"]
    assert cells(shown, "year") == ["2026", "2025", "2026"]
    assert figures(drawn) == {"In": [("2025", 3), ("2026", 0.3)], "Out": [("2025", 0), ("2026", 2)]}


async def test_timestamps_are_grouped_by_the_local_day(make_app, llm, backend, owner):
    times = ["2026-03-02T15:00:00Z", "2026-03-02T01:00:00Z", "2026-03-01T12:00:00Z"]
    add_sales(backend, owner, *({"at": at} for at in times), {"name": "undated"})
    app = await make_app(agent_timezone="America/New_York")
    [drawn] = (await use(app, llm, SALES, chart(kind="line", x="at", aggregate="count"))).visuals
    assert (drawn.scale, figures(drawn)) == ("time", {"Count": [("2026-03-01", 2), ("2026-03-02", 1)]})
    assert "left out" in drawn.note


async def test_a_chart_never_adds_currencies_or_repeated_rows(make_app, llm, backend, owner):
    add_sales(backend, owner, {"name": "a", "amount": 1, "currency": "EUR"}, {"name": "A", "amount": 2})
    total = {"kind": "bar", "x": "name", "y": "amount", "aggregate": "sum"}
    twice = "SELECT a.name, a.amount FROM sale a, sale b WHERE a.currency = 'eur'"
    outcome = await answers(
        await make_app(),
        llm,
        chart("sale", **total),
        ("render_chart", total | {"sql": twice}),
        chart("sale", "pie", x="currency", y="amount"),
        chart("sale", **total, series="currency"),
    )
    mixed, repeated, pie, apart = outcome.results
    assert "different currencies (EUR, USD)" in mixed and "more than once" in repeated and "pie" in pie
    [drawn] = outcome.visuals
    assert (drawn.currency, drawn.additive, apart["notes"]) == ("", False, [drawn.note])
    assert "Mixed currencies (EUR, USD)" in drawn.note
    assert " ".join(vega_lite(drawn)["title"]["text"]) == drawn.note
    assert figures(drawn) == {"EUR": [("a", 1)], "(none)": [("a", 2)]}


async def test_an_axis_follows_its_columns_type(make_app, llm, backend, owner):
    add_sales(
        backend,
        owner,
        *({"at": at, "amount": 5, "details": {"City": "Oslo"}} for at in ("2026-07-03", "2026-01-13T15:00:00Z")),
    )

    def grouped(x, y="count(*)"):
        return "render_chart", {"sql": f"SELECT {x} x, {y} y FROM sale GROUP BY 1", "kind": "line", "x": "x", "y": "y"}

    def given(*xs, kind="line", **more):
        rows = [{"x": x, "y": at + 1} for at, x in enumerate(xs)]
        return "render_chart", {"rows": rows, "kind": kind, "x": "x", "y": "y"} | more

    months = [f"2026-0{month}" for month in range(1, 8)]
    hours = ["2026-03-08 01:00", "2026-03-08 03:00", "2026-03-08 04:00", "2026-03-08 05:00"]
    cases = [
        (chart("sale", x="details.City", aggregate="count"), "", ["Oslo"], [2]),
        (grouped("date_trunc('month', at)"), "month", months, [1, 0, 0, 0, 0, 0, 1]),
        (grouped("strftime(at, '%Y-%m')", "avg(amount)"), "month", months, [5, *[None] * 5, 5]),
        (grouped("date_trunc('quarter', at)", "sum(amount)"), "", ["2026-Q1", "2026-Q2", "2026-Q3"], [5, 0, 5]),
        (grouped("strftime(at, '%Y-%W')"), "", ["2026-02", "2026-26"], [1, 1]),
        (grouped("monthname(at)"), "", ["January", "July"], [1, 1]),
        (grouped("dayname(at)"), "", ["Tuesday", "Friday"], [1, 1]),
        (grouped("year(at)"), "year", ["2026"], [2]),
        (given(2026, 2023, 2024), "year", ["2023", "2024", "2025", "2026"], [2, 3, None, 1]),
        (
            given("2026-03-03", "2026-03-01", aggregate="count", y=[]),
            "day",
            [f"2026-03-0{n}" for n in (1, 2, 3)],
            [1, 0, 1],
        ),
        (given("May", "March", "May", kind="bar", aggregate="sum"), "", ["March", "May"], [2, 4]),
        (given("2026-03", "2026-01"), "month", months[:3], [2, None, 1]),
        (given(hours[3], hours[0], hours[1]), "hour", hours, [2, 3, None, 1]),
        (given(30, 4), "", ["4", "30"], [2, 1]),
        (given("b", "a", "A", kind="bar", aggregate="sum"), "", ["a", "b"], [5, 1]),
    ]
    outcome = await answers(await make_app(agent_timezone="America/New_York"), llm, *(case[0] for case in cases))
    assert [result for result in outcome.results if isinstance(result, str)] == []
    for drawn, (asked, *expected) in zip(outcome.visuals, cases, strict=True):
        assert [drawn.period, list(drawn.labels), list(drawn.series[0].values)] == expected, asked
        assert (drawn.scale == "time") == bool(drawn.period)


async def test_means_and_extremes_are_never_stacked(make_app, llm):
    rows = [{"x": "a", "group": str(n), "y": 100} for n in range(5)]
    plot = {"rows": rows, "x": "x", "y": "y", "series": "group"}
    cases = [("bar", "sum"), ("bar", "mean"), ("bar", "max"), ("area", "mean")]
    plots = (("render_chart", plot | {"kind": kind, "aggregate": aggregate}) for kind, aggregate in cases)
    drawn = (await use(await make_app(), llm, *plots)).visuals
    assert [vega_lite(each)["encoding"]["y"]["stack"] for each in drawn] == [True, None, None, None]


async def test_a_name_gives_a_heading_and_never_makes_money(make_app, llm):
    rows = [{"grandTotal": 1200.5, "year_over_year_growth": 1, "currency": "EUR"}]
    [shown] = (await use(await make_app(), llm, ("render_table", {"rows": rows}))).visuals
    assert cells(shown, "grandTotal") == ["1,200.5"]
    assert shown.columns[1].label == "Year over year growth"


async def test_the_download_has_the_times_that_the_table_shows(make_app, llm, backend, owner):
    add_sales(backend, owner, {"at": "2026-03-31T22:30:00Z"}, {"at": "2026-03-31"})
    app = await make_app(agent_timezone="Australia/Sydney")
    [shown] = (await use(app, llm, table("sale", columns=["at"]))).visuals
    export = await app.exports.read(await app.access.admit(OPERATOR), shown.export_id)
    assert cells(shown, "at") == ["2026-04-01 09:30", "2026-03-31"]
    assert export.decode("utf-8-sig").splitlines() == ["At", "2026-04-01 09:30:00", "2026-03-31"]


async def test_a_crowded_pie_folds_its_smallest_slices_and_keeps_its_total(make_app, llm):
    [pie] = (await use(await make_app(), llm, listing(), chart(kind="pie", x="title", aggregate="count"))).visuals
    assert (len(pie.labels), sum(pie.series[0].values)) == (10, 300)
    assert pie.labels[-1].endswith("others")


async def test_no_rows_make_an_empty_table_and_chart(make_app, llm):
    plot = chart(x="stage", y="amount", aggregate="sum")
    shown, drawn = (await use(await make_app(), llm, listing(filter={"title": "none"}), table(), plot)).visuals
    assert (shown.total_rows, drawn.labels) == (0, ())


async def test_mistakes_draw_nothing_and_say_how_to_go_on(make_app, llm):
    mistakes = [
        (table(columns=["amout"]), "No column 'amout'. Valid: parentAccountId, title, amount"),
        (chart(x="stage", y="amount"), "Give aggregate"),
        (chart(x="stage", y="title", aggregate="sum"), "sum(VARCHAR"),
        (chart("r3", x="n", y="stage"), "not numbers"),
        (chart(x="_id", y="amount"), "over 100 values"),
        (chart("r2", "pie", x="title", y="loss", aggregate="sum"), "negative"),
        (chart(kind="pie", x="title", y="amount", aggregate="mean"), "cannot be added"),
        (chart("r3", x="stage", y="n", aggregate="count"), "leave out aggregate"),
        (("render_table", {}), "one of sql, source"),
    ]
    counts = sql("SELECT stage, count(*) AS n FROM r1 GROUP BY 1")
    setup = (listing(), sql("SELECT title, -amount AS loss FROM r1"), counts)
    outcome = await use(await make_app(llm_max_steps=13), llm, *setup, *(step for step, _ in mistakes))
    assert not outcome.visuals
    for error, (_, expected) in zip(outcome.results[3:], mistakes, strict=True):
        assert expected in error


async def test_the_pictures_of_one_step_keep_their_order(make_app, llm):
    slow, quick = call("render_table", {"source": "r1"}), call("render_table", {"rows": [{"a": 1}]})
    llm.script(call("list_deal"), slow + quick, say("Done."))
    events = await ask(await make_app(), "Go.")
    assert [event.visual.total_rows for event in of(events, "render")] == [300, 1]
