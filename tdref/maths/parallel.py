"""Shares a large loop between threads. Compiled loops release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numba

Result = TypeVar("Result")

THREADS = min(numba.config.NUMBA_NUM_THREADS, 8)  # More would only wait for memory.
SMALLEST_SHARE = 150_000  # Fewer entries are done before another thread has woken.


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS - 1, "tdref")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A fork inherits no threads.


def in_shares(work: Callable[[int, int], Result], units: int, entries: int) -> list[Result]:
    """Call `work(first, stop)` on ranges that make up `units`, which hold `entries` in all.

    Numba's `prange` waits for a busy core. Here the caller takes back any share not yet begun.
    """
    shares = min(THREADS, units, entries // SMALLEST_SHARE)
    if shares < 2:
        return [work(0, units)]
    # The caller starts at once and should finish last, so that it never has to be woken.
    lead = units * SMALLEST_SHARE // entries
    cuts = (lead + (units - lead) * k // shares for k in range(1, shares + 1))
    own, *others = pairwise([0, *cuts])
    try:
        futures = [_pool().submit(work, *share) for share in others]
    except RuntimeError:  # The interpreter is shutting down, and starts no more threads.
        return [work(0, units)]
    return [work(*own)] + [
        work(*share) if future.cancel() else future.result()
        for share, future in zip(others, futures, strict=True)
    ]
