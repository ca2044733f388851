"""`change_records` and `undo_change`."""

import csv
import io

import pytest

from davepi_agent.core.requests import Upload
from davepi_agent.davepi.records.writes import RecordWrites
from davepi_agent.tools import changes
from tests.fakes.llm import call, say
from tests.turns import ask, writes_to

from .refunds import REFUSAL, add_refunds, amounts, bulk, run, update

UNDO = call("undo_change")


@pytest.fixture
def ids(backend, owner):
    return add_refunds(backend, owner, 40)


async def test_one_call_changes_many_and_undo_spares_what_was_edited(make_app, llm, backend, ids):
    app = await make_app()
    turn = await run(app, llm, bulk("SELECT _id, round(amount * 1.05, 2) AS amount FROM refund"), conversation="a")
    raised = [round(n * 1.05, 2) for n in range(1, 41)]
    assert (amounts(backend), len(writes_to(backend))) == (raised, 40)
    assert (turn.asked.summary, len(turn.asked.entries)) == ("Update 40 refund records", 5)
    assert turn.told == [{"changeSet": turn.card.id, "saved": 40}]
    rows = csv.DictReader(io.StringIO((await app.agent.changes.csv(None, turn.card.id)).decode("utf-8-sig")))
    assert {row["Id"]: (float(row["Before"]), float(row["Saved"]), row["Outcome"]) for row in rows} == {
        each: (n + 1, raised[n], "saved") for n, each in enumerate(ids)
    }
    backend.edit("refund", ids[7], amount=77)
    undo = await run(app, llm, UNDO, conversation="b")
    assert "It was changed again since." in undo.asked.text()
    assert undo.card.counts == {"saved": 39, "skipped": 1}
    assert amounts(backend) == [77 if n == 8 else n for n in range(1, 41)]


@pytest.mark.parametrize(
    ("refused", "counts"),
    [("amount % 4 = 0", {"saved": 30, "refused": 10}), ("true", {"refused": 10, "skipped": 30})],
)
async def test_the_rest_go_on_unless_failures_keep_coming(make_app, llm, ids, refused, counts):
    sql = f"SELECT _id, CASE WHEN {refused} THEN 900 ELSE 99 END AS amount FROM refund ORDER BY reason"
    turn = await run(await make_app(), llm, bulk(sql))
    assert turn.card.counts == counts
    assert REFUSAL in turn.card.problems()[0]
    assert len(turn.told[0]["firstProblems"]) == 5


async def test_a_blank_cell_leaves_its_field_alone_unless_it_is_cleared(make_app, llm, backend, ids):
    app, sql = await make_app(), "SELECT _id, ' ' AS reason, NULL AS amount, 'X' AS code FROM refund WHERE amount = 1"
    await run(app, llm, bulk(sql))
    await run(app, llm, bulk(sql, clear=["amount"]))
    assert [args["record"] for _, args in writes_to(backend)] == [{"code": "X"}, {"amount": None}]
    await run(app, llm, UNDO)
    assert amounts(backend)[0] == 1


async def test_a_spreadsheet_is_matched_to_its_records(make_app, llm, backend, ids):
    sheet = Upload.of("fixes.csv", "\ufeffReason;New amount\r\nR0;12,5\r\nR1;\r\nR2;3\r\nUnknown;7\r\n".encode())
    sql = 'SELECT r._id, f."New amount" AS amount FROM refund r JOIN f1 f ON f.Reason = r.reason'
    turn = await run(await make_app(), llm, bulk(sql), conversation="c", files=(sheet,))
    assert (turn.outcomes, amounts(backend)[:3]) == (["saved"], [12.5, 2, 3])
    assert "Left out, because nothing would change: 2." in turn.asked.notes


async def test_new_values_come_from_the_records_as_they_are_now(make_app, llm, backend, ids):
    def edit_and_reject_the_first(event):
        if first := event.writes[0].args["sql"] == sql:
            backend.edit("refund", ids[0], amount=10)
        return not first

    sql = "SELECT _id, amount * 2 AS amount FROM refund"
    llm.script(bulk(sql))
    await run(await make_app(), llm, bulk(f"{sql} ORDER BY 2"), edit_and_reject_the_first)
    assert amounts(backend)[:2] == [20, 4]


async def test_a_handle_is_read_again_for_a_change(make_app, llm, backend, ids):
    def after_a_colleagues_edit(_):
        backend.edit("refund", ids[0], amount=30)
        llm.responder = lambda _: say("ok")
        return call("change_records", {"resource": "refund", "action": "update", "source": "r1"})

    llm.script(call("query_results", {"sql": "SELECT _id, amount * 2 AS amount FROM refund WHERE reason = 'R0'"}))
    llm.responder = after_a_colleagues_edit
    await ask(await make_app(agent_writes="allow"), "Double it")
    assert amounts(backend)[:2] == [60, 2]


