"""Runs the tests on each mutant, in a fork of one pytest session that has everything loaded."""

import ast
import gc
import importlib.util
import mmap
import os
import resource
import signal
import sys
import time
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from unittest import mock

import numba
import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher

from tests.mutation.modules import CORE, MODULES

MATHS = Path("tdref/maths")
ESTIMATORS = tuple(
    f"tests/estimators/test_{name}.py"
    for name in ("arrays", "loops", "many_actions", "refusals", "values")
)
MACHINE_CODE = "tests/estimators/test_machine_code.py"
TABLES = ("tests/control/test_transitions.py", "tests/control/test_tabular.py")
PROOF_RULES = tuple(
    f"tests/proofs/test_{name}.py" for name in ("limits", "normal", "rules", "traps")
)
EMITTERS, THREADED = ("lanes", "wide_rows", "memory"), ("parallel", "workers")
TESTS = {
    **dict.fromkeys(CORE, PROOF_RULES),
    "arrays": (*ESTIMATORS, *TABLES),
    **dict.fromkeys(EMITTERS, (MACHINE_CODE,)),
    **dict.fromkeys(THREADED, ("tests/estimators/test_parallel.py",)),
    "compiled": ("tests/estimators/test_cache.py",),
    **dict.fromkeys(("neural", "neural_batch"), ("tests/control/test_neural.py",)),
    **dict.fromkeys(("learner", "replay", "tabular", "tabular_loops", "transitions"), TABLES),
}
# JAX does not survive a fork, and the others take seconds each.
SELECTION = "not (jax or large or threads_share)"
UNUSED = ("cacheprovider", "faulthandler", "logging", "threadexception", "unraisableexception")
OPTIONS = ["-qqqs", "--assert=plain", "-k", SELECTION, *(f"-pno:{plugin}" for plugin in UNUSED)]
NOT_INTERPRETED = (
    "allocates",
    "machine_code",
    "test_cache",
    "test_parallel",
    "live_traces",
    "narrow_tables",
)
PASSED, FAILED, NEEDS_IMPORT = 0, 1, 99


def files_for(modules):
    files = {file for module in modules for file in TESTS.get(module, ESTIMATORS)}
    return sorted(files if CORE.keys() >= set(modules) else files | {MACHINE_CODE})


def is_only_compiled(module, scope):
    """Code that Numba runs, or that writes machine code."""
    typed_version = module == "cells" and scope.startswith(("_", "clip"))
    return typed_version or module in EMITTERS or scope == "_vanished_float"


def is_loop(module, scope):
    """Code that runs both compiled and as Python."""
    in_loops = module in ("cells", "next_states", "rows", "tabular_loops")
    is_closure = module in ("sweeps", "valuations", "windows") and "<locals>" in scope
    return in_loops or is_closure or scope in ("_count_strays", "_stored")


def _may_interpret(test):
    return not any(word in test for word in NOT_INTERPRETED)


@cache
def _machine_code(intrinsic):
    return numba.njit(lambda *arguments: intrinsic(*arguments))


@contextmanager
def interpreted():
    """Compiled loops run as Python, where a mutant needs no compilation."""
    call = CPUDispatcher.__call__

    def interpret(loop, *arguments):
        return loop.py_func(*arguments) if "tdref" in loop.__module__ else call(loop, *arguments)

    def unsigned(i):
        assert i >= 0, "compiled code would not wrap round"
        return i

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CPUDispatcher, "__call__", interpret)
        patch.setattr(_Intrinsic, "__call__", lambda self, *given: _machine_code(self)(*given))
        patch.setattr(sys.modules["tdref.maths.cells"].offset, "__code__", unsigned.__code__)
        yield


def _codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _limit(seconds):
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(seconds + 10)  # A deadlock uses no processor time.


def _in_fork(job):
    """The exit code of `job`, which is negative after a crash or an endless loop."""
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            os._exit(job())
        finally:
            os._exit(FAILED)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


class _Session:
    """A pytest plugin that hands the collected tests to `work`."""

    def __init__(self, work):
        self.work = work

    def pytest_sessionstart(self):
        settings.register_profile("mutation", settings(), max_examples=10, phases=[Phase.generate])
        settings.load_profile("mutation")

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            return None  # Pytest reports what it could not collect.
        session.testsfailed = self.work({item.nodeid: item for item in session.items})
        return True


@contextmanager
def _calls():
    """Collects (module, qualified name) of each function that is called meanwhile."""
    codes, called = set(), set()
    sys.settrace(lambda frame, *_: codes.add(frame.f_code))
    yield called
    sys.settrace(None)
    ours = (code for code in codes if f"maths{os.sep}" in code.co_filename)
    called.update((Path(code.co_filename).stem, code.co_qualname) for code in ours)


