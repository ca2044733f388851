"""Turns that need no loop: one tool with no model, or one reply with no tools. They have every turn's limits."""

from davepi_agent.core.context import TurnContext
from davepi_agent.core.events import Token, ToolCalled, ToolReturned
from davepi_agent.core.messages import ToolCall, ToolResult, UserMessage
from davepi_agent.core.model import Model, ModelRequest
from davepi_agent.core.tools import Toolbox

PLAIN = "Do the task with only the text that you are given. Reply in exactly the form that it asks for."


async def run_call(toolbox: Toolbox, call: ToolCall, context: TurnContext) -> str:
    def report(result: ToolResult) -> None:
        context.emit(ToolReturned(result.call_id, result.name, result.value, result.is_error))

    context.emit(ToolCalled(call.id, call.name, call.args))
    await toolbox.run([call], context, report)
    return ""


async def reply_plainly(model: Model, context: TurnContext) -> str:
    request = context.request
    messages = [*(line.as_message() for line in request.history), UserMessage(request.parts)]
    reply = await model.respond(ModelRequest(PLAIN, (), messages), lambda text: context.emit(Token(text)))
    context.ledger.usage += reply.usage
    return reply.message.text
