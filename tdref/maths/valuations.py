"""The loops that run a rule of `next_states` over the rows of a table of action values."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from tdref.maths.cells import flag_at, number_at, offset
from tdref.maths.compiled import named_after, step
from tdref.maths.memory import prefetch, scratch
from tdref.maths.parallel import SharedLoop
from tdref.maths.rollout import EXACT, Rollout
from tdref.maths.steps import td_target
from tdref.maths.wide_rows import CHUNK

Rule = Callable[..., tuple[Any, Any]]

MOST_UNROLLED, WORTH_COMPILING = 64, 2**15  # Actions, and entries of a table.
CACHED_BYTES = 12 * 2**20  # Prefetching slows a loop over tables that the last cache holds.
BLOCK, _AHEAD = 128, 1024  # Rows in a block, and the entries by which prefetching leads.


class Valuation:
    """A rule for few actions, and a scan and a rule for many."""

    def __init__(self, few: Rule, scan: Rule, many: Rule) -> None:
        self._few, self._many = _loop(few, None), _loop(many, scan)

    def run(self, rollout: Rollout, n: int, option: Any) -> tuple[np.ndarray, int]:
        """Each next state's value, or its target if `n` is 1, and the first row that has none."""
        size, terminated, (table, *others) = rollout.size, rollout.flags[0], rollout.tables
        values, count = np.empty(size, rollout.dtype), table.shape[1]
        rewards, gamma = rollout.numbers if n == 1 else (None, None)
        tables = (table.ravel(), others[0].ravel() if others else None)
        arguments = (values, rewards, gamma, terminated, *tables, option)
        if rollout.dtype is EXACT:
            if terminated is not None:
                table[terminated] = 0  # Our own copy. Symbols there would stop a comparison.
            return values, self._few.whole.py_func(range(count), *arguments, size + 1, 0, size)
        # A tuple's length is part of its type, so a loop that is compiled for it unrolls.
        unrolled = count <= MOST_UNROLLED and table.size >= WORTH_COMPILING
        actions = tuple(range(count)) if unrolled else np.empty(count, bool)
        scanned = count > CHUNK and not numba.config.DISABLE_JIT
        uncached = table.nbytes * len(rollout.tables) > CACHED_BYTES
        loop = self._many if scanned else self._few
        block = BLOCK if scanned or uncached else size + 1
        return values, loop.run((actions, *arguments, block), size, table.size // 2)


@step
def _stored(value: Any, rewards: Any, gamma: Any, terminated: Any, i: int) -> Any:
    """Given `rewards`, a loop stores the one-step target instead, which saves a second pass."""
    if rewards is None:
        return value
    return td_target(number_at(rewards, i), value, number_at(gamma, i), flag_at(terminated, i))


def _loop(rule: Rule, scan: Any) -> SharedLoop:
    scans = scan is not None

    def loop(
        actions: Any,
        values: Any,
        rewards: Any,
        gamma: Any,
        terminated: Any,
        table: Any,
        second: Any,
        option: Any,
        block: int,
        first: int,
        stop: int,
    ) -> int:
        """The first row that has no value and is not terminated, or else the number of rows."""
        first_bad = rows = values.size
        count = len(actions)
        if scans:
            one, two = scratch(block), scratch(block)
        for begin in range(first, stop, block):
            indices = range(offset(begin), offset(min(begin + block, stop)))
            if scans:  # A pass of its own, so that the other still vectorises over the rows.
                for i in indices:
                    k = i - offset(begin)
                    one[k], two[k] = scan(i, i * offset(count), actions, table, second, option)
            elif block < rows:
                prefetch((table, second), begin * count + _AHEAD, block * count)
            for i in indices:
                k, row = i - offset(begin), (i, i * offset(count), actions, table, second, option)
                value, valid = rule((one[k], two[k]), *row) if scans else rule(*row)
                values[i] = _stored(value, rewards, gamma, terminated, i)
                first_bad = min(first_bad, rows if valid | flag_at(terminated, i) else np.intp(i))
        return first_bad

    return SharedLoop(named_after(rule, loop))