def _passes(item):
    with mock.patch.object(item, "_repr_failure_py", lambda *_, **__: ""):  # Formatting is slow.
        return not any(report.failed for report in runtestprotocol(item, log=False))


def with_tests(paths, work):
    return pytest.main([*OPTIONS, *paths], [_Session(work)])


class Trials:
    """Judges mutants of the copy of the package that is in the working directory."""

    def __init__(self):
        with _calls() as self.run_on_import:
            for path in MATHS.glob("*.py"):
                assert path.samefile(importlib.import_module(f"tdref.maths.{path.stem}").__file__)
        self.running = memoryview(mmap.mmap(-1, 4)).cast("i")  # Shared with the forks.

    def prepare(self, items):
        """Run each test once, which compiles what it needs, and put the quickest first."""
        self.items, self.calls, seconds = items, {}, {}
        for name, item in items.items():
            assert _passes(item), f"{name} fails with no mutant"
            start, mode = time.process_time(), interpreted if _may_interpret(name) else nullcontext
            with mode(), _calls() as self.calls[name]:
                assert _passes(item), f"{name} fails with no mutant, when run as Python"
            seconds[name] = time.process_time() - start
        self.order = sorted(items, key=seconds.get)
        functions = (each for each in gc.get_objects() if type(each) is FunctionType)
        self.functions = [each for each in functions if "maths" in each.__code__.co_filename]
        gc.freeze()

    def method(self, module, scope):
        """How to try a mutant: which tests, whether as Python, and whether to import it afresh."""
        if module in CORE:  # Its terms and caches would outlast a swap of code.
            return TESTS[module], False, True
        if is_only_compiled(module, scope):
            return (MACHINE_CODE,), False, True
        on_import = (module, scope) in self.run_on_import
        afresh = on_import or not scope or module in ("compiled", *THREADED)
        return TESTS.get(module, ESTIMATORS), bool(scope) and is_loop(module, scope), afresh

    def outcome(self, module, mutant):
        """0 if the mutant survives, and negative if it crashes or never ends."""
        path = MODULES[module].resolve()
        files, as_python, afresh = self.method(module, mutant.scope)
        names = [name for name in self.order if name.startswith(files)]
        if as_python:
            names = list(filter(_may_interpret, names))
        callers = [name for name in names if (module, mutant.scope) in self.calls[name]]
        afresh |= not callers  # Its result may have been cached.
        names = names if afresh else callers
        seconds = 2 if as_python else 5 if module in (*CORE, *THREADED) else 30
        run, self.running[0], code = partial(self._run, names, as_python, seconds), 0, NEEDS_IMPORT
        if not afresh:
            code = _in_fork(partial(self._swapped_in, path, mutant, run))
        if code == NEEDS_IMPORT:
            original = path.read_bytes()
            path.write_text(ast.unparse(mutant.tree), "utf-8")
            Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
            code = _in_fork(partial(self._imported, MODULES[module].parts[0], names, run))
            path.write_bytes(original)
        if code != PASSED:  # The next mutant is a neighbour, so this test may catch it too.
            self.order.remove(killer := names[self.running[0]])
            self.order.insert(0, killer)
        return code

    def _run(self, names, as_python, seconds, items):
        with interpreted() if as_python else nullcontext():
            for self.running[0], name in enumerate(names):
                _limit(seconds)
                if not _passes(items[name]):
                    os._exit(FAILED)
        os._exit(PASSED)

    def _swapped_in(self, path, mutant, run):
        """Give the live functions the mutant's code, which keeps every loop compiled."""
        module = compile(ast.fix_missing_locations(mutant.tree), str(path), "exec")
        codes = {code.co_qualname: code for code in _codes(module)}
        for function in self.functions:
            old, scope = function.__code__, f"{mutant.scope}."
            if old.co_filename == str(path) and scope.startswith(f"{old.co_qualname}."):
                if old.co_freevars != codes[old.co_qualname].co_freevars:
                    return NEEDS_IMPORT
                function.__code__ = codes[old.co_qualname]
        return run(self.items)

    def _imported(self, package, names, run):
        sys.dont_write_bytecode = True
        _limit(30)
        for name in list(sys.modules):
            if name.startswith((package, "tests.estimators", "tests.control", "tests.proofs")):
                del sys.modules[name]
        files = sorted({name.partition("::")[0] for name in names})
        with_tests(files, run)
        return FAILED
