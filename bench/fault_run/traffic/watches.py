"""A watch and a task for one person on each channel. They post apart from that person's own conversations."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import aiohttp

from davepi_agent.core.callers import Caller
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import encode
from davepi_agent.schedules.history import RunHistory
from davepi_agent.schedules.registry import PersonalSchedule, Registry
from davepi_agent.schedules.runs import Progress
from davepi_agent.schedules.watches import Watched
from davepi_agent.stores import open_store

from ..person import PATIENCE_SECONDS, RETRY_SECONDS
from ..script import ANSWER, SECRET, TAKE
from ..world import Traffic

PERIOD_SECONDS, ALARM_SECONDS = 2, 1.3
CHATS = {"http": "alerts", "slack": "D0ALERTS", "telegram": "999000", "whatsapp": "15559990000"}
# These cannot be asked whether a message arrived, so a crash just after one was sent repeats it.
CANNOT_TELL = ("telegram", "whatsapp")
CRASHES = ("replica killed", "replica frozen", "redis restarted")


@dataclass
class Watcher:
    person: object
    # The marks of the rows that it must report.
    alarms: list = field(default_factory=list)
    posts: list = field(default_factory=list)
    # A chat shows the first rows of a long table, and attaches all of them.
    attached: set = field(default_factory=set)

    def reports(self):
        return [found[0] for post in self.posts if (found := ANSWER.search(post))]

    def told(self):
        return Counter(mark for post in self.posts if not ANSWER.search(post) for mark in TAKE.findall(post))


class Watches(Traffic):
    async def prepare(self):
        world = self.world
        world.settings |= {"agent_watch_seconds": PERIOD_SECONDS}
        world.backend.add_schema("alarm", {"text": "String"})
        self._store = await open_store(world.settings["store_url"])
        world.running.push_async_callback(self._store.close)
        self._registry, self._watchers, self._resumed = Registry(self._store), [], 0
        world.telegram.message(int(CHATS["telegram"]), "hello")
        world.whatsapp.last_heard[CHATS["whatsapp"]] = time.time()
        for channel, chat in CHATS.items():
            person = [each for each in world.people if each.group == channel][-1]
            # On the web it is the browser's id, which a visit fills in.
            caller = Caller("linked", channel, getattr(person, "user", "none"), account=person.tenant.user.id)
            blank = PersonalSchedule("", "watch", "Alarms", ConversationRef(caller, chat, chat=chat), "UTC")
            watch = replace(blank, id=f"w{channel}", sql="SELECT _id, text FROM alarm")
            task = replace(
                blank, id=f"t{channel}", kind="task", name="Report", cron=f"*/{PERIOD_SECONDS * 2} * * * * *"
            )
            await self._store.put(watch.progress_key, encode(Progress(Watched(sql=watch.sql))), None)
            for each in (watch, replace(task, prompt=world.script.write(person, "read").text)):
                await self._registry.swap(None, replace(each, since=time.time()))
            self._watchers.append(Watcher(person))

    def begin(self):
        self._raising = asyncio.create_task(self._raise_alarms())
        self.world.running.callback(self._raising.cancel)

    def calm(self):
        self._raising.cancel()
        self._calm = time.time()

    async def finish(self):
        give_up = time.monotonic() + PATIENCE_SECONDS
        while (silent := await self._silent()) and time.monotonic() < give_up:
            await self._resume()
            await asyncio.sleep(RETRY_SECONDS)
        self._stuck = silent
        for watcher in self._watchers:
            await self._look(watcher)

    def violations(self):
        dice = self.world.dice
        for each in self._stuck:
            yield "stuck", f"the {each.kind} on {each.owner.channel} did not run once the faults had ended"
        for watcher in self._watchers:
            person, told = watcher.person, watcher.told()
            if lost := sorted(set(watcher.alarms) - told.keys() - watcher.attached) + ["any report"] * (
                not watcher.reports()
            ):
                yield "unanswered", f"{person} was never posted {lost[0]}"
            if (told.keys() | watcher.attached) - set(watcher.alarms) or set(SECRET.findall("".join(watcher.posts))) - {
                person.tenant.secret
            }:
                yield "crossed", f"the watch or task of {person} posted another's record"
            marks = Counter(TAKE.findall("\n".join(watcher.posts)))
            repeating = [post for post in watcher.posts if self._is_repeat(watcher, post, marks)]
            # Each repeat is two posts.
            excused = 2 * sum(dice.counts[each] for each in CRASHES)
            strict = [post for post in repeating if person.channel == "http" or not ANSWER.search(post)]
            if len(repeating) > excused or (strict and person.channel not in CANNOT_TELL):
                yield "shown twice", f"{person} was posted {repeating[0]!r} twice"

    def figures(self):
        told = [count for watcher in self._watchers for count in watcher.told().values()]
        return {
            "watches": {
                "rows": sum(len(watcher.alarms) for watcher in self._watchers),
                "told": len(told),
                "only in a file": sum(len(each.attached - each.told().keys()) for each in self._watchers),
                "told twice": sum(count > 1 for count in told),
            },
            "tasks": {"reports": sum(len(set(each.reports())) for each in self._watchers), "paused": self._resumed},
        }

    def _is_repeat(self, watcher, post, marks):
        """Beyond what a cut receipt excuses. Slack can be asked about a table, so there it excuses none."""
        excusable = watcher.person.channel in CANNOT_TELL or ANSWER.search(post)
        unconfirmed = self.world.dice.unconfirmed if excusable else lambda _: 0
        return any(marks[mark] > 1 + unconfirmed(mark) for mark in TAKE.findall(post))

    async def _silent(self):
        """Those that have not had a good run since the faults ended."""
        return [
            each
            for each in await self._registry.of(None)
            if ((await RunHistory(self._store, each.clock_name).read()).last_success or 0) <= self._calm
        ]

    async def _raise_alarms(self):
        tenants = {watcher.person.tenant.secret: watcher.person.tenant for watcher in self._watchers}
        # Apart from the numbers of the model's answers.
        marks = (f"take{number}x" for number in itertools.count(10**7))
        while True:
            for tenant in {**tenants, "": self.world.tenants[0]}.values():
                self.world.backend.insert(tenant.user, "alarm", {"text": f"{(mark := next(marks))} End."})
                for watcher in self._watchers:
                    watcher.alarms += [mark] * (watcher.person.tenant is tenant)
            await self._visit()
            await asyncio.sleep(ALARM_SECONDS)

    async def _visit(self):
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(ALARM_SECONDS), self._watchers[0].person.http.get("/me"):
                pass

    async def _resume(self):
        """A task whose model failed three times in a row is rightly paused. No fault here may pause a watch."""
        await self._visit()
        for each in await self._registry.of(None):
            if each.kind == "task" and each.state == "paused":
                self._resumed += bool(await self._registry.swap(each, replace(each, state="active", reason="")))

    async def _look(self, watcher):
        world, channel = self.world, watcher.person.channel
        if channel == "http":
            async with watcher.person.http.get(f"/conversations/{CHATS[channel]}/messages") as response:
                if response.ok:
                    parts = (part for each in (await response.json())["messages"] for part in each["parts"])
                    watcher.posts = [json.dumps(part) for part in parts if part["type"] in ("text", "table")]
            return
        chat = CHATS[channel]
        shown = {
            "slack": world.slack.chats[chat, None],
            "telegram": world.telegram.messages[int(CHATS["telegram"])],
            "whatsapp": world.whatsapp.chat(chat),
        }
        watcher.posts = [each.text for each in shown[channel]]
        files = {
            "telegram": [each.data for each in shown["telegram"]],
            "whatsapp": [each.file[1] for each in shown["whatsapp"] if each.file],
        }
        watcher.attached = set(TAKE.findall(b"\n".join(files.get(channel, ())).decode()))
