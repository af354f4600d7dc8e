import math
import random
import statistics
import time


def median_seconds(calls, rounds=5, budget=0.02):
    """Each call's median time in its best round, by name. Each has already been made once.

    They take turns in random order, so that a bad moment for the machine spoils only a round.
    A long call that is 20 times behind the fastest gets one round.
    """
    best, shuffled = dict.fromkeys(calls, math.inf), random.Random(0).sample
    for name in (name for _ in range(rounds) for name in shuffled(list(calls), len(calls))):
        if max(budget, 20 * min(best.values())) < best[name] < math.inf:
            continue
        times, deadline = [], time.perf_counter() + budget
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            calls[name]()
            times.append(time.perf_counter() - start)
        best[name] = min(best[name], statistics.median(times))
    return best


def table(headings, rows, left=1):
    """A Markdown table whose first `left` columns are text."""
    rule = ["---"] * left + ["--:"] * (len(headings) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, rule, *rows))
