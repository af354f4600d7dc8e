from itertools import pairwise

import pytest

from tdref.maths import parallel, sweeps, valuations, windows


@pytest.fixture
def small_limits(monkeypatch):
    """Small inputs take the loops of large ones, with short buffers and in three shares.

    The first share runs last, so one that overwrites what another reads always shows.
    """

    def last_first(loop, arguments, units, entries):
        shares = min(3, units) if entries else 1
        cuts = [units * k // shares for k in range(shares + 1)]
        return min(loop.whole(*arguments, *share) for share in [*pairwise(cuts)][::-1])

    monkeypatch.setattr(parallel.SharedLoop, "run", last_first)
    for name, limit in {"VECTOR_SIZE": 0, "UNCACHED": 0, "STRIP": 5, "CARRIED": 4}.items():
        monkeypatch.setattr(sweeps, name, limit)
    for name, limit in {"WORTH_COMPILING": 0, "CACHED_BYTES": 0, "BLOCK": 3}.items():
        monkeypatch.setattr(valuations, name, limit)
    monkeypatch.setattr(windows, "TILE", 8)
