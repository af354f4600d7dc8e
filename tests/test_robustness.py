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
from numpy.testing import assert_allclose

import tdref
from tdref.maths import parallel, sweeps

ONE_STEP = (
    "import tdref; print(tdref.td_errors([1.0], values=[4.0], next_values=[16.0], gamma=0.5))"
)


def python(code, folder=None, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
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


def test_a_changed_step_is_never_served_from_the_cache(copy):
    assert python(ONE_STEP, copy.parent) == "[5.]"
    assert "data loaded" in python(ONE_STEP, copy.parent, NUMBA_DEBUG_CACHE="1")
    steps = copy / "maths" / "steps.py"
    steps.write_text(steps.read_text().replace("target - estimate", "(target + estimate)"))
    assert python(ONE_STEP, copy.parent) == "[13.]"


def test_it_works_with_nowhere_to_write(copy, tmp_path):
    # Root ignores permissions, so files stand where the cache folders would go.
    for blocked in (copy / "maths" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path / "home"))
    assert python(ONE_STEP, copy.parent, **home) == "[5.]"
    assert not list(tmp_path.rglob("*.nb?"))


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


@pytest.fixture
def many_shares(monkeypatch):
    def share():
        monkeypatch.setattr(parallel, "THREADS", 3)
        monkeypatch.setattr(parallel, "SMALLEST_SHARE", 100)
        monkeypatch.setattr(parallel, "WORTH_WAKING", 0)
        monkeypatch.setattr(sweeps, "LONG_ROW", 16)

    return share


@pytest.mark.parametrize(("shape", "axis"), [((37, 101), 0), ((37, 101), 1), ((7, 61, 5), 1)])
def test_shared_work_gives_the_same_result(shape, axis, many_shares):
    alone = estimates(0, shape, axis)
    many_shares()
    assert_allclose(estimates(0, shape, axis), alone, rtol=0, atol=1e-13)


def test_calls_from_several_threads(many_shares):
    many_shares()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(estimates, range(16)))
    assert_allclose(together, [estimates(seed) for seed in range(16)], rtol=0)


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
        calls += not tdref.double_q_targets(**given, next_target_q=x, legal=flags).any()
        calls += not tdref.expected_sarsa_targets(**given, next_policy=x).any()
print(calls)
"""
    assert python(code) == "288"
