"""What is refused before anyone is asked, and what the card says of the rest."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from davepi_agent.changes.cards import passages
from tests.fakes.llm import call
from tests.turns import writes_to

from .refunds import run, together, update


@pytest.fixture
def deal(backend, owner):
    account = backend.insert(owner, "account", {"accountName": "Acme"})
    record = {"title": "Renewal", "amount": 1000, "closedAt": "2026-03-11T02:00:00Z", "parentAccountId": account["_id"]}
    return backend.insert(owner, "deal", record)


async def test_an_invalid_change_is_refused_with_the_valid_form(make_app, llm, backend, owner, deal):
    app, product, other = await make_app(), *backend.rows("product")[:2]
    new_deal = {"title": "T", "amount": 1, "parentAccountId": deal["parentAccountId"]}
    await run(app, llm, call("create_deal", {"record": new_deal}))
    made = writes_to(backend)
    twins = call("create_product", {"record": {"name": "A", "sku": "twin"}})
    for step, valid in [
        (update("deal", deal["_id"], stage="won"), "only to qualified, lost"),
        (update("deal", deal["_id"], stage="banana"), "only to qualified, lost"),
        (update("deal", deal["_id"], stage="qualified") + update("deal", deal["_id"], stage="won"), "proposal, lost"),
        (call("create_deal", {"record": new_deal | {"stage": "won"}}), "always has stage lead"),
        (update("deal", deal["_id"], amount="1,200"), "takes a number"),
        (update("product", product["_id"], price=True), "takes a number"),
        (update("deal", deal["_id"], closedAt="next week"), "ISO date"),
        (update("deal", deal["_id"], title=""), "required"),
        (update("deal", deal["_id"], parentAccountId="b" * 24), "no account has"),
        (update("deal", deal["_id"], parentAccountId="Acme"), "no account has"),
        (update("deal", "b" * 24, amount=1), "NOT_FOUND"),
        (update("deal", "../account", amount=1), "NOT_FOUND"),
        (update("product", product["_id"], sku=other["sku"]), "sku must be unique"),
        (call("create_product", {"record": {"name": "p2", "sku": product["sku"]}}), "sku must be unique"),
        (twins + call("create_product", {"record": {"name": "B", "sku": "twin"}}), "in this same change"),
        (update("deal", deal["_id"], notes="x") + call("delete_deal", {"id": deal["_id"]}), "not a writable field"),
        (call("update_deal", {"id": deal["_id"]}) + call("delete_deal", {"id": deal["_id"]}), "another change"),
        (call("delete_deal", {"id": deal["_id"]}) + update("deal", deal["_id"], amount=2), "it is deleted"),
    ]:
        turn = await run(app, llm, step)
        assert turn.asked is None, valid
        assert all(isinstance(text, str) for text in turn.told)
        assert valid in " ".join(turn.told)
    assert writes_to(backend) == made


async def test_a_change_that_changes_nothing_is_not_offered_but_letter_case_counts(make_app, llm, backend, deal):
    app = await make_app(agent_timezone="America/New_York")
    for same in ({"amount": 1000}, {"amount": "1000.0"}, {"closedAt": "2026-03-10T22:00"}, {"expectedCloseAt": None}):
        turn = await run(app, llm, update("deal", deal["_id"], **same))
        assert (turn.asked, turn.told[0]["outcome"]) == (None, "nothing to change")
    await run(app, llm, update("deal", deal["_id"], title="renewal", amount=1000, expectedCloseAt="2026-04-01"))
    sent = {"title": "renewal", "expectedCloseAt": "2026-04-01T00:00:00.000Z"}
    assert writes_to(backend) == [("update_deal", {"id": deal["_id"], "record": sent})]


async def test_a_time_without_an_offset_is_the_persons(make_app, llm, backend, deal):
    app = await make_app(agent_timezone="America/New_York")
    turn = await run(app, llm, update("deal", deal["_id"], closedAt="2026-07-01T15:00"))
    assert (turn.outcomes, backend.rows("deal")[-1]["closedAt"]) == (["saved"], "2026-07-01T19:00:00.000Z")


async def test_updates_are_folded_and_transitions_are_ordered(make_app, llm, backend, deal):
    app, stages = await make_app(), ["qualified", "proposal", "negotiation", "won"]
    turn = await run(app, llm, together(update("deal", deal["_id"], stage=stage) for stage in stages))
    shown = [(field.before, field.after) for entry in turn.asked.entries for field in entry.change.fields]
    assert shown == list(zip(["lead", *stages], stages, strict=False))
    assert (turn.outcomes, backend.rows("deal")[-1]["stage"]) == (["saved"] * 4, "won")
    turn = await run(app, llm, update("deal", deal["_id"], amount=5) + update("deal", deal["_id"], title="X", amount=6))
    assert writes_to(backend)[4:] == [("update_deal", {"id": deal["_id"], "record": {"amount": 6, "title": "X"}})]
    assert [told["outcome"] for told in turn.told] == ["saved", "saved"]


async def test_two_records_can_swap_a_unique_value(make_app, llm, backend, owner):
    a, b = backend.rows("product")[:2]
    moves = [(a, "parked"), (b, a["sku"]), (a, b["sku"])]
    turn = await run(await make_app(), llm, together(update("product", row["_id"], sku=sku) for row, sku in moves))
    assert turn.outcomes == ["saved"] * 3


async def test_a_first_state_that_cannot_be_known_is_left_off_the_card(make_app, llm, backend):
    key = backend.api_key(backend.add_user("new@example.com", "a-password"))
    step = call("create_ticket", {"record": {"title": "T", "body": "B", "reporterId": "x", "priority": "urgent"}})
    turn = await run(await make_app(davepi_bearer=key), llm, step)
    assert "priority" not in [field.field for field in turn.asked.entries[0].change.fields]
    assert 'Priority is not saved as "urgent"' in turn.asked.text()
    assert "urgent" in turn.told[0]["notes"][0]


async def test_the_card_reads_as_tables_do(make_app, llm, backend, owner, deal):
    globex = backend.insert(owner, "account", {"accountName": "Globex"})
    twin = backend.insert(owner, "deal", {"title": "Renewal", "amount": 1, "parentAccountId": globex["_id"]})
    article = backend.insert(owner, "article", {"title": "Terms", "body": "Words. " * 330 + "Pay in 30 days."})
    step = (
        update("deal", deal["_id"], amount=1250000.5, closedAt="2026-03-10T21:00", expectedCloseAt="2026-04-01")
        + update(
            "deal", twin["_id"], amount=10.4895, closedAt="2026-03-10T20:00", parentAccountId=deal["parentAccountId"]
        )
        + update("article", article["_id"], body=article["body"].replace("30", "60"))
        + call("delete_account", {"id": globex["_id"]})
    )
    text = (await run(await make_app(agent_timezone="America/New_York"), llm, step, lambda _: False)).asked.text()
    for line in (
        f'Update deal "Renewal" (Account: "Acme", id {deal["_id"]})',
        f'Update deal "Renewal" (Account: "Globex", id {twin["_id"]})',
        "Amount: $1,000.00 → $1,250,000.50",
        "Amount: $1.00 → $10.49 (exactly 10.4895)",
        "Closed: 2026-03-10 22:00 → 2026-03-10 21:00",
        "Closed: (empty) → 2026-03-10 20:00",
        "Expected close: (empty) → 2026-04-01",
        'Account: "Globex (',
        'Pay in " [removed: "30"] [added: "60"] " days."',
        '1 deal record refers to it, and will be left pointing at nothing: "Renewal"',
    ):
        assert line in text
    assert len(text) < 1200


async def test_a_field_that_cannot_be_read_is_neither_empty_nor_lost(make_app, llm, backend, owner):
    comment = backend.insert(owner, "comment", {"body": "Hi", "ticketId": "t", "internal": True})
    app = await make_app()
    turn = await run(app, llm, update("comment", comment["_id"], internal=False))
    assert "Internal: (hidden from you) → No" in turn.asked.text()
    assert (turn.outcomes, backend.rows("comment")[-1]["internal"]) == (["saved"], False)
    assert b"internal,(hidden from you),false" in await app.agent.changes.csv(None, turn.card.id)
    assert "earlier value is not known" in str((await run(app, llm, call("undo_change"))).told)


async def test_a_card_names_no_record_of_a_denied_resource(make_app, llm, backend, owner):
    old, new = (backend.insert(owner, "account", {"accountName": name})["_id"] for name in ("Zebra", "Quagga"))
    deal = backend.insert(owner, "deal", {"title": "D", "amount": 5, "parentAccountId": old})["_id"]
    app = await make_app(agent_tools_deny="*_account")
    turn = await run(app, llm, update("deal", deal, parentAccountId=new))
    assert turn.outcomes == ["saved"]
    assert new in (text := turn.asked.text())
    assert [word for word in ("Zebra", "Quagga", "no such") if word in text] == []


async def test_the_csv_gives_both_sides_of_a_time_as_the_card_does(make_app, llm, backend, owner):
    deal = backend.insert(owner, "deal", {"title": "D", "amount": 5, "closedAt": "2026-03-11T02:00:00.000Z"})["_id"]
    app = await make_app(agent_timezone="America/New_York")
    turn = await run(app, llm, update("deal", deal, closedAt="2026-03-10T21:00"))
    [row] = csv.DictReader(io.StringIO((await app.agent.changes.csv(None, turn.card.id)).decode("utf-8-sig")))
    assert [row[side][:16] for side in ("Before", "After", "Saved")] == [
        "2026-03-10 22:00",
        "2026-03-10 21:00",
        "2026-03-10 21:00",
    ]


@given(*[st.lists(st.sampled_from(["a", "bb", " ", "\n", ".", "語", "é"]), max_size=12).map("".join)] * 2)
def test_marked_words_spell_both_texts(before, after):
    marked = passages(before, after)
    assert "".join(text for kind, text in marked if kind != "+") == before
    assert "".join(text for kind, text in marked if kind != "-") == after