@pytest.mark.parametrize(
    ("step", "left"),
    [
        (bulk("SELECT _id, amount * 2 AS amount FROM refund WHERE amount < 4"), [30, 4, 6]),
        (bulk("SELECT _id FROM refund WHERE amount < 4", "delete"), [30]),
    ],
)
async def test_an_edit_between_the_query_and_the_card_is_spared(make_app, llm, backend, ids, monkeypatch, step, left):
    plan = RecordWrites.plan

    def after_a_colleagues_edits(*arguments):
        backend.edit("refund", ids[0], amount=30)
        backend.edit("refund", ids[1], code="Not read by the query")
        return plan(*arguments)

    monkeypatch.setattr(RecordWrites, "plan", after_a_colleagues_edits)
    turn = await run(await make_app(), llm, step)
    assert "Someone else changed the record" in turn.asked.text()
    assert turn.card.counts == {"saved": 2, "skipped": 1}
    assert [row["amount"] for row in backend.rows("refund")[:3] if not row["deletedAt"]] == left


async def test_every_action_is_undone_by_its_reverse(make_app, llm, backend, ids):
    def kept():
        return sorted(row["reason"] for row in backend.rows("refund") if not row["deletedAt"])

    app, before = await make_app(), kept()
    await run(app, llm, bulk("SELECT reason || ' again' AS reason FROM refund WHERE amount < 3", "create"))
    assert set(kept()) - set(before) == {"R0 again", "R1 again"}
    await run(app, llm, UNDO)
    assert kept() == before
    await run(app, llm, call("list_refund", {"filter": {"amount": {"$gt": 2}}}), conversation="c")
    await run(
        app, llm, call("change_records", {"resource": "refund", "action": "delete", "source": "r1"}), conversation="c"
    )
    assert kept() == ["R0", "R1"]
    await run(app, llm, UNDO)
    assert kept() == before
    await run(app, llm, bulk("SELECT _id FROM refund WHERE amount = 1", "delete"))
    await run(app, llm, call("list_refund", {"filter": {"reason": "R0"}, "includeDeleted": True}), conversation="c")
    await run(
        app, llm, call("change_records", {"resource": "refund", "action": "restore", "source": "r2"}), conversation="c"
    )
    assert kept() == before


async def test_undo_says_what_cannot_be_undone(make_app, llm, backend, owner, ids):
    app, deal = await make_app(), backend.insert(owner, "deal", {"title": "D", "amount": 5})
    await run(app, llm, update("deal", deal["_id"], stage="qualified", amount=6))
    turn = await run(app, llm, UNDO)
    assert 'Stage cannot go back from "qualified" to "lead", so it stays.' in turn.asked.text()
    assert [backend.rows("deal")[-1][name] for name in ("stage", "amount")] == ["qualified", 5]
    await run(app, llm, update("refund", ids[0], amount=900))
    refused = (await app.agent.changes.cards(None, None, 1))[0].id
    assert "nothing to undo" in (await run(app, llm, call("undo_change", {"id": refused}))).told[0]


async def test_a_mistake_in_the_rows_is_told_and_nothing_is_offered(make_app, llm, backend, ids, monkeypatch):
    app = await make_app()
    for step, told in [
        (bulk("SELECT amount FROM refund"), "needs the _id"),
        (bulk("SELECT _id FROM refund"), "no field to set"),
        (bulk("SELECT _id, amount * 2 FROM refund"), "not a writable field"),
        (bulk("SELECT _id, reason AS amount FROM refund"), "takes a number"),
        (bulk("SELECT _id, 1 AS amount FROM refund WHERE amount < 0"), "no rows"),
        (bulk("SELECT NULL AS _id, 1 AS amount"), "Row 1 has no _id"),
        (bulk("SELECT _id, 98 AS amount FROM refund UNION ALL SELECT _id, 99 FROM refund"), "different values"),
        (bulk("SELECT _id, 1 AS amount FROM refund", resource="account"), "not a writable field"),
        (bulk("SELECT _id FROM refund", "delete", "account"), "NOT_FOUND"),
        (bulk("SELECT _id FROM refund", "delete", "conversation"), "not available"),
        (bulk("SELECT _id, amount FROM refund"), "nothing to change"),
        (call("change_records", {"resource": "refund", "action": "delete"}), "either sql or source"),
        (UNDO, "no change that could be undone"),
    ]:
        turn = await run(app, llm, step)
        assert turn.asked is None, told
        assert told in str(turn.told)
        assert len(str(turn.told)) < 1500
    monkeypatch.setattr(changes, "MAX_RECORDS", 39)
    assert "That is 40 records" in (await run(app, llm, bulk("SELECT _id FROM refund", "delete"))).told[0]
    assert writes_to(backend) == []
