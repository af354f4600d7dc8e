"""Splits a large compiled loop between threads. Compiled loops release the GIL.

The loop's work is a range of units, such as rows or columns, and each thread gets one consecutive
share of it. tdref uses its own thread pool, because Numba's can break a later `fork`.
"""

import os
import sys
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from itertools import pairwise, zip_longest

import numba

MOST_THREADS = 8  # The loops are limited by memory, so more threads gain little.
SMALLEST_SHARE = 300_000  # In entries. Fewer are finished before a sleeping thread has woken.
_POOLS: dict[int, futures.Executor] = {}  # By process id, since a fork inherits no threads.

Share = tuple[int, int]  # The first unit, and the one after the last.


def thread_count() -> int:
    """How many threads the user's settings for Numba and OpenMP allow."""
    # `get_num_threads` would start Numba's own threads, so ask it only if they have started.
    numba_parallel = sys.modules.get("numba.np.ufunc.parallel")
    has_started = getattr(numba_parallel, "_is_initialized", True)
    count = numba.get_num_threads() if has_started else numba.config.NUMBA_NUM_THREADS
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if openmp_limit.isdecimal():
        count = min(count, int(openmp_limit))
    return min(count, MOST_THREADS)


def run_in_shares(
    loop: Callable[..., int], arguments: tuple[object, ...], units: int, cost: int, most_shares: int
) -> int:
    """Call `loop(*arguments, first, stop)` on shares of `range(units)`. Return the least result.

    `cost` is about how many array entries the whole loop computes.
    """
    count = max(min(thread_count(), units, most_shares, cost // SMALLEST_SHARE), 1)
    own_share, *other_shares = pairwise(units * k // count for k in range(count + 1))
    submitted = _submit(loop, arguments, other_shares)
    results = [loop(*arguments, *own_share)]
    for share, future in zip_longest(other_shares, submitted):
        # This thread takes back any share that has not begun, so it never waits for a busy core.
        if future is None or future.cancel():
            results.append(loop(*arguments, *share))
        else:
            results.append(future.result())
    return min(results)


def _submit(
    loop: Callable[..., int], arguments: tuple[object, ...], shares: list[Share]
) -> list[futures.Future[int]]:
    """Hand the shares to the pool. If it cannot take them all, the list is shorter."""
    submitted: list[futures.Future[int]] = []
    process = os.getpid()
    try:
        if shares and process not in _POOLS:
            _POOLS.setdefault(process, futures.ThreadPoolExecutor(MOST_THREADS - 1, "tdref"))
        for share in shares:
            submitted.append(_POOLS[process].submit(loop, *arguments, *share))
    except RuntimeError:  # Python is exiting, or cannot start another thread.
        with suppress(KeyError):
            _POOLS[process].shutdown(cancel_futures=True)
    return submitted
