import logging

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from tests.fakes.llm import call, fail, say
from tests.turns import ask


async def test_metrics_count_turns_tokens_tools_and_approvals(make_app, llm):
    app = await make_app()
    llm.script(call("list_product") + call("create_account", {"record": {"accountName": "N"}}), say("ok"), fail(400))
    await ask(app, "one", decide=lambda _: False)
    await ask(app, "two")
    samples = {
        (sample.name.removeprefix("davepi_agent_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(app.metrics().decode())
        for sample in family.samples
    }
    assert samples["turns_total", "http", "done"] == samples["turns_total", "http", "MODEL_ERROR"] == 1
    assert samples["first_token_seconds_count",] == samples["tool_seconds_count", "list_product"] == 1
    assert samples["approvals_total", "rejected"] == 1
    assert samples["tokens_total", "cache_read"] > 0
    assert samples["turns_running",] == 0


async def test_model_and_tool_spans_lie_inside_the_turn(make_app, llm, monkeypatch):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    # The real setter works once in a process.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    llm.script(call("list_product"), say("ok"))
    await ask(await make_app(), "go")
    *inner, turn = [span for span in spans.get_finished_spans() if span.instrumentation_scope.name == "davepi_agent"]
    assert [span.name for span in inner] == ["model", "tool list_product", "model"]
    assert {span.parent.span_id for span in inner} == {turn.context.span_id}


async def test_business_data_is_logged_only_with_trace_on(make_app, caplog):
    caplog.set_level(logging.DEBUG, "davepi_agent")
    await ask(await make_app(), "a private question")
    await ask(await make_app(agent_trace=True), "a traced question")
    logged = str([vars(record) for record in caplog.records])
    assert "private" not in logged
    assert "a traced question" in logged
