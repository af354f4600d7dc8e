"""`check`, the import and the first call, each in a new process, beside `import torch`."""

import statistics
import subprocess
import sys

from tests.benchmarks.timing import table

SUBJECTS = """
import numpy as np
import tdref

def subject(rewards, values, next_values, terminated, truncated, gamma, lam):
    advantages, running = np.zeros_like(rewards), 0.0
    for t in reversed(range(len(rewards))):
        done = terminated[t] or truncated[t]
        delta = rewards[t] + (0 if {stops} else gamma * next_values[t]) - values[t]
        advantages[t] = running = delta + (0 if done else {decay} * running)
    return advantages

try:
    faults = tdref.check(subject, against=tdref.gae).faults
except tdref.Mismatch as mismatch:
    faults = str(mismatch) and mismatch.report.faults or None
assert faults == {faults}
"""
NAMED = ["truncation-as-termination", "decay-missing-gamma"]
PROGRAMS = {
    "`import torch`": "import torch",
    "`import tdref`": "import tdref",
    "import, and a first `gae`": (
        "import tdref; tdref.gae([1.0], values=[1.0], next_values=[1.0], gamma=0.9, lam=0.9)"
    ),
    **{
        f"import, and `check` of a Python GAE {name}": SUBJECTS.format(
            stops=stops, decay=decay, faults=faults
        )
        for name, stops, decay, faults in (
            ("that is right", "terminated[t]", "gamma * lam", []),
            ("with one named fault", "done", "gamma * lam", NAMED[:1]),
            ("with two", "done", "lam", NAMED),
            ("with a fault that has no name", "terminated[t]", "gamma * lam * lam", None),
        )
    },
}


def seconds(program):
    timed = (
        f"import time; start = time.perf_counter()\n{program}\nprint(time.perf_counter() - start)"
    )
    done = subprocess.run([sys.executable, "-c", timed], stdout=subprocess.PIPE, check=True)
    return float(done.stdout)


def report(rounds=7):
    # The first round fills the compilation cache.
    times = [[seconds(program) for program in PROGRAMS.values()] for _ in range(rounds + 1)][1:]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    rows = [
        [name, f"{median:.3f}", f"{median / medians[0]:.2f}"]
        for name, median in zip(PROGRAMS, medians, strict=True)
    ]
    return table(["In a new process", "Seconds", "÷ `import torch`"], rows)
