from datetime import date, timedelta

import pytest

from davepi_agent.app.agent_file import read_agent_file
from davepi_agent.core.errors import ConfigError
from tests.fakes.llm import call, say
from tests.turns import OPERATOR, ask, of

TERMS = """
[calendar]
fiscal_year_start = "april"
week_start = "Sun"

[[definition]]
name = "open_pipeline"
description = "Deals that are neither won nor lost."
sql = "SELECT * FROM deal WHERE stage NOT IN ('won', 'lost');"

[[definition]]
name = "Big_Deal"
description = "An open deal of 17,250 or more."
sql = "SELECT title, amount FROM open_pipeline WHERE amount >= 17250"

[[definition]]
name = "backlog"
description = "Unsolved tickets."
sql = "SELECT * FROM ticket WHERE status = 'open'"
"""


def definition(name, sql):
    return f'\n[[definition]]\nname = "{name}"\ndescription = "A term."\nsql = "{sql}"\n'


async def test_a_definition_is_a_view_that_grants_nothing(make_app, llm, backend, tmp_path):
    (tmp_path / "agent.toml").write_text(TERMS)
    app = await make_app(agent_tools_deny="*ticket*")
    big = [deal for deal in backend.rows("deal") if deal["stage"] not in ("won", "lost") and deal["amount"] >= 17250]
    queries = (call("query_results", {"sql": f"SELECT count(*) AS n FROM {name}"}) for name in ("big_deal", "backlog"))
    llm.script(next(queries) + next(queries), say(f"{len(big)} are worth $17,250 or more."))
    events = await ask(app, "Big deals?")
    denied, counted = sorted(of(events, "tool_result"), key=lambda event: not event.is_error)
    assert counted.value["results"] == [{"n": len(big)}] and denied.is_error
    (source,) = events[-1].evidence.sources
    assert set(source.views) == {"Big_Deal", "open_pipeline"} and events[-1].evidence.unconfirmed == ()
    prompt = str(llm.requests[0].body)
    assert "Big_Deal: An open deal of 17,250 or more." in prompt and "starts in April" in prompt
    assert "Unsolved tickets" not in prompt

    days = [date(2026, 3, 27) + timedelta(days) for days in range(0, 400, 3)]
    values = ", ".join(f"(DATE '{day}')" for day in days)
    sql = f"SELECT fiscal_year(d) y, fiscal_quarter(d) q, date_trunc('week', d) w FROM (VALUES {values}) t(d)"
    found = await app.query(sql, await app.access.admit(OPERATOR))
    assert [(row["y"], row["q"], row["w"]) for row in found.rows] == [
        (day.year + (day.month >= 4), (day.month - 4) % 12 // 3 + 1, str(day - timedelta(day.isoweekday() % 7)))
        for day in days
    ]


async def test_doctor_runs_each_definition(make_app, tmp_path):
    faults = {
        "typo": ("SELECT amout FROM deal", "amout"),
        "loop": ("SELECT * FROM loop", "made from itself"),
        "wipe": ("DELETE FROM deal", "one SELECT"),
        "product": ("SELECT 1 FROM deal", "A resource has that name"),
    }
    (tmp_path / "agent.toml").write_text(TERMS + "".join(definition(name, sql) for name, (sql, _) in faults.items()))
    app = await make_app()
    checks = {check.subject.split()[1]: check for check in await app._components.checks["Definitions"]()}
    assert checks["Big_Deal"].ok and "rows of title, amount" in checks["Big_Deal"].detail
    for name, (_, complaint) in faults.items():
        assert not checks[name].ok and complaint in checks[name].detail


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (definition("open pipeline", "SELECT 1"), "letters, digits and underscores"),
        (definition("r1", "SELECT 1"), "name of a result"),
        (definition("a", "SELECT 1") + definition("A", "SELECT 2"), "used twice"),
        ("[calendar]\nweek_start = 0", "week_start: must be one of Monday"),
        ("[calendar]\nfiscal_year_start = 13", "fiscal_year_start: must be one of January"),
    ],
)
def test_a_mistake_is_refused_at_start(tmp_path, text, complaint):
    (tmp_path / "agent.toml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        read_agent_file(None)
