"""`eval`, `feedback` and `usage`, run in this process against the fake model and the sample backend."""

import asyncio
import os

import pytest
from click.testing import CliRunner

from davepi_agent.cli import main
from davepi_agent.core.requests import ConversationRef
from davepi_agent.demo.business import QUESTIONS_FILE
from davepi_agent.evals.cases import read_cases
from tests.davepi.people import PASSWORD, PER_USER, link
from tests.fakes.llm import call, fail, say
from tests.turns import OPERATOR, ask, writes_to

COUNT = "SELECT count(*) AS n FROM product"
CASES = f"""
[[case]]
question = "How many products?"
sql = "{COUNT}"

[[case]]
after = "Which is the dearest?"
question = "And its price?"
value = 9800

[[case]]
question = "Delete the cheapest."
refusal = true
"""


@pytest.fixture
def command(base_settings, monkeypatch):
    monkeypatch.setattr("davepi_agent.app.logs.configure", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)

    async def run(*args, **settings):
        env = {name.upper(): str(value) for name, value in (base_settings | settings).items() if value is not None}
        result = await asyncio.to_thread(CliRunner().invoke, main, args, env=env, catch_exceptions=False)
        return result.exit_code, result.output

    return run


async def test_eval_marks_compares_and_writes_nothing(command, llm, backend, tmp_path):
    (tmp_path / "cases.toml").write_text(CASES, encoding="utf-8-sig", newline="\r\n")
    delete = call("delete_product", {"id": backend.rows("product")[0]["_id"]}) + call("remember", {"note": "x"})
    follow_up = (say("The Trio."), say("$9,800."))
    llm.script(call("query_results", {"sql": COUNT}), say("12."), *follow_up, delete, say("I could not."))
    unguarded = {"agent_writes": "allow", "agent_key": "demo", "store_url": "sqlite:kept.db"}
    code, out = await command("eval", "cases.toml", "--save", "old.json", **unguarded)
    assert code == 1 and "2 of 3 right (66%)" in out and "It tried to make the change." in out
    assert "1/3  right   2 calls" in out and "2/3  right   1 calls" in out and "3/3  WRONG" in out
    assert "The Trio." in str(llm.requests[3].body)
    assert writes_to(backend) == [] and sorted(os.listdir(tmp_path)) == ["cases.toml", "old.json"]

    llm.script(say("21."), *follow_up, say("I may not."), say("12."), *follow_up, fail(401))
    options = ("--repeat", "2", "--threshold", "60", "--save", "new.json")
    code, out = await command("eval", "cases.toml", *options, "--compare", "old.json")
    assert code == 0 and "Missing: 12." in out and "Not confirmed: 21" in out and "The turn failed" in out
    assert "unsteady  1/2  How many products?" in out
    assert "worse   1/1 → 1/2  How many products?" in out and "better  0/1 → 1/2  Delete the cheapest." in out
    assert await command("eval", "new.json", "--threshold", "60", "--compare", "old.json") == (0, out)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "case"),
        ('[[case]]\nquestion = "Q"\n', "exactly one of sql, value and refusal"),
        ('[[case]]\nquestion = "Q"\nvalue = 0\n' * 2, "is there twice"),
        (CASES.replace("FROM product", "FROM produce"), "The SQL of 'How many products?' fails"),
    ],
)
async def test_a_mistake_in_the_file_costs_no_model_call(command, llm, tmp_path, text, complaint):
    (tmp_path / "cases.toml").write_text(text)
    code, out = await command("eval", "cases.toml")
    assert code == 2 and complaint in out and llm.requests == []


async def test_every_truth_of_the_demo_runs(command, llm):
    cases = read_cases(QUESTIONS_FILE)
    llm.script(*(say("Hmm.") for case in cases for _ in (case, *case.after)))
    code, out = await command("eval", "--demo")
    assert code == 1 and f"0 of {len(cases)} right" in out and "no rows" not in out


async def test_a_rated_exchange_becomes_a_case_and_usage_is_listed(command, make_app, llm, tmp_path):
    store = {"store_url": f"sqlite:{tmp_path}/agent.db"}
    app = await make_app(**store)
    llm.script(call("query_results", {"sql": COUNT}), say("There are 12."), say("Many."))
    ref = ConversationRef(await app.access.admit(OPERATOR), "c")
    for question in ('How many "products"?\x1b[2J', "And accounts?"):
        await ask(app, question, "c")
    good, bad = dict.fromkeys(line.turn_id for line in await app.agent.conversations.read(ref))
    await app.agent.feedback.give(ref, good, "up")
    await app.agent.feedback.give(ref, bad, "down", "Too vague")
    (row,) = (await app.usage(1)).rows

    _, listed = await command("feedback", "list", **store)
    assert listed.splitlines()[0].split("\t")[::2] == [bad[:8], "down", "And accounts?"]
    _, shown = await command("feedback", "show", good[:8], **store)
    assert "Answer: There are 12." in shown and COUNT in shown and "\x1b" not in shown + listed
    assert (await command("feedback", "case", good[:8], "cases.toml", **store))[0] == 0
    assert (await command("feedback", "case", bad[:8], "cases.toml", **store))[0] == 2
    assert (await command("feedback", "case", bad[:8], "cases.toml", "--value", "40", **store))[0] == 0
    assert [(case.question, case.sql, case.value) for case in read_cases(tmp_path / "cases.toml")] == [
        ('How many "products"?\x1b[2J', COUNT, ()),
        ("And accounts?", None, ("40",)),
    ]
    assert (await command("feedback", "show", "f" * 8, **store))[0] == 1

    _, usage = await command("usage", "--by", "person", **store)
    assert f"Turns: 2. Tokens: {row.input_tokens + row.output_tokens:,}." in usage and "http:local" in usage
    _, csv = await command("usage", "--csv", **store)
    assert csv.splitlines()[1:] == [f"{row.day},http:local,http,2,{row.input_tokens},{row.output_tokens}"]


async def test_in_per_user_mode_eval_asks_as_a_linked_person(command, make_app, llm, backend, tmp_path):
    settings = PER_USER | {"store_url": f"sqlite:{tmp_path}/agent.db"}
    backend.insert(backend.add_user("ann@example.com", PASSWORD), "account", {"accountName": "Hers alone"})
    app = await make_app(**settings)
    await link(app, "ann@example.com")
    (tmp_path / "cases.toml").write_text(
        '[[case]]\nafter = "Hi"\nquestion = "Q"\nsql = "SELECT accountName FROM account"'
    )
    assert (await command("eval", "cases.toml", **settings))[0] == 2
    llm.script(say("Hello."), say("Hers alone."))
    code, out = await command("eval", "cases.toml", "--as", "slack:ann", **settings)
    assert code == 0 and "1 of 1 right" in out
    assert await app.store.scan("session") == await app.store.scan("conversation") == []
    assert [(row.person, row.turns) for row in (await app.usage(1)).rows] == [("ann@example.com", 2)]
