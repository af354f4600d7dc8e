"""The loops that carry a row function along the time axis.

They hold no formula. Inputs are flat: entry (o, t, b) of [outer, steps, inner] is at
(o * steps + t) * inner + b. The last row of a rollout counts as truncated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdref.maths.cells import flag_at, offset, read, write
from tdref.maths.compiled import compiled, named_after, step
from tdref.maths.lanes import WIDTH, block_visitor
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.rows import Numbers, Outcome

Row = Callable[[Numbers, bool, bool, Numbers], Outcome]

# Below these sizes vector code gains nothing, and is not worth its compilation.
_VECTOR_WIDTH, _VECTOR_SIZE = 16, 2048


def buffer_length(size: int) -> int:
    """How many float64 entries a loop may keep aside: a few percent of the output at most."""
    return min(max(size // 128, 64), 4096)


class Sweep:
    """Runs a row function over a rollout, from the last row back unless `forward`."""

    def __init__(
        self, row: Row, *, results: int = 1, carries: int = 1, forward: bool = False
    ) -> None:
        self._results, self._carries = results, carries
        self._zeros = (0.0,) * carries
        visit = _visitor(row)
        self._in_pairs = compiled(named_after(row, _in_pairs(visit, forward)), allocates=False)
        self._across = compiled(named_after(row, _across_batch(visit, forward)), allocates=False)
        self._along = None
        if carries == 1 and not forward:
            loop = _along_time(visit, block_visitor(row))
            self._along = compiled(named_after(row, loop), allocates=False)

    def run(
        self, rollout: Rollout, outer: int, steps: int, inner: int, output: np.ndarray | None = None
    ) -> Any:
        """The row function's result at every row, or a tuple of them if it has several."""
        size, dtype = rollout.size, rollout.dtype
        outputs = (np.empty(size, dtype) if output is None else output,)
        if self._results == 2:
            outputs += (np.empty(size, dtype),)  # type: ignore[assignment]
        numbers, flags = rollout.numbers, rollout.flags
        if not size:
            pass
        elif dtype is EXACT:
            zeros = (0,) * self._carries
            self._in_pairs.py_func(numbers, flags, outputs, zeros, outer, steps, inner)
        elif inner == 1 and steps >= WIDTH and size >= _VECTOR_SIZE and self._along:
            self._along(numbers, flags, outputs, outer, steps)
        elif inner < _VECTOR_WIDTH or size < _VECTOR_SIZE:
            self._in_pairs(numbers, flags, outputs, self._zeros, outer, steps, inner)
        else:
            width = min(inner, buffer_length(size) * 4 // self._carries)
            carry = tuple(np.empty(width) for _ in range(self._carries))
            self._across(numbers, flags, outputs, carry, self._zeros, outer, steps, inner)
        if self._results == 1:
            return rollout.restore(outputs[0])
        return tuple(map(rollout.restore, outputs))


def _visitor(row: Row) -> Callable[..., Numbers]:
    def visit(numbers: Any, flags: Any, outputs: Any, i: int, last: bool, carry: Any) -> Numbers:
        # Everything is loaded before a flag chooses, or the loop would not vectorise.
        terminated, truncated = flag_at(flags[0], i), flag_at(flags[1], i) | last
        results, carry = row(read(numbers, i), terminated, truncated, carry)
        write(outputs, i, results)
        return carry

    return step(named_after(row, visit))


def _in_pairs(visit: Callable[..., Numbers], forward: bool) -> Callable[..., None]:
    def in_pairs(
        numbers: Any, flags: Any, outputs: Any, zeros: Any, outer: int, steps: int, inner: int
    ) -> None:
        """Two sequences at a time: each fills the wait for the other's previous row."""
        sequences = outer * inner
        for one in range(0, sequences, 2):
            two = one + 1
            start_one = one // inner * steps * inner + one % inner
            start_two = two // inner * steps * inner + two % inner
            carry_one = carry_two = zeros
            for visited in range(steps):
                t = visited if forward else steps - 1 - visited
                last = t == steps - 1
                i = offset(start_one + t * inner)
                carry_one = visit(numbers, flags, outputs, i, last, carry_one)
                if two < sequences:
                    i = offset(start_two + t * inner)
                    carry_two = visit(numbers, flags, outputs, i, last, carry_two)

    return in_pairs


def _along_time(visit: Callable[..., Numbers], visit_block: Any) -> Callable[..., None]:
    def along_time(numbers: Any, flags: Any, outputs: Any, outer: int, steps: int) -> None:
        """Blocks of rows that follow each other in memory, as if all sequences were one."""
        first, carry = outer * steps, 0.0
        last = first - 1
        while first >= WIDTH:
            first -= WIDTH
            carry = visit_block(numbers, flags, outputs, first, max(last - first, -1), carry)
            last -= steps * (last >= first)
        for i in range(first - 1, -1, -1):
            (carry,) = visit(numbers, flags, outputs, offset(i), i == last, (carry,))

    return along_time


def _across_batch(visit: Callable[..., Numbers], forward: bool) -> Callable[..., None]:
    def across_batch(
        numbers: Any,
        flags: Any,
        outputs: Any,
        carry: Any,
        zeros: Any,
        outer: int,
        steps: int,
        inner: int,
    ) -> None:
        """One time step of many neighbouring sequences at a time, which vectorises."""
        for o in range(outer):
            for first in range(0, inner, carry[0].size):
                width = offset(min(carry[0].size, inner - first))
                for b in range(width):
                    write(carry, b, zeros)
                for visited in range(steps):
                    t = visited if forward else steps - 1 - visited
                    last = t == steps - 1
                    # Without abs, LLVM sees a falling address and discards the vector loop.
                    start = offset(abs((o * steps + t) * inner + first))
                    for b in range(width):
                        carried = visit(numbers, flags, outputs, start + b, last, read(carry, b))
                        write(carry, b, carried)

    return across_batch
