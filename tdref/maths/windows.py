"""The loop that runs a row function over the n rows that start at each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdref.maths.cells import flag_at, offset, read, write
from tdref.maths.compiled import compiled, named_after
from tdref.maths.parallel import in_shares
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.sweeps import Row, Sweep, buffer_length


class Windows:
    """A sweep that starts afresh for each row, n - 1 rows later, as if truncated there."""

    def __init__(self, row: Row) -> None:
        self.whole = Sweep(row)
        self._loop = compiled(named_after(row, _windows(row)), allocates=False)

    def run(
        self, rollout: Rollout, n: int, time_axis: int | None, output: np.ndarray | None = None
    ) -> Any:
        """The result at every row. `output` may be one of the inputs, to save an array."""
        size, exact = rollout.size, rollout.dtype is EXACT
        if n > 1 or time_axis is not None:
            outer, steps, inner = rollout.extents(time_axis)
        if n == 1:  # Rows stand alone, so no axis is special.
            steps, inner = 1, size
        elif n >= steps:
            return self.whole.run(rollout, outer, steps, inner, output)
        # In place, one thread would overwrite the rows that another's last windows still need.
        shared = 0 if exact or output is not None else size * n
        outputs = (np.empty(size, rollout.dtype) if output is None else output,)
        loop = self._loop.py_func if exact else self._loop

        def work(first: int, stop: int) -> None:
            carry = np.zeros(min(buffer_length(stop - first), 1024), object if exact else float)
            loop(rollout.numbers, rollout.flags, outputs, (carry,), steps, inner, n, first, stop)

        in_shares(work, size, shared)
        return rollout.restore(outputs[0])


def _windows(row: Row) -> Callable[..., None]:
    def windows(
        numbers: Any,
        flags: Any,
        outputs: Any,
        carry: Any,
        steps: int,
        inner: int,
        n: int,
        first: int,
        stop: int,
    ) -> None:
        """Many windows at a time, each from its far end back to its own row, which vectorises."""
        rollout_end = first - first % max(steps * inner, 1)
        while first < stop:
            rollout_end += steps * inner * (rollout_end <= first)
            count = min(carry[0].size, stop - first, rollout_end - first)
            for ahead in range(n - 1, -1, -1):
                position = first + ahead * inner
                start = offset(abs(position))  # As in `across_batch`, abs keeps the vector loop.
                # Windows from `inside` on have left the rollout; from `going_on` on, they end here.
                inside = offset(max(0, min(count, rollout_end - position)))
                going_on = offset(0 if ahead == n - 1 else max(0, rollout_end - inner - position))
                for k in range(inside):
                    i = start + k
                    terminated = flag_at(flags[0], i)
                    truncated = flag_at(flags[1], i) | (k >= going_on)
                    results, rest = row(read(numbers, i), terminated, truncated, read(carry, k))
                    write(carry, k, rest if ahead else results)
            # Written last, since the output may be an input too.
            for k in range(inside):
                write(outputs, start + k, read(carry, k))
            first += count

    return windows
