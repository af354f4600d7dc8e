"""Sharing a loop between threads, with loops that record who ran them."""

import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import types

from tdref.maths import parallel, workers

thread_ident = types.ExternalFunction("PyThread_get_thread_ident", types.intp())
VISITS, THREAD, BEGAN = range(3)
PATIENCE = (
    10**8
)  # Calls of `thread_ident`, which the compiler cannot drop: some tenths of a second.


@parallel.SharedLoop
def record(log, results, company, patience, first, stop):
    """Waits until `company` shares have begun, which they can only on as many threads."""
    log[first, BEGAN] = 1
    for _ in range(patience):
        began = 0 * thread_ident()
        for unit in range(len(log)):
            began += log[unit, BEGAN]
        if began >= company:
            break
    if results[first] < 0:
        raise IndexError
    for unit in range(first, stop):
        log[unit, VISITS] += 1
        log[unit, THREAD] = thread_ident()
    return results[first]


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(parallel, "THREADS", 3)
    monkeypatch.setattr(parallel, "SMALLEST_SHARE", 10)
    monkeypatch.setattr(parallel, "WORTH_WAKING", 40)


def run(units, entries=99, company=0, patience=PATIENCE, results=None):
    log = np.zeros((units, 3), np.intp)
    results = np.arange(5, 5 + units) if results is None else np.array(results)
    assert record.run((log, results, company, patience), units, entries) == min(results)
    assert (log[:, VISITS] == 1).all()
    return log


def threads_in(log):
    return len(set(log[:, THREAD]))


def runs_alone(entries=99):
    return threads_in(run(3, entries, company=3, patience=PATIENCE // 20)) == 1


@pytest.mark.parametrize(
    ("units", "entries", "starts"),
    [(7, 19, [0]), (7, 20, [0, 3]), (7, 99, [0, 2, 4]), (2, 99, [0, 1]), (1, 99, [0])],
)
def test_shares_make_up_the_work(units, entries, starts):
    assert np.flatnonzero(run(units, entries)[:, BEGAN]).tolist() == starts


def test_one_share_needs_no_team(monkeypatch):
    monkeypatch.delattr(workers, "team_of")
    assert threads_in(run(7, 19)) == 1


@pytest.mark.parametrize("results", [[0, 2, 3], [2, 1, 3], [3, 2, 1]])
@pytest.mark.parametrize("pause", [0, 0.01])
def test_shares_run_at_once_and_give_the_least_result(results, pause):
    time.sleep(pause)  # The workers fall asleep.
    log = run(3, 40, company=3, results=results)
    assert threads_in(log) == 3
    assert log[0, THREAD] == threading.get_ident()


def test_workers_take_their_own_ranges():
    assert np.unique(run(7, company=3)[:, THREAD], return_counts=True)[1].max() == 3


@pytest.mark.parametrize("results", [[-1, 2, 3], [1, 2, -1]])
def test_a_failure_in_any_share_is_raised_and_the_team_goes_on(results):
    with pytest.raises(IndexError, match="record went out of bounds"):
        run(3, company=3, results=results)
    assert threads_in(run(3, company=3)) == 3


def test_a_modest_call_wakes_workers_only_soon_after_another(monkeypatch):
    times = iter([1, 2, 2, 3, 3 + parallel.BURST / 2, 4])
    monkeypatch.setattr(parallel, "perf_counter", lambda: next(times))
    monkeypatch.setattr(parallel.SharedLoop, "_last_finish", 0)
    assert runs_alone(39)
    assert threads_in(run(3, 39, company=3)) == 3
    assert threads_in(run(3, 39, company=3)) == 3


def test_workers_are_no_python_threads_and_keep_their_rows():
    before = threading.enumerate()
    assert weakref.ref(workers.team_of.__wrapped__(2))() is not None
    assert threading.enumerate() == before


def test_workers_sleep_when_idle():
    run(3, company=3)
    time.sleep(0.01)
    start = time.process_time()
    time.sleep(0.05)
    assert time.process_time() - start < 0.025


def test_the_caller_works_alone_if_no_thread_can_start(monkeypatch):
    def refuse(name, *words, call=workers._python_api):
        return -1 if "start" in name else call(name, *words)

    monkeypatch.setattr(workers, "_python_api", refuse)
    monkeypatch.setattr(workers, "team_of", workers.team_of.__wrapped__)
    assert runs_alone()


def test_a_caller_leaves_the_team_to_one_that_has_it():
    lock = int(workers.team_of(3)[0, workers._FREE])
    workers._python_api("PyThread_acquire_lock", lock, workers._WAIT)
    assert runs_alone()
    assert not workers._python_api("PyThread_acquire_lock", lock, workers._TRY) & 1
    workers._python_api("PyThread_release_lock", lock)


def test_a_call_leaves_no_share_posted():
    run(3, company=3)
    for lock in workers.team_of(3)[:, [workers._POSTED, workers._DONE]].ravel().tolist():
        assert not workers._python_api("PyThread_acquire_lock", lock, workers._TRY) & 1


@pytest.mark.parametrize("disabled", "01")
def test_a_new_process_runs_shares_from_the_cache_or_without_the_compiler(disabled):
    code = (
        "import numpy, tdref; assert tdref.ewma(numpy.ones((9000, 9)), lam=0.0, time_axis=1).all()"
    )
    exec(code)
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_DISABLE_JIT": disabled}
    )


def test_callers_that_race_for_the_team_each_get_their_own_work_done():
    with ThreadPoolExecutor(4) as pool:
        assert all(len(log) for log in pool.map(run, [2, 3, 7, 50] * 200))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_starts_its_own_workers():
    run(3, company=3)
    if not (child := os.fork()):
        try:
            os._exit(threads_in(run(3, company=3)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
