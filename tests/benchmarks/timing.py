import statistics
import time


def median_seconds(call, budget=0.08):
    """The median time of a call that has already been made once."""
    times, deadline = [], time.perf_counter() + budget
    while time.perf_counter() < deadline or (len(times) < 5 and sum(times) < 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def table(headings, rows, left=1):
    """A Markdown table whose first `left` columns are text."""
    rule = ["---"] * left + ["--:"] * (len(headings) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, rule, *rows))
