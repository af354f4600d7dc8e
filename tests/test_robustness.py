"""Caches, threads, forks and memory."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tdref
from tdref.engines import threads

UNSET = ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
ONE_STEP = (
    "import tdref; print(tdref.td_errors([1.0], values=[4.0], next_values=[16.0], gamma=0.5))"
)


def python(code, folder=None, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in UNSET} | variables
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def copy(tmp_path):
    package = Path(tdref.__file__).parent
    return shutil.copytree(
        package, tmp_path / "tdref", ignore=shutil.ignore_patterns("__pycache__")
    )


def test_nothing_heavy_is_loaded():
    code = "import sys, tdref; tdref.check(tdref.gae, against='gae'); print(*sys.modules)"
    assert {"torch", "jax", "sympy", "gymnasium", "proofs"}.isdisjoint(python(code).split())


@pytest.mark.slow
def test_a_changed_step_is_never_served_from_the_cache(copy):
    assert python(ONE_STEP, copy.parent) == "[5.]"
    assert "data loaded" in python(ONE_STEP, copy.parent, NUMBA_DEBUG_CACHE="1")
    steps = copy / "maths" / "steps.py"
    steps.write_text(steps.read_text().replace("target - estimate", "(target + estimate)"))
    assert python(ONE_STEP, copy.parent) == "[13.]"


@pytest.mark.slow
def test_it_works_with_nowhere_to_write(copy, tmp_path):
    # Root ignores permissions, so files stand where the cache folders would go.
    for blocked in (copy / "engines" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path / "home"))
    assert python(ONE_STEP, copy.parent, **home) == "[5.]"
    assert not list(tmp_path.rglob("*.nb?"))


@pytest.mark.slow
def test_it_works_with_the_compiler_switched_off():
    code = """
import fractions, numpy as np, tdref
print(*tdref.discounted_returns([0, 1], gamma=fractions.Fraction(1, 3)))
print(tdref.discounted_returns(np.ones(5000), gamma=1.0)[0])
"""
    assert python(code, NUMBA_DISABLE_JIT="1").split() == ["1/3", "1", "5000.0"]


def estimates(seed, shape=(37, 101), axis=0):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, *shape))
    terminated, truncated = rng.random((2, *shape)) < 0.05
    given = {"gamma": 0.75, "terminated": terminated, "truncated": truncated, "time_axis": axis}
    next_q = rng.normal(size=(*shape, 2))
    return [
        tdref.gae(rewards, values=values, next_values=next_values, lam=0.5, **given),
        tdref.n_step_returns(rewards, next_values=next_values, n=3, **given),
        tdref.q_learning_targets(rewards, next_q=next_q, n=3, **given),
    ]


@pytest.mark.slow
def test_calls_from_several_threads(monkeypatch):
    alone = [estimates(seed) for seed in range(16)]
    monkeypatch.setattr(threads, "SMALLEST_SHARE", 100)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(estimates, range(16))), alone)


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
def test_the_number_of_threads_changes_no_bit(axis, monkeypatch):
    results = []
    for count in (1, 2, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append(estimates(0, (1500, 1501), axis)[0].tobytes())
    assert results[0] == results[1] == results[2]


@pytest.mark.slow
def test_threads_are_few_and_obey_their_limits():
    code = """
import os, threading, numba, numpy as np, tdref
def call(): tdref.discounted_returns(np.ones((1000, 1000)), gamma=1.0, time_axis=0)
def workers(): return sum(x.name.startswith("tdref") for x in threading.enumerate())
os.environ["OMP_NUM_THREADS"] = "1"
call(); print(workers())
del os.environ["OMP_NUM_THREADS"]
numba.set_num_threads(1)
call(); print(workers())
together = threading.Barrier(16)
callers = [threading.Thread(target=lambda: (together.wait(), call())) for _ in range(16)]
[x.start() for x in callers], [x.join() for x in callers]
print(0 < workers() < 8)
"""
    assert python(code, NUMBA_NUM_THREADS="3").split() == ["0", "0", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_fork_during_the_first_call_of_another_thread(tmp_path):
    code = """
import os, signal, sys, threading, time, tdref
def call(): return tdref.td_errors([1.0], values=[4.0], next_values=[16.0], gamma=0.5)[0]
first, children = threading.Thread(target=call), []
first.start()
for moment in ("numba", "numba.cpython.builtins"):  # It imports, and then it compiles.
    while moment not in sys.modules and first.is_alive():
        time.sleep(0.001)
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(int(call()))
    children.append(child)
print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))
"""
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "5 5"


@pytest.mark.slow
def test_a_first_call_inside_torch_compile():
    code = """
import torch, tdref
def gae(x): return tdref.gae(x, values=x, next_values=x, gamma=0.5, lam=0.5)
print(torch.compile(gae, fullgraph=True, backend="eager")(torch.ones(2)).tolist())
print(torch.compile(gae, backend="eager")(torch.ones(2).numpy()).tolist())
"""
    assert python(code).splitlines() == ["[0.625, 0.5]"] * 2


@pytest.mark.slow
def test_a_name_that_numba_drops_costs_speed_alone(tmp_path):
    code = """
import warnings, numba.core.caching, numba.core.cgutils, numba.core.cpu, numpy as np, tdref
del numba.core.caching.FunctionCache
print(tdref.ewma([2.0], lam=0.5)[0])
del numba.core.cgutils.alloca_once
with warnings.catch_warnings(record=True) as caught:
    print(tdref.discounted_returns(np.ones(5000), gamma=1.0)[0])
print(caught[0].message)
"""
    printed = python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.startswith("1.0\n5000.0\nreturn_row did not compile")


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers_and_exit_handlers():
    code = """
import atexit, multiprocessing, numpy as np, tdref
def total(_):
    return float(tdref.discounted_returns(np.ones((1000, 1000)), gamma=1.0, time_axis=0).sum())
atexit.register(lambda: print(total(0)))
print(total(0))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map_async(total, range(2)).get(60))
"""
    assert python(code, NUMBA_NUM_THREADS="2").split() == ["500500000.0"] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.slow
def test_vector_loads_stay_inside_their_arrays():
    """Numba's bounds checks do not see block loads, so the inputs lie against unreadable pages."""
    code = """
import ctypes, mmap, numpy as np, tdref
page, protect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect
memory = np.frombuffer(mmap.mmap(-1, 18 * page), np.uint8)
for start in (0, 17 * page):
    assert protect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
readable, calls = memory[page:-page], 0
for steps in range(2, 50):
    size = steps * (2048 // steps + 1)
    for part in (slice(size), slice(-size, None)):
        x, flags = (readable.view(kind)[part].reshape(-1, steps) for kind in (float, bool))
        calls += not tdref.gae(
            x, values=x, next_values=x, terminated=flags, truncated=flags, gamma=0.5, lam=0.5,
            time_axis=1,
        ).any()
        given = dict(rewards=x[:, 0], next_q=x, gamma=0.5, terminated=np.ones(len(x), bool))
        if steps not in (9, 17, 31):  # Each number of actions is compiled.
            continue
        calls += not tdref.double_q_targets(**given, next_target_q=x, legal=flags).any()
        calls += not tdref.expected_sarsa_targets(**given, next_policy=x).any()
print(calls)
"""
    assert python(code) == "108"
