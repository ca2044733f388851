"""Slack's payloads as messages and button presses."""

from dataclasses import dataclass

from davepi_agent.core.channel import Destination
from davepi_agent.core.parts import Quote
from davepi_agent.core.storage.codec import JsonObject

from ..delivery import Incoming
from ..delivery.incoming import EDIT_SECONDS
from . import blocks, content

# The other subtypes are deletions, joins and the like.
SPOKEN = (None, "file_share", "thread_broadcast", "me_message")
ONLY_A_MENTION = Quote("The speaker only mentioned you, to call you into this thread.", "Note")


@dataclass(frozen=True, slots=True)
class Press:
    user_id: str
    question_id: str
    approved: bool
    where: Destination


def message_in(body: JsonObject) -> Incoming | None:
    """The message, if a person wrote it to the bot."""
    event = body["event"]
    # A link's preview arrives as a change too, with nothing edited.
    if event.get("subtype") == "message_changed" and "edited" in event.get("message", ()):
        event = event["message"] | {name: event.get(name) for name in ("type", "channel", "channel_type")}
    direct = event["type"] == "message" and event.get("channel_type") == "im"
    if not (direct or event["type"] == "app_mention") or event.get("subtype") not in SPOKEN:
        return None
    bot_user = next((grant["user_id"] for grant in body.get("authorizations", ()) if grant.get("is_bot")), "")
    if event.get("bot_id") or event.get("user") in (None, bot_user, "USLACKBOT"):
        return None
    chat, ts = event["channel"], event["ts"]
    if float(event.get("edited", event)["ts"]) - float(ts) > EDIT_SECONDS:
        return None
    room = not direct and not chat.startswith("D")
    text, quotes = content.written(event, bot_user), content.quotes(event, bot_user)
    if room and event.get("thread_ts") and not text:
        quotes += (ONLY_A_MENTION,)
    return Incoming(
        # Not the event's id: one message can come as two events.
        id=f"{chat}/{ts}",
        user_id=event["user"],
        chat=chat,
        text=text,
        thread=event.get("thread_ts") or (ts if room else None),
        message_id=ts,
        team=event.get("user_team") or event.get("team") or body["team_id"],
        room=room,
        outsiders=room and bool(body.get("is_ext_shared_channel")),
        quotes=quotes,
        files=content.files(event),
        edited="edited" in event,
    )


def press_in(body: JsonObject) -> Press:
    action = body["actions"][0]
    where = Destination(body["channel"]["id"], body.get("message", {}).get("thread_ts"))
    return Press(body["user"]["id"], action["value"], action["action_id"] == blocks.APPROVE, where)
