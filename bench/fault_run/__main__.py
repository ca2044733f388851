"""Three replicas on one Redis, under traffic and faults. The exit code is 1 if a promise was broken.

    python -m bench.fault_run --seed 1 --turns 5000 [--without GUARD]

The seed fixes what each person asks and the order of the outages. Timing still differs from run to run.
"""

import argparse
import asyncio
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from .checker import notice_share
from .run import Run
from .script import TAG
from .unguarded import GUARDS

EXAMPLES = 10


def report(run):
    world = run.world
    messages = world.script.messages.values()
    turns = [message for message in messages if message.counted and message.accepted]
    for group in dict.fromkeys(person.group for person in world.people):
        show(group, Counter(message.outcome for message in turns if message.person.group == group))
    print(f"not answered: {notice_share(world.script):.1%}")
    show("notices", Counter(TAG.sub("", m.notice).split(".")[0] for m in turns if m.outcome == "notice"), "\n  ")
    print(
        f"HTTP turns refused or cut before they began, and sent again: {sum(m.counted for m in messages) - len(turns)}"
    )
    print(f"answers sent again after a cut receipt: {sum(max(m.answers.values(), default=0) > 1 for m in messages)}")
    show("writes asked for, to", Counter(message.decision for message in turns if message.decision))
    for title, counts in run.figures.items():
        print(f"{title}:", ", ".join(f"{name} {count}" for name, count in counts.items()))
    show("faults", world.dice.counts)
    show("violations", Counter(kind for kind, _ in run.violations))
    for kind in sorted({kind for kind, _ in run.violations}):
        for text in [text for each, text in run.violations if each == kind][:EXAMPLES]:
            print(f"  {kind}: {text}")


def show(title, counts, between=" "):
    listed = ",".join(f"{between}{name} {count}" for name, count in sorted(counts.items()))
    print(f"{title} ({counts.total()}):{listed}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--turns", type=int, default=5000)
    parser.add_argument("--without", action="append", default=[], choices=GUARDS, help="patch out a guard")
    parser.add_argument("--limit", type=float, default=Run.limit_seconds, help="seconds after which the run fails")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the logs and Redis's files")
    options = parser.parse_args()
    # So that the replicas and Redis are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run, began = (
        Run(options.seed, options.turns, without=options.without, limit_seconds=options.limit),
        time.monotonic(),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(tempfile.mkdtemp(dir=options.keep or scratch)).resolve()
        asyncio.run(run.execute(folder))
    print(f"seed {run.seed}, {run.turns} turns, {len(run.world.people)} people, {time.monotonic() - began:.0f} s")
    report(run)
    return bool(run.violations)


if __name__ == "__main__":
    sys.exit(main())
