"""The loop that runs a row function over the n rows that start at each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdref.maths.cells import flag_at, offset, read, write
from tdref.maths.compiled import compiled, named_after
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
        if n > 1 or time_axis is not None:
            outer, steps, inner = rollout.extents(time_axis)
        if n == 1:  # Rows stand alone, so no axis is special.
            outer, steps, inner = 1, 1, rollout.size
        elif n >= steps:
            return self.whole.run(rollout, outer, steps, inner, output)
        if output is None:
            output = np.empty(rollout.size, rollout.dtype)
        exact = rollout.dtype is EXACT
        carry = np.zeros(min(buffer_length(rollout.size), 1024), object if exact else float)
        loop = self._loop.py_func if exact else self._loop
        if rollout.size:
            loop(rollout.numbers, rollout.flags, (output,), (carry,), outer, steps, inner, n)
        return rollout.restore(output)


def _windows(row: Row) -> Callable[..., None]:
    def windows(
        numbers: Any,
        flags: Any,
        outputs: Any,
        carry: Any,
        outer: int,
        steps: int,
        inner: int,
        n: int,
    ) -> None:
        """Many windows at a time, each from its far end back to its own row, which vectorises."""
        block = steps * inner
        for base in range(0, outer * block, block):
            for first in range(0, block, carry[0].size):
                for ahead in range(n - 1, -1, -1):
                    position = first + ahead * inner
                    start = offset(abs(base + position))
                    # Windows from `stop` on have left the rollout; from `end` on, they end here.
                    stop = offset(max(0, min(carry[0].size, block - position)))
                    end = offset(0 if ahead == n - 1 else max(0, block - inner - position))
                    for k in range(stop):
                        i = start + k
                        terminated = flag_at(flags[0], i)
                        truncated = flag_at(flags[1], i) | (k >= end)
                        results, rest = row(read(numbers, i), terminated, truncated, read(carry, k))
                        write(carry, k, rest if ahead else results)
                # Written last, since the output may be an input too.
                for k in range(stop):
                    write(outputs, start + k, read(carry, k))

    return windows
