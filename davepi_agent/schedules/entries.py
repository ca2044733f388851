"""A schedule as agent.toml or the Python API gives it."""

import re
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, field_validator, model_validator

from davepi_agent.core.settings import FileEntry, NonEmpty, ToolPatterns

from .timetables import valid_cron


class SkillJob(FileEntry):
    name: NonEmpty
    skill: NonEmpty
    prompt: str | None = None
    slack_channel: NonEmpty | None = None
    telegram_chat: NonEmpty | None = None
    thread: str | None = None
    writes: ToolPatterns = ()
    # In per-user mode, the linked person whose rights the run has.
    user: Annotated[str, Field(pattern=r"^\w+:.+")] | None = None

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if bool(self.slack_channel) == bool(self.telegram_chat):
            raise ValueError("set exactly one of slack_channel and telegram_chat")
        if self.thread and not re.fullmatch(r"\d+\.\d{6}" if self.slack_channel else r"\d+", self.thread):
            raise ValueError('thread should be a Slack timestamp, such as "1700000000.000100", or a Telegram topic id')
        return self

    @property
    def channel(self) -> Literal["slack", "telegram"]:
        return "slack" if self.slack_channel else "telegram"

    @field_validator("thread", mode="before")
    @classmethod
    def _keeps_its_digits(cls, value: object) -> object:
        if isinstance(value, float):
            raise ValueError("put a Slack thread's timestamp in quotes, or it loses digits")
        return value


class Schedule(SkillJob):
    cron: Annotated[str, AfterValidator(valid_cron)]
    timezone: ZoneInfo | None = None
