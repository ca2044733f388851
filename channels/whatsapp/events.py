"""The parts of Meta's notifications that we read."""

from collections.abc import Container, Iterator
from typing import Annotated

from pydantic import BaseModel, Field

from davepi_agent.core.codec import JsonObject
from davepi_agent.core.parts import Quote

from ..delivery import Incoming

# Nobody expects an answer to these.
SILENT = frozenset({"reaction", "system", "request_welcome", "edit", "revoke"})


class TextBody(BaseModel):
    body: str = ""


class Button(BaseModel):
    id: str


class Interactive(BaseModel):
    button_reply: Button | None = None


class Media(BaseModel):
    caption: str = ""


class Context(BaseModel):
    forwarded: bool = False
    frequently_forwarded: bool = False


class Message(BaseModel):
    id: str
    type: str
    timestamp: int = 0
    # Absent for someone who shows only a username.
    phone: Annotated[str, Field(alias="from")] = ""
    from_user_id: str = ""
    group_id: str = ""
    context: Context = Context()
    text: TextBody = TextBody()
    interactive: Interactive = Interactive()
    image: Media = Media()
    video: Media = Media()
    document: Media = Media()

    def sender(self, listed: Container[str]) -> str:
        """The phone number, which is how operators know people, unless it is hidden or they listed the other id."""
        return self.from_user_id if self.from_user_id in listed else self.phone or self.from_user_id


class ContactProfile(BaseModel):
    name: str = ""


class Contact(BaseModel):
    wa_id: str = ""
    user_id: str = ""
    profile: ContactProfile = ContactProfile()


class DeliveryStatus(BaseModel):
    status: str
    errors: tuple[JsonObject, ...] = ()


class Metadata(BaseModel):
    phone_number_id: str = ""


class Value(BaseModel):
    metadata: Metadata = Metadata()
    contacts: tuple[Contact, ...] = ()
    messages: tuple[Message, ...] = ()
    statuses: tuple[DeliveryStatus, ...] = ()
    errors: tuple[JsonObject, ...] = ()

    def spoken(self) -> list[Message]:
        messages = (message for message in self.messages if message.type not in SILENT and not message.group_id)
        return sorted(messages, key=lambda message: message.timestamp)

    def incoming(self, message: Message, sender: str) -> Incoming:
        name = next((c.profile.name for c in self.contacts if sender in (c.wa_id, c.user_id)), "")
        text = message.text.body or message.image.caption or message.video.caption or message.document.caption
        quotes: tuple[Quote, ...] = ()
        if text and (message.context.forwarded or message.context.frequently_forwarded):
            text, quotes = "", (Quote(text),)
        return Incoming(
            message.id,
            sender,
            sender,
            text,
            name,
            message_id=message.id,
            attachment=message.type != "text",
            quotes=quotes,
        )


class WebhookChange(BaseModel):
    field: str
    value: JsonObject


class WebhookEntry(BaseModel):
    changes: tuple[WebhookChange, ...] = ()


class Notification(BaseModel):
    entry: tuple[WebhookEntry, ...] = ()

    def about(self, number_id: str) -> Iterator[Value]:
        """One Meta app sends the notifications of all its numbers to the same webhook."""
        for change in (change for entry in self.entry for change in entry.changes if change.field == "messages"):
            if (value := Value.model_validate(change.value)).metadata.phone_number_id == number_id:
                yield value
