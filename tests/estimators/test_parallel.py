"""How a loop is shared between threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tdref.maths import parallel


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(parallel, "THREADS", 3)
    monkeypatch.setattr(parallel, "SMALLEST_SHARE", 10)
    parallel._pool.cache_clear()
    yield
    parallel._pool.cache_clear()


def ranges(units, entries):
    return parallel.in_shares(lambda *share: share, units, entries)


def test_shares_make_up_the_whole_in_order():
    assert ranges(10, 99) == [(0, 4), (4, 7), (7, 10)]
    assert (ranges(10, 20), ranges(10, 29)) == ([(0, 7), (7, 10)], [(0, 6), (6, 10)])
    assert ranges(2, 20) == [(0, 1), (1, 2)]
    assert ranges(2, 99) == [(0, 1), (1, 2)]
    assert ranges(10, 19) == ranges(10, 0) == [(0, 10)]


def shares_run_together():
    barrier = threading.Barrier(3, timeout=5)
    assert sorted(parallel.in_shares(lambda *_: barrier.wait(), 3, 99)) == [0, 1, 2]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_shares_run_together_and_also_in_a_fork():
    shares_run_together()
    child = multiprocessing.get_context("fork").Process(target=shares_run_together, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_caller_does_what_a_busy_or_closed_pool_does_not(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(parallel, "ThreadPoolExecutor", lambda *_: pool)
        busy = pool.submit((done := threading.Event()).wait, 5)
        assert ranges(3, 99) == [(0, 1), (1, 2), (2, 3)]
        assert not busy.done()
        done.set()
    assert ranges(3, 99) == [(0, 3)]
