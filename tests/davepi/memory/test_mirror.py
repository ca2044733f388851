"""The copy of conversations in dAvePi's rows."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.callers import Sender
from davepi_agent.core.errors import NotFound, Unavailable
from davepi_agent.core.messages import DialogueLine
from davepi_agent.davepi.memory import mirror_rows
from tests.davepi.people import PASSWORD, PER_USER, admitted, ask, link, said
from tests.fakes.llm import say
from tests.turns import until


@pytest.fixture
def start(make_app):
    return lambda **settings: make_app(**{"agent_key": "help"} | settings)


def lines(backend):
    return [entry["content"] for row in backend.rows("conversation") for entry in json.loads(row["history"])]


async def flush(app, caller):
    await app.davepi.mirror.flush(caller.key)


async def listed(app, caller, before=None, limit=50):
    return [summary.id for summary in await app.agent.conversations.summaries(caller, before, limit)]


async def test_turns_are_saved_together_in_the_js_shape_when_the_agent_closes(base_settings, backend):
    # Never started, as when it is used as a library.
    app = await App.create(Environment(base_settings | {"agent_key": "help"}, env_file=None))
    caller = await admitted(app)
    for text in ("one", "two"):
        await ask(app, caller, text, "c1")
    assert backend.rows("conversation") == []
    await app.close()
    (row,) = backend.rows("conversation")
    assert (row["agentKey"], row["channel"], row["conversationId"]) == ("help", "http", "c1")
    assert json.loads(row["history"])[:2] == [
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": "ok"},
    ]
    assert [name for name, _ in backend.calls if not name.startswith("list_")] == ["create_conversation"]


async def test_a_long_conversation_continues_in_more_rows_and_restores_whole(start, backend, llm):
    app = await start()
    caller, expected = await admitted(app), []
    for n, question in enumerate(['"\\\x01😀' * 20_000, "short", "x" * 9000, "y" * 9000]):
        llm.script(say(f"answer {n}"))
        await ask(app, caller, question, "c1")
        await flush(app, caller)
        expected += [question, f"answer {n}"]
    assert max(len(json.dumps(row["history"], ensure_ascii=False)) for row in backend.rows("conversation")) < 50_000
    for question in ("after the first loss", "after the second"):
        app = await start()
        assert await said(app, caller, "c1") == expected
        assert await listed(app, caller) == ["c1"]
        await ask(app, caller, question, "c1")
        assert ("assistant", "answer 3") in llm.requests[-1].messages
        await flush(app, caller)
        expected += [question, "ok"]
    assert await said(await start(), caller, "c1") == expected


@pytest.mark.parametrize("tool", ["create_conversation", "update_conversation"])
async def test_a_lost_reply_repeats_nothing_and_the_retry_survives_a_restart(start, backend, monkeypatch, tool):
    app = await start(store_url="file:store.json")
    caller = await admitted(app)
    backend.drop_next_reply(tool=tool)
    for text in ("one", "two"):
        await ask(app, caller, text, "c1")
        await flush(app, caller)
    await ask(app, caller, "three", "c1")
    await backend.stop()
    await app.close()
    await backend.start()
    monkeypatch.setattr("davepi_agent.davepi.memory.mirror.SWEEP_SECONDS", 0.01)
    await start(store_url="file:store.json")
    await until(lambda: "three" in lines(backend))
    assert lines(backend) == ["one", "ok", "two", "ok", "three", "ok"]


async def test_an_outage_during_restore_loses_and_overwrites_nothing(start, backend):
    app = await start()
    caller = await admitted(app)
    await ask(app, caller, "one", "c1")
    await app.close()
    app = await start()
    backend.fail_next(500, tool="list_conversation")
    assert (await ask(app, caller, "two", "c1")).code == "BACKEND_ERROR"
    await ask(app, caller, "two", "c1")
    await flush(app, caller)
    assert await said(app, caller, "c1") == lines(backend) == ["one", "ok", "two", "ok"]


async def test_a_row_that_an_operator_deleted_stays_deleted(start, backend):
    app = await start()
    caller = await admitted(app)
    await ask(app, caller, "one", "c1")
    await flush(app, caller)
    await app.davepi.backend.call(caller, "delete_conversation", {"id": backend.rows("conversation")[0]["_id"]})
    await ask(app, caller, "two", "c1")
    await flush(app, caller)
    assert await said(await start(), caller, "c1") == ["two", "ok"]


async def test_callers_in_one_tenant_never_restore_or_list_each_other(start, backend):
    app = await start(agent_public_uses_bearer=True)
    people = [
        await admitted(app, "local", standing="stranger"),
        await admitted(app, "v2", standing="stranger"),
        await admitted(app),
        await admitted(app, "U1", "slack", "admitted"),
        await admitted(app, "U2", "slack", "admitted"),
    ]
    for n, caller in enumerate(people):
        await ask(app, caller, f"secret {n}", "same")
        await ask(app, caller, "more", f"own{n}")
        await flush(app, caller)
    await ask(app, people[3], "in the room", "same", room=True)
    await app.close()
    app = await start(agent_public_uses_bearer=True)
    for n, caller in enumerate(people):
        assert await said(app, caller, "same") == [f"secret {n}", "ok"]
        assert await listed(app, caller) == [f"own{n}", "same"]
    assert await said(app, people[4], "same", room=True) == ["in the room", "ok"]
    for name in {row["conversationId"] for row in backend.rows("conversation")} - {"same", "own0"}:
        with pytest.raises(NotFound):
            await said(app, people[0], name)


async def test_rows_of_the_js_agent_restore_and_are_never_rewritten(start, backend, owner):
    history = json.dumps([{"role": "user", "content": "old"}, {"role": "assistant", "content": "reply"}])
    common = {"agentKey": "help", "history": history, "systemSnapshot": "You are…"}
    backend.insert(owner, "conversation", common | {"channel": "http", "conversationId": "c1"})
    backend.insert(
        owner, "conversation", common | {"channel": "slack", "conversationId": "C::1", "channelUserId": "U1"}
    )
    app = await start(agent_public_uses_bearer=True)
    operator, member = await admitted(app), await admitted(app, "U2", "slack", "admitted")
    assert await listed(app, operator) == ["c1"]
    assert await listed(app, await admitted(app, "v", standing="stranger")) == []
    assert await said(app, member, "C::1", room=True) == ["old", "reply"]
    await ask(app, operator, "new", "c1")
    await app.close()
    assert backend.rows("conversation")[0]["history"] == history
    assert await said(await start(), operator, "c1") == ["old", "reply", "new", "ok"]


async def test_archived_conversations_are_paged(start):
    app = await start()
    caller = await admitted(app)
    for n in range(5):
        await ask(app, caller, "hi", f"c{n}")
    await app.close()
    app = await start()
    await ask(app, caller, "again", "c1")
    first = await app.agent.conversations.summaries(caller, None, 3)
    assert [summary.id for summary in first] == ["c1", "c4", "c3"]
    assert await listed(app, caller, first[-1].last_turn_at) == ["c2", "c0"]


async def test_a_linked_user_has_their_own_rows_in_any_browser_even_after_logging_out(start, backend):
    ann = backend.add_user("ann@example.com", PASSWORD)
    backend.add_user("bob@example.com", PASSWORD)
    app = await start(**PER_USER)
    await ask(app, await link(app, "ann@example.com", "browser1", "http"), "private", "c1")
    await app.linking.unlink(Sender("http", "browser1"))
    assert [row["userId"] for row in backend.rows("conversation")] == [ann.id]
    app = await start(**PER_USER)
    assert await said(app, await link(app, "ann@example.com", "browser2", "http"), "c1") == ["private", "ok"]
    bob = await link(app, "bob@example.com", "browser1", "http")
    assert await listed(app, bob) == []
    with pytest.raises(NotFound):
        await said(app, bob, "c1")


@pytest.mark.parametrize(
    "settings",
    [{"agent_key": None}, {"agent_persist_conversations": False}, {"davepi_bearer": None, "davepi_client_id": "pk"}],
)
async def test_when_nothing_is_mirrored(start, backend, settings):
    backend.add_client("pk")
    app = await start(**settings)
    assert (await ask(app, await admitted(app), "hi", "c1")).type == "done"
    await app.close()
    assert not [name for name, _ in backend.calls if "conversation" in name]


@given(st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.text(min_size=1), st.integers(1, 4000))))
def test_pieces_join_to_what_was_said(drawn):
    dialogue = [DialogueLine.of(role, text * times) for role, text, times in drawn]
    assert mirror_rows.joined(mirror_rows.pieces(dialogue)) == dialogue


async def test_a_refused_copy_is_put_off_and_kept(start, backend):
    fields = dict.fromkeys(("agentKey", "channel", "conversationId", "channelUserId", "history"), "String")
    backend.add_schema("conversation", fields | {"extra": {"type": "String", "required": True}})
    app = await start()
    await ask(app, caller := await admitted(app), "one", "c1")
    for _ in range(3):
        await flush(app, caller)
    assert [name for name, _ in backend.calls].count("create_conversation") == 1

    backend.add_schema("conversation", fields)
    await ask(app, caller, "two", "c1")
    await flush(app, caller)
    assert lines(backend) == ["one", "ok", "two", "ok"]


async def test_a_store_from_a_backup_overwrites_nothing(start, backend):
    app = await start(store_url="file:live.sqlite")
    await ask(app, caller := await admitted(app), "one", "c1")
    await flush(app, caller)
    with closing(sqlite3.connect("live.sqlite")) as live, closing(sqlite3.connect("backup.sqlite")) as backup:
        live.backup(backup)
    await ask(app, caller, "two", "c1")
    await flush(app, caller)
    restored = await start(store_url="file:backup.sqlite")
    await ask(restored, caller, "three", "c1")
    await flush(restored, caller)
    assert lines(backend) == ["one", "ok", "two", "ok", "three", "ok"]


async def test_what_one_browser_left_is_copied_after_a_sign_in_elsewhere(start, backend):
    backend.add_user("ann@example.com", PASSWORD)
    app = await start(**PER_USER)
    await ask(app, gone := await link(app, "ann@example.com", "first", "http"), "one", "c1")
    await app.linking.revoke(gone.key)
    assert backend.rows("conversation") == []
    await listed(app, await link(app, "ann@example.com", "second", "http"))
    await flush(app, gone)
    assert lines(backend) == ["one", "ok"]


async def test_a_turn_that_ends_during_a_copy_never_leaves_the_queue(start, backend, monkeypatch):
    app = await start()
    await ask(app, caller := await admitted(app), "one", "c1")
    release = backend.stall_next(tool="create_conversation")
    copying = asyncio.create_task(flush(app, caller))
    await until(lambda: "create_conversation" in dict(backend.calls))
    await ask(app, caller, "two", "c1")

    async def down(*_):
        raise Unavailable("The store is down.")

    with monkeypatch.context() as outage:
        outage.setattr(app.store, "index", down)
        release.set()
        await copying
    await flush(app, caller)
    assert lines(backend) == ["one", "ok", "two", "ok"]


async def test_a_row_that_a_late_request_set_back_is_made_whole(start, backend):
    app = await start(store_url="file:store.json")
    caller, rows = await admitted(app), []
    for text in ("one", "two"):
        await ask(app, caller, text, "c1")
        await flush(app, caller)
        rows += backend.rows("conversation")
    late = {"id": rows[0]["_id"], "record": {"history": rows[0]["history"]}}
    await app.davepi.backend.call(caller, "update_conversation", late)
    other = await start(store_url="file:store.json")
    await ask(other, caller, "three", "c1")
    await flush(other, caller)
    assert lines(backend) == ["one", "ok", "two", "ok", "three", "ok"]
