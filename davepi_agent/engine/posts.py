"""A task's or a watch's post, as messages of the conversation that it was made in."""

from davepi_agent.core.messages import AssistantMessage, Message, UserMessage
from davepi_agent.core.schedules import Post


def messages_of(post: Post) -> list[Message]:
    return [
        UserMessage((post.source,), turn_id=post.id),
        AssistantMessage(post.text or "See above.", evidence=post.evidence or None, shown=post.visuals),
    ]


def is_among(post: Post, messages: list[Message]) -> bool:
    return any(isinstance(message, UserMessage) and message.turn_id == post.id for message in messages)
