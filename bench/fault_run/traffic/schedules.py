"""Two schedules that tick every few seconds, each with a linked person's rights."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import dataclass

from ..person import PATIENCE_SECONDS
from ..script import ANSWER
from ..world import Traffic

PERIOD_SECONDS = 2
CHANNEL, GROUP = "C0DIGEST", -1006000
ENTRY = """
[[schedule]]
name = "{name}"
cron = "*/{period} * * * * *"
skill = "{name}"
user = "{person.channel}:{person.user}"
{destination}
"""


@dataclass
class Digest:
    person: object
    # The platform's own list of what was posted.
    posts: list
    # Before people have linked their accounts, every run fails.
    first: int = 0

    def reports(self):
        return [post for post in self.posts[self.first :] if ANSWER.match(post.text)]


class Schedules(Traffic):
    async def prepare(self):
        world, self._digests, self._stuck = self.world, [], []
        for channel, destination, posts in (
            ("slack", f'slack_channel = "{CHANNEL}"', world.slack.chats[CHANNEL, None]),
            ("telegram", f'telegram_chat = "{GROUP}"', world.telegram.messages[GROUP]),
        ):
            person, name = next(each for each in world.people if each.group == channel), f"{channel}-digest"
            skill = {"name": name, "description": "A digest.", "body": world.script.write(person, "read").text}
            approved = {"agentKey": world.settings["agent_key"], "status": "approved"}
            world.backend.insert(person.tenant.user, "skill", skill | approved)
            world.agent_file.append(
                ENTRY.format(name=name, period=PERIOD_SECONDS, person=person, destination=destination)
            )
            self._digests.append(Digest(person, posts))

    def begin(self):
        self._began = time.time()
        for digest in self._digests:
            digest.first = len(digest.posts)

    def calm(self):
        self._calm = time.time()

    async def finish(self):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while self._silent():  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        self._stuck, self._ended = self._silent(), time.time()

    def violations(self):
        for digest in self._stuck:
            yield "stuck", f"the schedule of {digest.person} posted no report once the faults had ended"
        for digest in self._digests:
            person, reports = digest.person, digest.reports()
            for text, count in Counter(post.text for post in reports).items():
                if count > 1 + self.world.dice.unconfirmed(text):
                    yield "shown twice", f"the schedule of {person} posted {text!r} {count} times"
                if person.tenant.secret not in text and "nothing" not in text:
                    yield "crossed", f"the schedule of {person} posted {text!r}"
            # Behind a slow run, each replica may be waiting with a tick of its own. Any more than that had no tick.
            backlog = most = previous = 0
            for period in sorted({post.text: post.at // PERIOD_SECONDS for post in reports}.values()):
                backlog, previous = max(backlog - (period - previous), 0) + 1, period
                most = max(most, backlog)
            if most > len(self.world.replicas) + 1:
                yield "ran twice", f"the schedule of {person} got {most:g} runs ahead of its ticks"

    def figures(self):
        reports = sum(len({post.text for post in digest.reports()}) for digest in self._digests)
        notices = sum("failed" in post.text for digest in self._digests for post in digest.posts[digest.first :])
        ticks = len(self._digests) * int(self._ended // PERIOD_SECONDS - self._began // PERIOD_SECONDS)
        return {"schedules": {"ticks": ticks, "reports": reports, "notices": notices}}

    def _silent(self):
        return [each for each in self._digests if not any(post.at > self._calm for post in each.reports())]
