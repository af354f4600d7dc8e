"""Recovers how a rate, such as α or ε, changes during training.

No form of decay is assumed. A rate is accepted if it is constant, or if it depends on one *clock*
alone and never rises. A clock is the episode, the step, or the number of visits. With a wrong
target, the rate that each update implies jumps up and down, and no clock fits it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.tables.training_run import TrainingRun
from tdref.oracle.watch.planted import Floats

Clock = NDArray[np.intp]  # Its reading at each step.

_FEWEST_SAMPLES = 3
_FEWEST_SAMPLES_OF_FALLING_RATE = 20  # So many are not in falling order by chance.
_ENTRY_VISITS = "the visits to the entry"
_TYPED_DIGITS = 4


class Schedule(NamedTuple):
    """Bounds on the rate at each step. They differ where it is known only from its neighbours."""

    low: Floats
    high: Floats
    text: str  # What follows the rate's symbol in a report.
    value: float | None = None  # If it is constant.


class Samples(NamedTuple):
    """The rates that single updates imply."""

    steps: NDArray[np.intp]
    rates: Floats
    errors: Floats  # How much of each rate may be rounding.


def constant(value: float, length: int) -> Schedule:
    rates = np.full(length, value)
    return Schedule(rates, rates, f"= {number(value)}", value)


def clocks_of(run: TrainingRun, first_visits_only: bool = False) -> dict[str, Clock]:
    is_counted = [
        cell in run.changes[run.update_step(t)] and (run.is_first_visit[t] or not first_visits_only)
        for t, cell in enumerate(run.cells)
    ]
    clocks = {
        "each episode": run.episode_of,
        _ENTRY_VISITS: _visits(run.cells, is_counted),
        "the visits to the state": _visits(run.rows, is_counted),
    }
    if run.table.is_double:  # The two tables may share their counts.
        pairs = list(zip(run.rows, run.columns, strict=True))
        clocks["the visits to the state and action"] = _visits(pairs, is_counted)
    return clocks | {"each step": np.arange(len(run.steps))}


def fitting_schedules(samples: Samples, clocks: dict[str, Clock]) -> Iterator[Schedule]:
    """The schedules that agree with every sample, simplest first."""
    if len(samples.steps) < _FEWEST_SAMPLES:
        return
    visits = clocks[_ENTRY_VISITS]
    best = samples.errors.argmin()
    typed = float(f"{samples.rates[best]:.{_TYPED_DIGITS}g}")
    for value in (typed, float(samples.rates[best])):
        if _agrees(samples, value):
            yield constant(value, len(visits))
            return
    averaging = 1 / np.maximum(visits, 1)
    if _agrees(samples, averaging[samples.steps]):
        yield Schedule(averaging, averaging, "= 1/N, where N counts the visits to the entry")
    if len(samples.steps) >= _FEWEST_SAMPLES_OF_FALLING_RATE:
        for name, clock in clocks.items():
            if schedule := _falling(samples, clock, name):
                yield schedule


def _agrees(samples: Samples, rates: Floats | float) -> bool:
    return bool((abs(samples.rates - rates) <= samples.errors).all())


def _falling(samples: Samples, clock: Clock, name: str) -> Schedule | None:
    """For each reading of the clock, the most precise sample gives the rate."""
    readings = clock[samples.steps]
    order = np.lexsort([samples.errors, readings])
    known, firsts = np.unique(readings[order], return_index=True)
    rates, errors = samples.rates[order][firsts], samples.errors[order][firsts]
    group = np.searchsorted(known, readings)
    never_rises = (np.diff(rates) <= errors[1:] + errors[:-1]).all()
    is_rate = ((rates >= -errors) & (rates <= 1 + errors)).all()
    is_shared = _agrees(samples._replace(errors=samples.errors + errors[group]), rates[group])
    if not (never_rises and is_rate and is_shared):
        return None
    low = np.append(rates - errors, 0)[np.searchsorted(known, clock)]
    high = np.append(1, rates + errors)[np.searchsorted(known, clock, "right")]
    return Schedule(low, high, f"falling from {number(rates[0], 3)} with {name}")


def _visits(entries: Sequence[object], is_counted: Sequence[bool]) -> Clock:
    counts: Counter[object] = Counter()
    visits = []
    for entry, counted in zip(entries, is_counted, strict=True):
        visits.append(counts[entry] + 1)
        counts[entry] += counted
    return np.array(visits)
