"""The form that all compiled loops share, and a loop together with the settings for one call.

A compiled loop is called as `loop(inputs, outputs, *settings, first, stop)`:

- `inputs` holds the arguments. Each is a flat array, or one number that holds for every row. A row
  is one timestep of one sequence.
- `outputs` holds the flat arrays that the loop fills.
- `range(first, stop)` is the share of the work to do, so that threads can split it. The results
  have the same bits however it is split.

It returns `ALL_VALID`, or else the index of a row at or before the first that it could not compute.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdref.engines import threads

Inputs = tuple[Any, ...]
Outputs = tuple[NDArray, ...]
Loop = Callable[..., int]

ALL_VALID = 2**62  # Above every row index, so the least result of all threads is the first problem.


@dataclass(slots=True)
class Launch:
    """A compiled loop, ready to run on any inputs of certain shapes.

    Attributes:
        settings: The loop's arguments between `outputs` and `first`, such as the number of steps.
        units: The length of the range that threads split. Each loop says what its unit is.
        cost: About how many entries the loop computes, which decides whether threads pay.
        most_shares: The most threads that can work on it without slowing each other.
        on_invalid: Called as `on_invalid(inputs, row)` if the loop returns a row. It raises an
            error, or returns outputs to use instead, or returns None to keep the loop's own.
    """

    loop: Loop
    settings: tuple[object, ...]
    output_count: int
    output_size: int
    dtype: np.dtype | None
    units: int
    cost: int
    most_shares: int = threads.MOST_THREADS
    on_invalid: Callable[[Inputs, int], Sequence[NDArray] | None] | None = None

    def run(self, inputs: Inputs) -> Sequence[NDArray]:
        outputs: Outputs = (np.empty(self.output_size, self.dtype),)
        while len(outputs) < self.output_count:
            outputs += (np.empty(self.output_size, self.dtype),)
        if not self.output_size:
            return outputs
        if self.cost < 2 * threads.SMALLEST_SHARE:
            row = self.loop(inputs, outputs, *self.settings, 0, self.units)
        else:
            given = (inputs, outputs, *self.settings)
            row = threads.run_in_shares(self.loop, given, self.units, self.cost, self.most_shares)
        if row == ALL_VALID or self.on_invalid is None:
            return outputs
        return self.on_invalid(inputs, row) or outputs
