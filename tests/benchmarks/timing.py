import statistics
import time


def median_seconds(calls, pause=0.0, rounds=5, budget=0.02):
    """The median time of each call, by name. Each has already been made once.

    They take turns, so that a bad moment for the machine spoils one round and not one call.
    """
    medians = {name: [] for name in calls}
    for name in list(calls) * rounds:
        times, deadline = [], time.perf_counter() + budget
        while not times or time.perf_counter() < deadline:
            resume = time.perf_counter() + pause
            while (start := time.perf_counter()) < resume:
                pass
            calls[name]()
            times.append(time.perf_counter() - start)
        medians[name].append(statistics.median(times))
    return {name: statistics.median(each) for name, each in medians.items()}


def table(headings, rows, left=1):
    """A Markdown table whose first `left` columns are text."""
    rule = ["---"] * left + ["--:"] * (len(headings) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, rule, *rows))
