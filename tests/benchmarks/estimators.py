"""Every array function beside its fastest peer, from NumPy and from torch.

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


def measure(name, shape, time_axis):
    arrays, settings = draw(name, shape, time_axis)
    function = getattr(tdref, name)
    expected = function(**arrays, **settings)

    jax_label, jax_function = peers.in_jax(name, time_axis)
    jitted = jax.jit(lambda *given: jax_function(**dict(zip(arrays, given, strict=True))))
    on_device = jax.device_put(list(arrays.values()))
    calls = {("any", jax_label): lambda: jax.block_until_ready(jitted(*on_device))}
    for library, (xp, convert) in LIBRARIES.items():
        given = {key: convert(array) for key, array in arrays.items()}
        calls[library, "tdref"] = functools.partial(function, **given, **settings)
        for label, peer in peers.eager(name, xp, shape[0], time_axis):
            calls[library, label] = functools.partial(peer, **given)
    for label, call in calls.items():
        assert_agrees(call(), expected, (name, label))
    limits = copying_calls(arrays.values(), as_tuple(expected))
    for label, call in limits.items():
        call()
        calls["memory", label] = call

    seconds = least_seconds(calls, rounds=4, budget=0.003)
    limit = min(seconds["memory", label] for label in limits)
    for library in LIBRARIES:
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
    """Small from NumPy, small from torch, large, large at worst, and the share of the limit."""
    large = [timing for timing in timings if timing.is_large]
    small = [
        min(x.ratio for x in timings if not x.is_large and x.library == library)
        for library in LIBRARIES
    ]
    ratios = [timing.ratio for timing in large]
    of_limit = geometric_mean(timing.memory_limit / timing.ours for timing in large)
    return *small, geometric_mean(ratios), min(ratios), of_limit


def report(names=FUNCTIONS):
    lines, columns = [], []
    for name in names:
        timings = [
            timing
            for shape in (SMALL, *LARGE)
            for time_axis in time_axes(name)
            for timing in measure(name, shape, time_axis)
        ]
        columns.append(figures(timings))
        *ratios, of_limit = columns[-1]
        fastest = ", ".join(sorted({timing.peer_name for timing in timings}, key=str.lower))
        lines.append([f"`{name}`", fastest, *(f"{x:.2f}" for x in ratios), f"{of_limit:.0%}"])
    *means, of_limit = (geometric_mean(column) for column in zip(*columns, strict=True))
    lines.append(["Geometric mean", "", *(f"{x:.2f}" for x in means), f"{of_limit:.0%}"])
    headings = ["Small, NumPy", "Small, torch", "Large", "Large, worst", "Memory speed"]
    return table(["Function", "Fastest peers", *headings], lines, left=2)


if __name__ == "__main__":
    print(report(sys.argv[1:] or FUNCTIONS))
