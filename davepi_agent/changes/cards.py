"""A set's steps and results as its card, and as CSV."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Column
from davepi_agent.core.writes import OUTCOME_WORDS, Card, CardEntry, Change, ChangeOutcome, FieldChange, Passage
from davepi_agent.render.csv import csv_value, to_csv

from .sets import Step, StepResult

# A set with more changes to records than this shows a sample of them.
SHOWN_WHOLE = 25
SAMPLE, SHOWN_PROBLEMS = 5, 10
LONG_TEXT, CONTEXT_WORDS = 200, 6
# Comparing takes time in the square of the length, so a longer stretch is shown as replaced whole.
COMPARED_WORDS = 1500
_COLUMNS = ("Number", "Action", "Record", "Id", "Field", "Before", "After", "Saved", "Outcome", "Reason")


def summary(steps: Sequence[Step]) -> str:
    kinds = Counter((step.edit.verb, step.edit.resource) if step.edit else ("", "") for step in steps)
    parts = [
        f"{verb} {count:,} {resource} record{'s' * (count > 1)}" if verb else f"{count} action{'s' * (count > 1)}"
        for (verb, resource), count in kinds.items()
    ]
    text = ", ".join(parts)
    return text[0].upper() + text[1:]


def with_results(card: Card, steps: Sequence[Step], results: Mapping[int, StepResult]) -> Card:
    outcomes: dict[int, tuple[ChangeOutcome, str]] = {
        position: (result.outcome, result.reason)
        for position, result in results.items()
        if result.outcome != "begun" and result.outcome != "sent"
    } | {position: ("skipped", step.skip) for position, step in enumerate(steps) if step.skip}
    # A skip is often only the consequence of a refusal, so refusals come first.
    wrong = sorted((outcome == "skipped", at) for at, (outcome, _) in outcomes.items() if outcome != "saved")
    laid_out = {entry.position: entry.change for entry in card.entries}
    shown = sorted({*_sample(steps), *(position for _, position in wrong[:SHOWN_PROBLEMS])})
    return replace(
        card,
        entries=tuple(
            CardEntry(at, steps[at].tool, laid_out.get(at) or _marked(steps[at].change), *outcomes.get(at, (None, "")))
            for at in shown
        ),
        counts=dict(Counter(outcome for outcome, _ in outcomes.values())),
        undoable=any(
            outcome in ("saved", "altered") and steps[at].edit and not steps[at].final
            for at, (outcome, _) in outcomes.items()
        ),
    )


def as_csv(steps: Sequence[Step], results: Mapping[int, StepResult]) -> bytes:
    rows = (row for at, step in enumerate(steps) for row in _rows(at, step, results.get(at)))
    return to_csv([Column(name, name) for name in _COLUMNS], rows)


def passages(before: str, after: str) -> tuple[Passage, ...]:
    """The words that differ, with a few on either side."""
    old, new = (re.findall(r"\s+|[^\W\u2e80-\ud7ff]+|\S", text) for text in (before, after))
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    removed, added = old[head : len(old) - tail], new[head : len(new) - tail]
    codes: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(removed), 0, len(added))]
    if max(len(removed), len(added)) <= COMPARED_WORDS:
        codes = difflib.SequenceMatcher(str.isspace, removed, added, autojunk=False).get_opcodes()
    found: list[Passage] = [("=", _shortened(old[:head], start=False))]
    for kind, old_from, old_to, new_from, new_to in codes:
        if kind == "equal":
            found.append(("=", _shortened(removed[old_from:old_to])))
        else:
            found += [("-", "".join(removed[old_from:old_to])), ("+", "".join(added[new_from:new_to]))]
    found.append(("=", _shortened(old[len(old) - tail :], end=False)))
    return tuple(passage for passage in found if passage[1])


def _shared(old: list[str], new: list[str]) -> int:
    """How many words both begin with."""
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _shortened(words: list[str], start: bool = True, end: bool = True) -> str:
    # Spaces count as words here.
    kept = CONTEXT_WORDS * 2
    if len(words) <= kept * (start + end):
        return "".join(words)
    return "".join([*(words[:kept] if start else ()), "…", *(words[-kept:] if end else ())])


def _sample(steps: Sequence[Step]) -> Sequence[int]:
    """The first of each kind of change, and every one that is not to a record."""
    if len(steps) <= SHOWN_WHOLE:
        return range(len(steps))
    seen: Counter[str] = Counter()
    shown = []
    for position, step in enumerate(steps):
        seen[tool := step.edit.tool if step.edit else ""] += not step.skip
        if not tool or (seen[tool] <= SAMPLE and not step.skip):
            shown.append(position)
    return shown


def _marked(change: Change) -> Change:
    def mark(field: FieldChange) -> FieldChange:
        before, after = field.before, field.after
        is_long = isinstance(before, str) and isinstance(after, str) and min(len(before), len(after)) > LONG_TEXT
        return replace(field, passages=passages(before, after)) if is_long and not field.after_text else field

    return replace(change, fields=tuple(map(mark, change.fields)))


def _rows(position: int, step: Step, result: StepResult | None) -> Iterator[JsonObject]:
    outcome = "skipped" if step.skip else result.outcome if result else ""
    shared = {
        "Number": position + 1,
        "Action": step.change.action,
        "Record": step.change.subject,
        "Id": (result and result.id) or (step.edit and step.edit.id),
        "Outcome": next((word for name, word in OUTCOME_WORDS.items() if name == outcome), ""),
        "Reason": step.skip or (result and result.reason),
    }
    for field in step.change.fields:
        saved = result.saved.get(field.field) if result else None
        sides = {"Before": field.before, "After": field.after, "Saved": saved}
        if column := step.dates.get(field.field):
            sides = {side: csv_value(value, column) for side, value in sides.items()}
        # A value that the person may not read is not an empty one.
        unread = {"Before": field.before_text} if field.before is None and field.before_text else {}
        yield shared | {"Field": field.field} | sides | unread
    if not step.change.fields:
        yield shared
