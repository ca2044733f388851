"""The edits that reverse a set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .sets import RecordEdit, Step, StepResult

NAMED = 3


def reverse(steps: Sequence[Step], results: Mapping[int, StepResult]) -> tuple[list[RecordEdit], list[str]]:
    """The edits, latest first, and a sentence for each reason why some changes cannot be undone."""
    edits: list[RecordEdit] = []
    # By record: where its latest edit is in `edits`, and its fingerprint as the set left it.
    latest: dict[tuple[str, str], int] = {}
    left: dict[tuple[str, str], str] = {}
    final: dict[str, list[str]] = {}
    for position in sorted(results, reverse=True):
        step, result = steps[position], results[position]
        if result.outcome in ("refused", "skipped"):
            continue
        if reason := _why_final(step, result):
            final.setdefault(reason, []).append(step.change.title)
            continue
        assert step.edit
        record = step.edit.resource, result.id
        edit = RecordEdit("update", *record, step.before, left.setdefault(record, result.fingerprint))
        if step.edit.verb != "update":
            edit = replace(edit, verb="restore" if step.edit.verb == "delete" else "delete", values={})
        elif hidden := step.edit.values.keys() - step.before.keys():
            reason = f"You may not read {', '.join(sorted(hidden))}, so its earlier value is not known."
            final.setdefault(reason, []).append(step.change.title)
        if record in latest and edit.verb == edits[latest[record]].verb == "update":
            edits[latest[record]] = replace(edit, values=edits[latest[record]].values | edit.values)
        else:
            latest[record] = len(edits)
            edits.append(edit)
    return edits, [f"Cannot be undone: {_some(titles)}. {reason}" for reason, titles in final.items()]


def _why_final(step: Step, result: StepResult) -> str:
    if step.edit is None:
        return "Only changes to the fields of records can be."
    if result.outcome not in ("saved", "altered"):
        return "It is not known whether it was saved."
    return step.final or ("" if result.fingerprint else "The record could not be read after the change.")


def _some(titles: list[str]) -> str:
    more = f" and {len(titles) - NAMED:,} more" if len(titles) > NAMED else ""
    return "; ".join(titles[:NAMED]) + more
