"""A description of how some code computes an RL target, which can be changed to model a mistake.

To name the mistake in a user's function, tdref imitates each known mistake (*fault*) and sees which
one gives the user's numbers.

A `Plan` holds the inputs of one test (a `Case`) as the code reads them. `Reference.evaluate` turns
a plan into numbers. The unchanged plan gives the right result. A fault is a function from a plan to
a plan (a `Change`), and can change it in two ways:

- It changes an input. To treat time limits as terminal, it sets `terminal` at those steps too.
- It replaces a *stage*: a small function that `evaluate` calls through `plan.run`.

Because faults are functions of plans, two of them can be combined by applying one after the other.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tdref.oracle.case import Case

Stage = Callable[..., object]  # One part of a computation. Its first argument is the plan.
_Result = TypeVar("_Result")
_ABSENT = cast(NDArray, None)  # For an input that a function does not have, and so never reads.


class Plan(NamedTuple):
    """All arrays are [time, batch].

    Attributes:
        case: The test case, which also holds the inputs that have no field here.
        terminated: The flag as the code reads it.
        truncated: The flag as the code reads it.
        terminal: The steps that add no next value. In right code, this is `terminated`.
        stop: The steps at which a running sum stops. In right code, `terminated | truncated`.
        gamma: One number, or one for each step.
        lam: One number, or one for each step.
        replaced: For each replaced stage, the function that runs instead.
    """

    case: Case
    terminated: NDArray = _ABSENT
    truncated: NDArray = _ABSENT
    terminal: NDArray = _ABSENT
    stop: NDArray = _ABSENT
    rewards: NDArray = _ABSENT
    values: NDArray = _ABSENT
    next_values: NDArray = _ABSENT
    gamma: float | NDArray = _ABSENT
    lam: float | NDArray = 1.0
    replaced: Mapping[Stage, Stage] = {}

    def stage(self, stage: Callable[..., _Result]) -> Callable[..., _Result]:
        """The function that replaces `stage` in this plan, or else `stage` itself."""
        return cast(Callable[..., _Result], self.replaced.get(stage, stage))

    def run(self, stage: Callable[..., _Result], *arguments: object) -> _Result:
        return self.stage(stage)(self, *arguments)

    def with_stage(self, stage: Stage, other: Stage) -> "Plan":
        return self._replace(replaced={**self.replaced, stage: other})

    def with_rows(self, **rows: NDArray) -> "Plan":
        """This plan with other per-step arrays in its case. Its own fields stay as they are."""
        return self._replace(case=self.case.with_rows(**rows))

    def with_flags(self, terminated: NDArray, truncated: NDArray) -> "Plan":
        """This plan with other flags, which it then handles correctly."""
        stop = terminated | truncated
        return self._replace(
            terminated=terminated, truncated=truncated, terminal=terminated, stop=stop
        )

    @property
    def time_limits(self) -> NDArray:
        """Where an episode ends by truncation alone."""
        return self.truncated & ~self.terminated

    @property
    def last_row(self) -> NDArray:
        """True at the rollout's last step."""
        is_last = np.zeros_like(self.stop)
        is_last[-1] = True
        return is_last

    @property
    def following_values(self) -> NDArray:
        """`values[t + 1]`, even where step t + 1 belongs to the next episode."""
        return next_rows(self.values, self.next_values[-1])


Change = Callable[[Plan], Plan]


def next_rows(rows: NDArray, last: ArrayLike) -> NDArray:
    """An array that holds `rows[t + 1]` at t, and `last` at the final step."""
    shifted = np.empty_like(rows)
    shifted[:-1], shifted[-1] = rows[1:], last
    return shifted
