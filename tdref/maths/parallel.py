"""Shares a large loop between threads."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numba

from tdref.maths import workers
from tdref.maths.compiled import compiled, named_after

THREADS = 1 if numba.config.DISABLE_JIT else min(numba.config.NUMBA_NUM_THREADS, 8)
SMALLEST_SHARE = 40_000  # Fewer entries are done before another core has fetched them.
WORTH_WAKING = 300_000  # Fewer are done before a thread has woken.
BURST = 100e-6  # Seconds between calls within which a thread, once woken, stays awake.


class SharedLoop:
    """A loop whose last two arguments, `first` and `stop`, are the range of its work.

    It creates no array, and returns a number of at least 0.
    """

    _last_finish = 0.0

    def __init__(self, loop: Callable[..., int]) -> None:
        self.whole = compiled(loop, allocates=False)
        make_task = workers.task_maker(self.whole)

        def in_shares(team: Any, helped: bool, units: int, shares: int, *arguments: Any) -> int:
            return workers.perform_in_shares(team, helped, make_task(arguments), units, shares)

        self._in_shares = compiled(named_after(loop, in_shares), allocates=False)

    def run(self, arguments: tuple[Any, ...], units: int, entries: int) -> int:
        """The least result over ranges that make up `units`, which hold `entries` in all."""
        shares = min(THREADS, units, entries // SMALLEST_SHARE)
        if shares < 2:
            return self.whole(*arguments, 0, units)
        # The shares are the same whoever runs them, so that the result is too.
        helped = entries >= WORTH_WAKING or perf_counter() - SharedLoop._last_finish < BURST
        least = self._in_shares(workers.team_of(THREADS), helped, units, shares, *arguments)
        SharedLoop._last_finish = perf_counter()
        if least == workers.FAILED:
            raise IndexError(f"{self.whole.__name__} went out of bounds")
        return least
