"""A rated exchange as JSON, and as a case for `davepi-agent eval`."""

import json
from datetime import UTC, datetime

from davepi_agent.core.conversations import Feedback
from davepi_agent.core.storage.codec import JsonObject

from . import evidence


def rating_fields(feedback: Feedback) -> JsonObject:
    return {"turnId": feedback.id, "rating": feedback.rating, "comment": feedback.comment}


def fields(feedback: Feedback) -> JsonObject:
    return (
        rating_fields(feedback)
        | {"at": datetime.fromtimestamp(feedback.at, UTC), "person": feedback.person, "name": feedback.name}
        | {"question": feedback.question, "answer": feedback.answer, "evalCase": eval_case(feedback)}
        | evidence.fields(feedback.evidence)
    )


def queries(feedback: Feedback) -> list[str]:
    return list(dict.fromkeys(source.sql for source in feedback.evidence.sources if source.sql))


def eval_case(feedback: Feedback, truth: JsonObject | None = None) -> str:
    """TOML. Only a good answer's single query is taken for the truth; any other is left as a comment to put right."""
    ran = queries(feedback)
    truth = truth or ({"sql": ran[0]} if feedback.rating == "up" and len(ran) == 1 else {})
    lines = ["[[case]]", *([f"# Comment: {_toml(feedback.comment)}"] if feedback.comment else [])]
    lines += [f"{name} = {_toml(value)}" for name, value in ({"question": feedback.question} | truth).items()]
    if not truth:
        lines += ["# Give the truth as sql, value or refusal.", *(f"# sql = {_toml(sql)}" for sql in ran)]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    """JSON's strings, numbers and booleans are TOML's. Escaping the unprintable also makes them safe in a terminal."""
    written = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08X}" for each in written)
