"""What deleting a conversation or a note leaves in dAvePi."""

from davepi_agent.core.requests import ConversationRef
from tests.davepi.people import admitted, ask
from tests.fakes.llm import call


async def test_the_rows_are_blanked_and_only_the_audit_log_keeps_the_text(make_app, register, real_url, llm):
    tenant = await register()
    app = await make_app(davepi_url=real_url, davepi_bearer=tenant.key, agent_key="help")
    ann = await admitted(app, "ann", standing="listed")
    llm.script(call("remember", {"about": "user", "text": "Likes zebras."}))
    await ask(app, ann, "I like zebras", "c")
    await app.davepi.mirror.flush(ann.key)
    assert "zebras" in str(await tenant.rows("conversation"))
    assert await app.profiles.notes(ann) == ["Likes zebras."]

    await app.profiles.forget(ann, "Likes zebras.")
    await app.agent.erase(ConversationRef(ann, "c"))
    await app.davepi.mirror.flush(ann.key)
    for resource in ("conversation", "customerProfile"):
        [row] = await tenant.rows(resource)
        assert "zebras" not in str(row)
        assert "zebras" in str(await tenant.batch([(f"history_{resource}", {"id": row["_id"]})]))
    assert await app.agent.conversations.summaries(ann, None, 10) == []
