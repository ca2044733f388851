"""The parts of Meta's notifications that we read."""

from collections.abc import Container, Iterator
from typing import Annotated

from pydantic import BaseModel, Field

from davepi_agent.core.parts import Quote
from davepi_agent.core.storage.codec import JsonObject, compact

from ..delivery import Attachment, Incoming

# Nobody expects an answer to these.
SILENT = frozenset({"reaction", "system", "request_welcome", "revoke"})


class TextBody(BaseModel):
    body: str = ""


class Button(BaseModel):
    id: str


class Interactive(BaseModel):
    button_reply: Button | None = None
    list_reply: JsonObject = {}


class MediaObject(BaseModel):
    id: str = ""
    caption: str = ""
    filename: str = ""
    mime_type: str = ""
    # Recorded in the chat, as opposed to an audio file.
    voice: bool = False


class MessageContext(BaseModel):
    # Of the message that this one replies to.
    id: str = ""
    referred_product: JsonObject = {}
    forwarded: bool = False
    frequently_forwarded: bool = False


class MessageContent(BaseModel):
    type: str = ""
    text: TextBody = TextBody()
    interactive: Interactive = Interactive()
    # A template's quick reply.
    button: JsonObject = {}
    image: MediaObject = MediaObject()
    video: MediaObject = MediaObject()
    document: MediaObject = MediaObject()
    audio: MediaObject = MediaObject()
    location: JsonObject = {}
    contacts: tuple[JsonObject, ...] = ()
    order: JsonObject = {}
    # The advertisement that led to the message.
    referral: JsonObject = {}

    @property
    def words(self) -> str:
        chosen = self.button.get("text") or self.interactive.list_reply.get("title")
        return self.text.body or self.image.caption or self.video.caption or self.document.caption or chosen or ""

    def shared(self) -> dict[str, object]:
        advertisement = {
            part: self.referral[part] for part in ("headline", "body", "source_url") if part in self.referral
        }
        return {"location": self.location, "contacts": self.contacts, "order": self.order, "advert": advertisement}

    def files(self, quoted: bool) -> tuple[Attachment, ...]:
        media = {"photo": self.image, "video": self.video, "file": self.document, "voice": self.audio}
        return tuple(
            Attachment(
                each.id, each.filename or kind + _extension(each), voice=each.voice and not quoted, quoted=quoted
            )
            for kind, each in media.items()
            if each.id
        )


class Edit(BaseModel):
    original_message_id: str
    message: MessageContent = MessageContent()


class Reaction(BaseModel):
    message_id: str = ""
    # Absent when a reaction is taken away.
    emoji: str = ""


class Message(MessageContent):
    id: str
    timestamp: int = 0
    # Absent for someone who shows only a username.
    phone: Annotated[str, Field(alias="from")] = ""
    from_user_id: str = ""
    group_id: str = ""
    context: MessageContext = MessageContext()
    edit: Edit | None = None
    reaction: Reaction | None = None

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
    id: str = ""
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

    def incoming(self, message: Message, sender: str) -> Incoming | None:
        name = next((c.profile.name for c in self.contacts if sender in (c.wa_id, c.user_id)), "")
        if edit := message.edit:
            words = edit.message.words
            edited = Incoming(edit.original_message_id, sender, sender, words, name, message_id=message.id, edited=True)
            return edited if words else None
        context, text = message.context, message.words
        forwarded = context.forwarded or context.frequently_forwarded
        things = message.shared() | {"product": context.referred_product}
        quotes = [Quote(compact(thing), f"Shared {what}") for what, thing in things.items() if thing]
        if text and forwarded:
            text, quotes = "", [Quote(text), *quotes]
        files = message.files(forwarded)
        return Incoming(
            message.id,
            sender,
            sender,
            text,
            name,
            message_id=message.id,
            attachment=message.type != "text" and not (text or quotes or files),
            quotes=tuple(quotes),
            files=files,
            reply_to="" if context.referred_product else context.id,
            # Each of several photos or documents is a message of its own.
            unfinished=bool(files) and message.type != "audio",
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


def _extension(media: MediaObject) -> str:
    subtype = media.mime_type.partition(";")[0].partition("/")[2]
    return f".{subtype}" if subtype.isalnum() else ""
