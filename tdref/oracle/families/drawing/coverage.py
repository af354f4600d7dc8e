"""Phrases for the "Not covered" line of a report, which tells the user what was not tested.

`tdref.check` tests a user's function on generated inputs (*cases*). Each function here reads the
cases that really ran, and yields situations that never arose, such as "more than 300 actions". A
case's arrays are [time, batch]. A *column* is one entry of the batch, and a *row* is one step of
one column.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tdref.arguments import ARGUMENTS, COUNT, GRID, RATIO, SIZE
from tdref.oracle.case import Case


def beyond_shapes(cases: Sequence[Case], layout: str, can_be_batched: bool) -> Iterator[str]:
    steps, columns = np.max([case.shape for case in cases], 0)
    yield f"more than {steps:,} steps (see max_steps)"
    if "B" in layout:
        rows = max(case.shape[0] * case.shape[1] for case in cases)
        yield f"more than {columns:,} columns, or {rows:,} rows in all"
    elif can_be_batched:
        yield f'batches, since layout is "{layout}"'


def episode_numbers(case: Case) -> NDArray[np.int_]:
    """The episode of each step, counted from 0 in its column."""
    dones = case.raw("dones")
    return np.cumsum(dones, 0) - dones


def beyond_episodes(cases: Sequence[Case]) -> Iterator[str]:
    episodes = [episode_numbers(case) for case in cases]
    longest_episode = max(np.bincount(numbers[:, 0]).max() for numbers in episodes)
    if longest_episode < max(case.shape[0] for case in cases):
        yield f"episodes of more than {longest_episode:,} steps"
    most_episodes = 1 + max(numbers.max() for numbers in episodes)
    if most_episodes > 1:
        yield f"more than {most_episodes:,} episodes in a row"


def beyond_axis_sizes(cases: Sequence[Case]) -> Iterator[str]:
    """For the axes other than time and batch, such as actions."""
    for axis in cases[0].sizes():
        sizes = [case.sizes()[axis] for case in cases]
        smallest, largest = min(sizes), max(sizes)
        too_many = f"more than {largest:,} {axis}s" if largest > 1 else f"more than 1 {axis}"
        yield f"fewer than {smallest} or {too_many}" if smallest > 1 else too_many


def beyond_range(cases: Sequence[Case], name: str) -> Iterator[str]:
    """For a parameter that varies. One with a bounded range, such as γ, is covered whole."""
    kind = ARGUMENTS[name].kind
    if kind is GRID:
        yield f"unevenly spaced {name} (see fixed)"
    elif kind in (COUNT, SIZE, RATIO):
        lowest = min(np.min(case.raw(name)) for case in cases)
        highest = max(np.max(case.raw(name)) for case in cases)
        if lowest > kind.low:
            yield f"{name} below {lowest:g} or above {highest:g}"
        else:
            yield f"{name} above {highest:g}"


def beyond_numbers(cases: Sequence[Case], dtype: str) -> str:
    largest = max(abs(case.raw(name)).max() for case in cases for name in case.terms())
    return f"numbers beyond ±{largest:.2g}, NaN, and dtypes other than {dtype}"
