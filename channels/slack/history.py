"""What takes a call to Slack to see: the thread above a message, and a file's bytes."""

from dataclasses import replace

from davepi_agent.core.parts import text_of
from davepi_agent.core.storage.codec import JsonObject

from ..delivery import Attachment, Earlier, Incoming, Refused
from ..delivery.incoming import label
from . import content
from .api import SlackApi
from .people import People

PAGE, MAX_PAGES, LATEST = 200, 10, 60
NO_SCOPE = "the Slack app lacks the files:read scope"


async def thread_above(api: SlackApi, people: People, message: Incoming) -> list[Earlier]:
    if message.thread in (None, message.message_id):
        return []
    where = {"channel": message.chat, "ts": message.thread, "latest": message.message_id, "limit": PAGE}
    posts: dict[str, JsonObject] = {}
    cursor = None
    # Pages run oldest first, and each repeats the thread's first message.
    for _ in range(MAX_PAGES):
        page = await api.call("conversations_replies", cursor=cursor, **where)
        # A thread in the assistant's pane begins with a placeholder.
        shown = (post for post in page["messages"] if post.get("subtype") != "assistant_app_thread")
        posts |= {post["ts"]: post for post in shown if float(post["ts"]) < float(message.message_id)}
        if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
            break
    if not posts:
        return []
    first, *rest = posts.values()
    found = [await _earlier(people, post) for post in (first, *rest[-LATEST:])]
    # A private chat is one conversation, so only the thread shows which of its messages is meant.
    if not (message.room or rest):
        found[0] = replace(found[0], chosen=True)
    if cursor or len(rest) > LATEST:
        found.insert(len(found) if cursor else 1, Earlier("Note", "Other messages are left out here, for length."))
    return found


async def download(api: SlackApi, file: Attachment) -> bytes:
    # An event from another organisation names a file and no more, and this call also shows a missing scope.
    try:
        found = (await api.call("files_info", file=file.handle))["file"]
    except Refused as error:
        raise Refused(NO_SCOPE if "missing_scope" in str(error) else str(error)) from None
    if found.get("is_external") or not (url := found.get("url_private_download") or found.get("url_private")):
        raise Refused("it is kept outside Slack")
    data = await api.download(url)
    # Slack answers a token that may not read the file with its sign-in page.
    if data[:15].lower() == b"<!doctype html>" and len(data) != found.get("size"):
        raise Refused("Slack did not let the bot read it")
    return data


async def _earlier(people: People, post: JsonObject) -> Earlier:
    bot_user = (await people.home.get()).bot_user
    text = f"{content.written(post, bot_user)}\n{text_of(content.quotes(post, bot_user))}".strip()
    if post.get("user") == bot_user:
        # The bot's own files are pictures and copies of tables that the model has made.
        names = "".join(f"\n(File: {file.name})" for file in content.files(post))
        return Earlier("Your earlier message in the thread, for whoever had asked", (text + names).strip())
    author = (
        post.get("username") or post.get("bot_profile", {}).get("name") or await people.name_of(post.get("user", ""))
    )
    return Earlier(label("Earlier in the thread,", author), await people.named(text), content.files(post))
