"""A case as a faulty implementation understands it. Variants edit plans; families evaluate them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tdref.oracle.case import Case


class Plan(NamedTuple):
    """Arrays are [time, batch]. With the defaults, a plan gives the reference's result."""

    case: Case
    rebuild: Callable[[Case], "Plan"]  # The plan of an edited case.
    terminated: Any  # The flags as the implementation reads them.
    truncated: Any
    terminal: Any  # The rows that do not bootstrap.
    stop: Any  # The rows past which nothing is summed or credited.
    rewards: Any
    values: Any = None  # None for tables and losses, which look values up as they go.
    next_values: Any = None
    gamma: Any = None
    lam: Any = 1.0

    dropped: Any = None  # Rows that learn nothing.
    leaks: Any = None  # Stops that the running sum crosses all the same.
    hop_leaks: Any = None  # Stops that V-trace's advantage reads across.
    sums_errors: bool = True  # Whether the running sum holds TD errors or returns.
    undiscounted_decay: bool = False
    first_hop: tuple[str, ...] = ()  # The outputs whose first hop lacks λ.
    bootstrap_discount: Any = None  # Used in place of γ to the power of the window's length,
    misdiscounted: Any = None  # in the windows that end at these rows.
    unflushed: Any = None  # Ends at which waiting m-step updates are thrown away.
    largest_error: float = np.inf  # Where a loss clips its gradient.
    habits: frozenset[str] = frozenset()  # Departures that only one family knows.

    def with_flags(self, terminated: np.ndarray, truncated: np.ndarray) -> "Plan":
        return self._replace(
            terminated=terminated,
            truncated=truncated,
            terminal=terminated,
            stop=terminated | truncated,
        )

    def with_habits(self, *habits: str) -> "Plan":
        return self._replace(habits=self.habits | set(habits))

    @property
    def time_limits(self) -> np.ndarray:
        return self.truncated & ~self.terminated

    @property
    def last_row(self) -> np.ndarray:
        rows = np.zeros_like(self.stop)
        rows[-1] = True
        return rows

    @property
    def following_values(self) -> np.ndarray:
        """The next row's value, even across an episode's end."""
        return next_rows(self.values, self.next_values[-1])


Departure = Callable[[Plan], Plan]


def next_rows(rows: np.ndarray, last: Any) -> np.ndarray:
    """Row t + 1 at row t."""
    moved = np.empty_like(rows)
    moved[:-1], moved[-1] = rows[1:], last
    return moved
