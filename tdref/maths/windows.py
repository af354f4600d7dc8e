"""The loop that runs a row function over the n rows that start at each row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdref.maths.cells import flag_at, offset, read, write
from tdref.maths.compiled import named_after
from tdref.maths.memory import scratch
from tdref.maths.parallel import SharedLoop
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.sweeps import Row, Sweep

TILE = 1024  # Windows that are worked on together. Their rows stay in the first cache.


class Windows:
    """A sweep that starts afresh for each row, n - 1 rows later, as if truncated there."""

    def __init__(self, row: Row) -> None:
        self.whole = Sweep(row)
        self._loop = SharedLoop(named_after(row, _windows(row)))

    def run(
        self, rollout: Rollout, n: int, time_axis: int | None, output: np.ndarray | None = None
    ) -> Any:
        """The result at every row. `output` may be one of the inputs, to save an array."""
        size = rollout.size
        if n > 1 or time_axis is not None:
            outer, steps, inner = rollout.extents(time_axis)
        if n == 1:  # Rows stand alone, so no axis is special.
            steps, inner = 1, size
        elif n >= steps:
            return self.whole.run(rollout, outer, steps, inner, output)
        outputs = (np.empty(size, rollout.dtype) if output is None else output,)
        arguments = (rollout.numbers, rollout.flags, outputs, steps, inner, n, min(TILE, size))
        if rollout.dtype is EXACT:
            self._loop.whole.py_func(*arguments, 0, size)
        else:
            # In place, one thread would overwrite the rows that another's last windows still need.
            self._loop.run(arguments, size, size * n if output is None else 0)
        return rollout.restore(outputs[0])


def _windows(row: Row) -> Callable[..., int]:
    def windows(
        numbers: Any,
        flags: Any,
        outputs: Any,
        steps: int,
        inner: int,
        n: int,
        tile: int,
        first: int,
        stop: int,
    ) -> int:
        """Many windows at a time, each from its far end back to its own row, which vectorises.

        A tile holds the windows of part of one rollout, or of several short rollouts.
        """
        carry, length = (scratch(tile),), max(steps * inner, 1)
        together = max(tile // length, 1)
        places = scratch(tile)  # Of each window's row, in its rollout or the tile's part of it.
        for begin in range(0, tile, length):
            for k in range(min(length, tile - begin)):
                places[offset(begin + k)] = k
        while first < stop:
            begin = first - first % length
            end = min(begin + length * (together if begin == first else 1), outputs[0].size)
            count = min(tile, stop - first, end - first)
            for ahead in range(n - 1, -1, -1):
                position = first + ahead * inner
                start = offset(abs(position))  # As in `across_batch`, abs keeps the vector loop.
                # Windows from `inside` on have left the tile's rollouts. Those from the place
                # `going_on` on end here, or have not begun: an end discards what they carry.
                inside = offset(max(0, min(count, end - position)))
                going_on = 0 if ahead == n - 1 else begin + length - inner - position
                for k in range(inside):
                    i = start + k
                    terminated = flag_at(flags[0], i)
                    truncated = flag_at(flags[1], i) | (places[k] >= going_on)
                    results, rest = row(read(numbers, i), terminated, truncated, read(carry, k))
                    write(carry, k, rest if ahead else results)
            # Written last, since the output may be an input too.
            for k in range(inside):
                write(outputs, start + k, read(carry, k))
            first += count
        return 0

    return windows
