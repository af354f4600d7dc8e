"""Times several calls side by side, and prints tables."""

import math
import random
import time

HOPELESS_RATIO = 20  # A long call that is this far behind the fastest is not worth more rounds.
FEWEST_ROUNDS = 3


def least_seconds(calls, rounds=5, budget=0.02):
    """Each call's shortest time, by name. Other work on the machine can only add time.

    In each round, the calls take turns in random order. Each is repeated for `budget` seconds, and
    at least twice, so that its arrays are in the cache and its threads are awake.
    """
    best, rng = dict.fromkeys(calls, math.inf), random.Random(0)
    for finished_rounds in range(rounds):
        for name in rng.sample(list(calls), len(calls)):
            is_hopeless = best[name] > max(budget, HOPELESS_RATIO * min(best.values()))
            if finished_rounds < FEWEST_ROUNDS or not is_hopeless:
                best[name] = min(best[name], *_repeat(calls[name], budget))
    return best


def _repeat(call, budget):
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def table(headings, rows, left=1):
    """A Markdown table whose first `left` columns are text."""
    rule = ["---"] * left + ["--:"] * (len(headings) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, rule, *rows))
