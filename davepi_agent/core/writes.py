"""Writes as a person sees them: before they run, and after."""

import re
from dataclasses import dataclass
from dataclasses import field as default
from typing import Literal, Protocol

from .callers import Caller
from .storage.codec import Json, JsonObject, compact

# "abandoned": the listener left a turn that nobody can come back to.
Outcome = Literal["approved", "rejected", "timeout", "stopped", "abandoned"]
SetState = Literal["proposed", "applying", "done", "rejected", "timeout", "stopped", "abandoned"]
ChangeOutcome = Literal["saved", "altered", "refused", "skipped", "unknown"]
Action = Literal["create", "update", "delete", "restore", "run"]
# A stretch of a long text: kept, taken out or put in.
Passage = tuple[Literal["=", "-", "+"], str]

OUTCOME_WORDS: dict[ChangeOutcome, str] = {
    "saved": "saved",
    "altered": "saved differently",
    "refused": "refused",
    "skipped": "skipped",
    "unknown": "unknown",
}
NOT_APPROVED: dict[SetState, str] = {
    "rejected": "Rejected, so it was not done.",
    "timeout": "No decision came in time, so it was not done.",
    "stopped": "Stopped, so it was not done.",
    "abandoned": "Interrupted, so it was not done.",
}
USED_CODE = "That code is not valid: it was used, has expired, or is someone else's."
# Letters and digits take turns, so that "approve ticket" and "approve 104233" are ordinary messages.
CODE_ALPHABETS = ("ABCDEFGHJKMNPQRSTUVWXYZ", "23456789")
_TYPED = re.compile(r"""[\s`*"]*(approve|reject|undo)\s+`?((?:[a-z][0-9]){3,5})[\s`*".!]*""", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class FieldChange:
    field: str
    before: Json
    after: Json
    # The rest only says how to show it.
    label: str = default(default="", compare=False)
    # Each side as a table would show it, where that is not the value itself.
    before_text: str = default(default="", compare=False)
    after_text: str = default(default="", compare=False)
    # For a long text, the changed words and a little around them.
    passages: tuple[Passage, ...] = default(default=(), compare=False)

    def line(self, action: Action) -> str:
        """Texts are quoted, so that none can pose as another line."""
        label = compact(self.label or self.field)[1:-1]
        if self.passages:
            marks = {"=": "{}", "-": "[removed: {}]", "+": "[added: {}]"}
            return f"{label}: " + " ".join(marks[kind].format(compact(text)) for kind, text in self.passages)
        before, after = self.before_text or _show(self.before), self.after_text or _show(self.after)
        return {"update": f"{label}: {before} → {after}", "delete": f"{label}: {before}"}.get(
            action, f"{label}: {after}"
        )


@dataclass(frozen=True, slots=True)
class Change:
    # "update" has both sides of each field, "delete" only `before`, and the others only `after`.
    action: Action
    # Such as `deal "Acme renewal"`.
    subject: str
    fields: tuple[FieldChange, ...] = ()
    # What else the person should know, such as what depends on a record. Each is one line.
    notes: tuple[str, ...] = default(default=(), compare=False)

    @property
    def title(self) -> str:
        return f"{self.action.capitalize()} {self.subject}"

    def lines(self) -> list[str]:
        return [*(each.line(self.action) for each in self.fields), *self.notes]


@dataclass(frozen=True, slots=True)
class ProposedWrite:
    name: str
    args: JsonObject
    change: Change


@dataclass(frozen=True, slots=True)
class WriteRecord:
    name: str
    title: str
    state: Literal["done", "unknown", "applying"]


@dataclass(frozen=True, slots=True)
class CardEntry:
    # The change's place in its set.
    position: int
    tool: str
    change: Change
    outcome: ChangeOutcome | None = None
    reason: str = ""

    @property
    def verdict(self) -> str:
        if self.outcome is None:
            return ""
        word = OUTCOME_WORDS[self.outcome].capitalize()
        return f"{word}: {self.reason}" if self.reason else f"{word}."


@dataclass(frozen=True, slots=True)
class Card:
    """A change set as every channel shows it."""

    # Also the code that a person types.
    id: str
    state: SetState
    # Such as "Update 500 products". It holds no value from any record.
    summary: str
    total: int
    # Every change, or for a large set a sample and the first that went wrong.
    entries: tuple[CardEntry, ...]
    who: Caller
    conversation: str | None
    created_at: float
    # None where no approval was needed.
    deadline: float | None = None
    deadline_text: str = ""
    counts: dict[ChangeOutcome, int] = default(default_factory=dict)
    notes: tuple[str, ...] = ()
    # Whether any change that was saved is of a kind that can be reversed.
    undoable: bool = False
    finished_at: float | None = None

    @property
    def open(self) -> bool:
        return self.state in ("proposed", "applying")

    @property
    def sampled(self) -> bool:
        return len(self.entries) < self.total

    @property
    def tally(self) -> str:
        return ", ".join(f"{self.counts[each]:,} {word}" for each, word in OUTCOME_WORDS.items() if each in self.counts)

    @property
    def status(self) -> str:
        """One line, with no value from any record."""
        if self.state == "proposed":
            return f"Decide by {self.deadline_text}."
        if self.state in NOT_APPROVED:
            return NOT_APPROVED[self.state]
        lead = "" if self.deadline is None else "Approved. "
        if self.state == "applying":
            done = sum(self.counts.values())
            return f"{lead}Saving: {done:,} of {self.total:,} done." if self.total > 1 else f"{lead}Saving…"
        if self.counts.keys() == {"saved"}:
            return f"{lead}All {self.total:,} saved." if self.total > 1 else f"{lead}Saved."
        if self.counts.keys() <= {"refused", "skipped"}:
            return f"{'Approved, but nothing' if lead else 'Nothing'} was saved: {self.tally}."
        return f"{lead}{self.tally}."

    def text(self) -> str:
        """The changes as plain text, to be shown as it is and never read as markup."""
        blocks = [
            "\n  ".join(filter(None, [entry.change.title, *entry.change.lines(), entry.verdict]))
            for entry in self.entries
        ]
        head = [f"{self.summary}. {len(self.entries)} are shown here:"] if self.sampled else []
        return "\n\n".join([*head, *blocks, *self.notes])

    def problems(self) -> list[str]:
        """A line for each change on the card that was not saved as shown."""
        return [f"{each.change.title}. {each.verdict}" for each in self.entries if each.outcome not in (None, "saved")]


class ChangeLog(Protocol):
    """Stored change sets. `owner` limits a call to one person's, and None is for the operator, who sees them all.

    A set that is missing, or another's, raises `NotFound`.
    """

    async def card(self, owner: Caller | None, set_id: str) -> Card: ...

    async def cards(self, owner: Caller | None, before: float | None, limit: int) -> list[Card]:
        """Latest first."""

    async def csv(self, owner: Caller | None, set_id: str) -> bytes:
        """Every field of every change, before and after, with its outcome."""

    async def halt(self, owner: Caller, set_id: str) -> None:
        """Stop a set that is being applied, after the write that is on its way."""


def typed_code(text: str) -> tuple[str, str] | None:
    """The verb and the code, if the whole message has the form of `approve K3M7P2`."""
    found = _TYPED.fullmatch(text) if len(text) < 100 else None
    return (found[1].lower(), found[2].upper()) if found else None


def _show(value: Json) -> str:
    return "(empty)" if value is None else compact(value)


def fenced(text: str) -> str:
    """`text` in a Markdown code block that it cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def recount(writes: list[WriteRecord]) -> str:
    """A sentence on what a turn that failed had already written, or "" for nothing."""
    leads = {
        "done": "Already done",
        "unknown": "Outcome unknown, so check before trying again",
        "applying": "Still being saved, so do not ask for it again",
    }
    titles = {lead: [write.title for write in writes if write.state == state] for state, lead in leads.items()}
    return " ".join(f"{lead}: {'; '.join(named)}." for lead, named in titles.items() if named)
