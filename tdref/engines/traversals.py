"""The orders in which an estimator can visit the rows (the timesteps) of a rollout.

An estimator's row function returns its outputs and its carries. A carry is a number that one row
hands to another, such as the advantage that step t + 1 hands to step t in GAE. A traversal says
where each row's carries come from.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from tdref.engines.call import Dimensions

# How often a group's sums are computed before its outputs. The second round can use the first
# round's sums, as a variance uses the mean.
GROUP_ROUNDS = 2


class LoopKind(Enum):
    """The loops that every engine implements."""

    EACH_ROW = auto()
    SCAN = auto()
    WINDOWS = auto()
    GROUPS = auto()


@dataclass(frozen=True)
class Traversal:
    """What all traversals have in common.

    Attributes:
        carries: How many carries the row function has. Each starts as 0.
        last: The name of a flag. If the row function takes it, it is set to true on the row where
            a scan starts, because the data stops there.
        by: The name of the argument that holds group ids. Only `Groups` uses it.
    """

    carries: int = 1
    last: str | None = "truncated"
    by: str | None = None
    forward: ClassVar[bool] = False

    def uses_time(self, n: int | None) -> bool:
        """Whether the result depends on which axis is time, given the window length `n`."""
        return True

    def loop_kind(self, dims: Dimensions) -> LoopKind:
        return LoopKind.SCAN


class Backward(Traversal):
    """A scan from the last timestep to the first, as for returns."""


class Forward(Traversal):
    """A scan from the first timestep to the last, as for a moving average."""

    forward = True


class Window(Traversal):
    """For each row, a backward scan of the `n` rows from that row on, as for n-step returns.

    The scan treats the far end of the window as the end of the data.
    """

    def uses_time(self, n: int | None) -> bool:
        return n != 1

    def loop_kind(self, dims: Dimensions) -> LoopKind:
        if dims.n == 1:
            return LoopKind.EACH_ROW
        if dims.n is not None and dims.n >= dims.shape[dims.time_axis]:
            return LoopKind.SCAN  # Every window reaches the end of the data.
        return LoopKind.WINDOWS


@dataclass(frozen=True)
class EachRow(Traversal):
    """Rows that do not depend on each other, as for one-step TD errors."""

    carries: int = 0

    def uses_time(self, n: int | None) -> bool:
        return False

    def loop_kind(self, dims: Dimensions) -> LoopKind:
        return LoopKind.EACH_ROW


class Groups(Traversal):
    """Each carry is a sum over the rows that share an id, as for GRPO's mean and variance.

    The row function receives its group's sums, and returns what it adds to each of them. The ids
    are the argument named `by`. Without `by`, all rows form one group.
    """

    def uses_time(self, n: int | None) -> bool:
        return False

    def loop_kind(self, dims: Dimensions) -> LoopKind:
        return LoopKind.GROUPS
