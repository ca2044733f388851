"""Who someone is, and whether the workspace vouches for them."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from aiolimiter import AsyncLimiter
from cachetools import TTLCache

from ..delivery import Refused, Throttled
from . import markup
from .api import SlackApi

# Also how long someone who was made a guest is still taken for a member.
CACHE_SECONDS = 300
CACHE_ENTRIES = 10_000
MAX_MENTIONS = 50
# Slack allows the whole app 100.
PROFILES_PER_MINUTE = 90
NOT_A_FULL_MEMBER = ("is_restricted", "is_ultra_restricted", "is_stranger", "is_bot", "deleted")


@dataclass(frozen=True, slots=True)
class Workspace:
    team: str
    # Set when the workspace is one of several in an organisation.
    enterprise: str | None
    bot_user: str


@dataclass(frozen=True, slots=True)
class Person:
    name: str = ""
    team: str = ""
    member: bool = False


class Lookups[T]:
    """Recent answers by key. Callers who ask at the same time share one request, and failures are not kept."""

    def __init__(self, fetch: Callable[[str], Coroutine[Any, Any, T]]) -> None:
        self._fetch = fetch
        self._known: TTLCache[str, T] = TTLCache(CACHE_ENTRIES, CACHE_SECONDS)
        self._locks: TTLCache[str, asyncio.Lock] = TTLCache(CACHE_ENTRIES, CACHE_SECONDS)

    async def get(self, key: str = "") -> T:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if (value := self._known.get(key)) is None:
                value = self._known[key] = await self._fetch(key)
            return value


class People:
    def __init__(self, api: SlackApi) -> None:
        self._api, self._profiles = api, AsyncLimiter(PROFILES_PER_MINUTE)
        self.home = Lookups(self._workspace)
        self.by_id = Lookups(self._person)
        self.direct_chats = Lookups(self._direct_chat)

    async def named(self, text: str) -> str:
        """`text` with people's names for their mentions."""
        users = list(dict.fromkeys(markup.USER_MENTION.findall(text)))[:MAX_MENTIONS]
        names = {user: (await self.by_id.get(user)).name for user in users}
        return markup.USER_MENTION.sub(lambda mention: f"@{names.get(mention[1]) or mention[1]}", text)

    async def name_of(self, user_id: str) -> str:
        return user_id and ((await self.by_id.get(user_id)).name or user_id)

    async def _workspace(self, _: str) -> Workspace:
        bot = await self._api.call("auth_test")
        return Workspace(bot["team_id"], bot.get("enterprise_id"), bot["user_id"])

    async def _person(self, user_id: str) -> Person:
        home = await self.home.get()
        if not self._profiles.has_capacity():
            raise Throttled(1)
        await self._profiles.acquire()
        try:
            user = (await self._api.call("users_info", user=user_id))["user"]
        except Refused:  # Slack hides some people from other organisations.
            return Person()
        profile, team = user.get("profile", {}), user.get("team_id", "")
        colleague = home.enterprise and user.get("enterprise_user", {}).get("enterprise_id") == home.enterprise
        member = bool(team == home.team or colleague) and not any(map(user.get, NOT_A_FULL_MEMBER))
        return Person(profile.get("real_name") or profile.get("display_name") or user.get("name", ""), team, member)

    async def _direct_chat(self, user_id: str) -> str:
        return str((await self._api.call("conversations_open", users=user_id))["channel"]["id"])
