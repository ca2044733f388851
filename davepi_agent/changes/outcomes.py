"""What became of a set, in the few words that the model needs."""

from collections.abc import Mapping, Sequence

from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.writes import OUTCOME_WORDS, Card, SetState, WriteRecord

from .sets import ChangeSet, Step, StepResult

TOLD_PROBLEMS = 5
NOT_DONE: dict[SetState, str] = {
    "rejected": "Not done: the person rejected it.",
    "timeout": "Not done: the request for approval timed out.",
    "stopped": "Not done: the person stopped the turn.",
    "abandoned": "Not done: the person left before it could run.",
    "proposed": "Not done yet: the person has been asked to approve it with a code.",
}
# A tool's result, and whether it is an error.
Answer = tuple[Json, bool]


def answers(changes: ChangeSet, steps: Sequence[Step], results: Mapping[int, StepResult]) -> list[Answer]:
    """One for each of the set's calls."""
    card = changes.card
    if card.state in NOT_DONE:
        return [(NOT_DONE[card.state], True)] * len(changes.calls)
    if card.state == "applying":
        going_on = "It goes on by itself, and the person is shown the outcome. Do not repeat it."
        return [({"changeSet": card.id, "outcome": card.status, "note": going_on}, False)] * len(changes.calls)
    positions: list[list[int]] = [[] for _ in changes.calls]
    for position, step in enumerate(steps):
        for call in step.calls:
            positions[call].append(position)
    return [
        _of_one(card, steps[own[0]], results[own[0]])
        if len(own) == 1 and own[0] in results and not call.bulk
        else _of_many(card, [(steps[at], results.get(at)) for at in own])
        for call, own in zip(changes.calls, positions, strict=True)
    ]


def news(card: Card) -> str:
    problems = card.problems()[:TOLD_PROBLEMS]
    status = "Still waiting for approval." if card.state == "proposed" else card.status
    return f"Change set {card.id} ({card.summary}): {status}" + (f" Data: {compact(problems)}" if problems else "")


def ledger_entries(changes: ChangeSet) -> list[WriteRecord]:
    card, name = changes.card, changes.calls[0].name
    if card.state == "applying":
        return [WriteRecord(name, card.summary, "applying")]
    if card.sampled:
        written = card.counts.keys() - {"refused", "skipped"}
        title = f"{card.summary} ({card.tally})"
        return [WriteRecord(name, title, "unknown" if "unknown" in written else "done")] if written else []
    return [
        WriteRecord(entry.tool, entry.change.title, "unknown" if entry.outcome == "unknown" else "done")
        for entry in card.entries
        if entry.outcome in ("saved", "altered", "unknown")
    ]


def _of_one(card: Card, step: Step, result: StepResult) -> Answer:
    if result.outcome == "unknown":
        return f"Outcome unknown. {result.reason} Do not repeat it.", True
    if result.outcome not in ("saved", "altered"):
        return result.reason if result.outcome == "refused" and not step.edit else f"Not done: {result.reason}", True
    if step.edit is None:
        return result.value, False
    told: JsonObject = {"outcome": "saved", "_id": result.id, "changeSet": card.id}
    if result.outcome == "altered":
        told |= {"outcome": "saved differently", "tellThePerson": result.reason}
    return told | ({"notes": step.change.notes} if step.edit.verb == "create" and step.change.notes else {}), False


def _of_many(card: Card, done: list[tuple[Step, StepResult | None]]) -> Answer:
    if not done:
        return {"outcome": "nothing to change"}, False
    told: JsonObject = {"changeSet": card.id}
    problems = []
    for step, result in done:
        outcome, reason = (result.outcome, result.reason) if result else ("skipped", step.skip)
        word = next(word for name, word in OUTCOME_WORDS.items() if name == outcome)
        told[word] = told.get(word, 0) + 1
        if outcome != "saved":
            problems.append((outcome == "skipped", f"{step.change.title}: {word}. {reason}"))
    problems.sort(key=lambda problem: problem[0])
    extras = {"firstProblems": [text for _, text in problems[:TOLD_PROBLEMS]], "notes": card.notes}
    return told | {name: value for name, value in extras.items() if value}, False
