"""Every array function beside its fastest peer, from NumPy, from torch and under `jax.jit`.

`python -m tests.benchmarks.estimators [FUNCTION ...]` also prints each single timing.
"""

import functools
import sys
from statistics import geometric_mean
from typing import NamedTuple

import jax
import numpy as np
import torch

import tdref
from tests.benchmarks import peers
from tests.benchmarks.inputs import FUNCTIONS, draw, time_axes
from tests.benchmarks.memory import copying_calls
from tests.benchmarks.timing import least_seconds, table

SMALL = (128, 8)
LARGE = ((48, 1300), (6000, 11), (1000, 500))
LIBRARIES = {"NumPy": (np, np.asarray), "torch": (torch, torch.from_numpy)}


class Timing(NamedTuple):
    """One function on one shape and layout, from one library. Times are in seconds."""

    library: str
    is_large: bool
    ours: float
    peer: float
    peer_name: str
    memory_limit: float

    @property
    def ratio(self):
        return self.peer / self.ours


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_agrees(result, expected, label):
    for part, right in zip(as_tuple(result), as_tuple(expected), strict=True):
        assert part.shape == right.shape, label
        # Nearly tied actions may swap in float32, so a few rows in 10,000 may differ.
        assert np.mean(np.abs(np.asarray(part) - right) <= 1e-3 * np.abs(right).max()) > 0.999, (
            label
        )


def under_jit(function, arrays):
    jitted = jax.jit(lambda *given: function(**dict(zip(arrays, given, strict=True))))
    on_device = jax.device_put(list(arrays.values()))
    return lambda: jax.block_until_ready(jitted(*on_device))


def measure(name, shape, time_axis):
    """A timing for each library. The peer under `jit` is a rival of tdref in all of them."""
    arrays, settings = draw(name, shape, time_axis)
    function = functools.partial(getattr(tdref, name), **settings)
    expected = function(**arrays)

    jax_label, jax_function = peers.in_jax(name, time_axis)
    calls = {("any", jax_label): under_jit(jax_function, arrays)}
    calls["jit", "tdref"] = under_jit(function, arrays)
    for library, (xp, convert) in LIBRARIES.items():
        given = {key: convert(array) for key, array in arrays.items()}
        calls[library, "tdref"] = functools.partial(function, **given)
        for label, peer in peers.eager(name, xp, shape[0], time_axis):
            calls[library, label] = functools.partial(peer, **given)
    for label, call in calls.items():
        assert_agrees(call(), expected, (name, label))
    limits = copying_calls(arrays.values(), as_tuple(expected))
    for label, call in limits.items():
        call()
        calls["memory", label] = call

    seconds = least_seconds(calls, rounds=6, budget=0.002)
    limit = min(seconds["memory", label] for label in limits)
    for library in (*LIBRARIES, "jit"):
        rivals = {
            label: time for (kind, label), time in seconds.items() if kind in (library, "any")
        }
        ours = rivals.pop("tdref")
        fastest = min(rivals, key=rivals.get)
        timing = Timing(library, shape != SMALL, ours, rivals[fastest], fastest, limit)
        times = f"{1e6 * ours:.1f} µs, {fastest} {1e6 * timing.peer:.1f}, limit {1e6 * limit:.1f}"
        print(name, shape, time_axis, library, f"{timing.ratio:.2f}:", times, file=sys.stderr)
        yield timing


def figures(timings):
    """One row of the table, by heading."""
    small = [x for x in timings if not x.is_large]
    large = [x for x in timings if x.is_large and x.library in LIBRARIES]
    return {
        "Small, NumPy": min(x.ratio for x in small if x.library == "NumPy"),
        "Small, torch": min(x.ratio for x in small if x.library == "torch"),
        "Large": geometric_mean(x.ratio for x in large),
        "Large, worst": min(x.ratio for x in large),
        "Memory limit": geometric_mean(x.memory_limit / x.ours for x in large),
        "Under `jit`": geometric_mean(x.ratio for x in timings if x.library == "jit"),
    }


def cells(row):
    return [f"{x:.0%}" if heading == "Memory limit" else f"{x:.2f}" for heading, x in row.items()]


def report(names=FUNCTIONS):
    lines, rows = [], []
    for name in names:
        timings = [
            timing
            for shape in (SMALL, *LARGE)
            for time_axis in time_axes(name)
            for timing in measure(name, shape, time_axis)
        ]
        rows.append(figures(timings))
        fastest = ", ".join(sorted({timing.peer_name for timing in timings}, key=str.lower))
        lines.append([f"`{name}`", fastest, *cells(rows[-1])])
    means = {heading: geometric_mean(row[heading] for row in rows) for heading in rows[0]}
    lines.append(["Geometric mean", "", *cells(means)])
    return table(["Function", "Fastest peers", *means], lines, left=2)


if __name__ == "__main__":
    print(report(sys.argv[1:] or FUNCTIONS))
