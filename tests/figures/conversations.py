from davepi_agent.core.messages import AssistantMessage, ToolCall, ToolResult, ToolResults, UserMessage, result_text


def conversation(question, calls):
    """A turn as the transcript holds it, up to its answer."""
    asked = tuple(ToolCall(str(n), call["name"], call["args"]) for n, call in enumerate(calls))
    results = tuple(
        ToolResult(str(n), call["name"], result_text(call["result"]), call.get("failed", False))
        for n, call in enumerate(calls)
    )
    return [
        UserMessage.of(question, "Wednesday 2026-07-01 10:00+0000 UTC"),
        AssistantMessage("", asked),
        ToolResults(results),
    ]
