"""How many planted errors the figure check catches, how many right answers it doubts, and its CPU time.

    python -m bench.figure_check [SET.jsonl] [--show]

Each line of a set has a question, its tool calls, a right answer, and the replacement that makes that answer wrong.
"""

import json
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from davepi_agent.figures.check import check_figures
from tests.figures.conversations import conversation


def timed(answer, messages, times):
    started = time.thread_time()
    figures = check_figures(answer, messages).unconfirmed
    times.append(1000 * (time.thread_time() - started))
    return figures


def digits(text):
    return re.sub(r"\D", "", text)


def main(path, show):
    planted, caught, doubted, times = Counter(), Counter(), 0, []
    cases = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
    for case in cases:
        messages, plant = conversation(case["question"], case["calls"]), case["plant"]
        wrongly = timed(case["right"], messages, times)
        marked = timed(case["right"].replace(plant["from"], plant["to"], 1), messages, times)
        # It counts only if the planted figure itself is marked.
        found = any(
            digits(figure) in digits(plant["to"]) or digits(plant["to"]) in digits(figure)
            for figure in set(marked) - set(wrongly)
        )
        planted[plant["kind"]] += 1
        caught[plant["kind"]] += found
        doubted += bool(wrongly)
        if show and wrongly:
            print(f"doubted {wrongly}: {case['right']!r}")
        if show and not found:
            print(f"missed {plant['from']!r} → {plant['to']!r}: {case['right']!r}")
    for kind, count in planted.items():
        print(f"{kind}: {caught[kind]} of {count} caught")
    print(f"Caught {caught.total()} of {len(cases)} planted errors ({caught.total() / len(cases):.1%})")
    print(f"Doubted {doubted} of {len(cases)} right answers ({doubted / len(cases):.1%})")
    percentiles = statistics.quantiles(times, n=100)
    print(f"CPU per answer: median {percentiles[49]:.2f} ms, 99th {percentiles[98]:.2f} ms, most {max(times):.2f} ms")


if __name__ == "__main__":
    paths = [Path(each) for each in sys.argv[1:] if each != "--show"]
    main(paths[0] if paths else Path(__file__).with_name("held_out.jsonl"), "--show" in sys.argv)
