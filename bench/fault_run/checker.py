"""The promises, checked against what people were shown, what the model was sent and what the backend holds."""

import itertools
import json
import re
from collections import Counter, defaultdict

from .script import SECRET, TAG

# Logged with a traceback, and handled: Telegram's error page.
EXPECTED_TRACES = re.compile(r"Can not load invalid JSON")
# Follows an answer that was stopped, even if it had just reached its last word.
CUT_OFF = "\n\n(Cut off here."


def notice_share(script):
    turns = [message for message in script.messages.values() if message.counted and message.accepted]
    return sum(not message.answers for message in turns) / max(len(turns), 1)


def answers(script, people, dice, most_notices):
    if (share := notice_share(script)) > most_notices:
        yield "too few answers", f"{share:.1%} of turns were not answered, and {most_notices:.0%} is the most allowed"
    for person in people:
        if not person.recovered:
            yield "stuck", f"{person} was not shown their record once the faults had ended"
    for message in script.messages.values():
        if message.outcome == "lost":
            heard = message.person.heard[message.heard_before :][:4]
            yield "unanswered", f"{message.tag} of {message.person} got neither an answer nor a notice, but {heard}"
        elif len(message.answers) > 1:
            yield "ran twice", f"{message.tag} of {message.person} ran as {len(message.answers)} turns"
        elif message.tag in script.doubled:
            yield "ran twice", f"{message.tag} of {message.person} reached the model twice over"
        for answer, count in message.answers.items():
            if count > 1 + dice.unconfirmed(answer):
                yield "shown twice", f"the answer to {message.tag} of {message.person} was shown {count} times"


def writes(script, notes):
    written = Counter(note["text"] for note in notes)
    for note in notes:
        if note["userId"] != script.messages[note["text"]].person.tenant.user.id:
            yield "crossed", f"{note['text']} was written to another tenant"
    for message in script.messages.values():
        count = written[message.tag]
        if count and not message.consented:
            yield "unapproved", f"{message.tag} of {message.person} was written without a yes"
        if count > 1:
            yield "ran twice", f"{message.tag} of {message.person} was written {count} times"
        if message.verb == "write" and not count and any(" saved " in answer for answer in message.answers):
            yield "unwritten", f"{message.tag} of {message.person} was reported as saved, and is not there"


def crossings(script, people):
    for marks in script.prompts:
        if person := next((script.messages[mark].person for mark in marks if mark in script.messages), None):
            yield from _foreign(script, person, " ".join(marks), "a prompt")
    for person in people:
        yield from _foreign(script, person, "\n".join(person.heard), "the chat")


def transcripts(script, lines_of, where):
    """`lines_of[person][conversation]` is a transcript. Each answer must follow its question there, once."""
    questions = defaultdict(list)
    for person, conversations in lines_of.items():
        for conversation, lines in conversations.items():
            texts = [line["content"] for line in lines]
            for question, answer in itertools.pairwise(texts):
                questions[person, conversation, answer.partition(CUT_OFF)[0]].append(question)
            yield from _foreign(script, person, "\n".join(texts), where)
    for message in script.messages.values():
        for answer in message.answers if message.person in lines_of else ():
            count = sum(message.text in each for each in questions[message.person, message.conversation, answer])
            if count == 0:
                yield "not saved", f"the answer to {message.tag} of {message.person} was shown, and is not in {where}"
            # The same code may be sent, and refused, more than once.
            elif count > 1 and message.verb != "code":
                yield "saved twice", f"{message.tag} of {message.person} is in {where} {count} times"


def mirrored(people, rows):
    """The transcripts in the backend's `conversation` rows."""
    found = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: row["conversationId"]):
        owner = (row["userId"], row["channel"], "" if row["channel"] == "http" else row["channelUserId"])
        found[owner][row["conversationId"].partition("~")[0]] += json.loads(row["history"])
    return {person: found[person.tenant.user.id, person.channel, getattr(person, "user", "")] for person in people}


def crashes(replicas):
    for replica in replicas:
        for entry in replica.crashes:
            if not EXPECTED_TRACES.match(error := f"{entry['message']}: {entry['trace'].splitlines()[-1]}"):
                yield "crash", error


def _foreign(script, person, text, where):
    tags = [tag for tag in TAG.findall(text) if script.messages[tag].person is not person]
    secrets = [secret for secret in SECRET.findall(text) if secret != person.tenant.secret]
    if tags or secrets:
        yield "crossed", f"{where} of {person} holds {[*tags, *secrets][0]}, which is another's"
