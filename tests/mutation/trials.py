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
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from unittest import mock

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

from tests.mutation.modules import CORE, MODULES

ESTIMATORS = tuple(
    f"tests/estimators/test_{name}.py"
    for name in (
        *("arrays", "array_engine", "declarations", "devices", "group_ids", "modern_values"),
        *("n_for_each_row", "ppo_loss", "refusals", "turn_gae", "values"),
    )
)
TABLES = ("tests/control/test_transitions.py", "tests/control/test_tabular.py")
NETWORKS = ("tests/control/test_neural.py",)
PROOF_RULES = tuple(
    f"tests/proofs/test_{name}.py" for name in ("limits", "normal", "order", "rules", "traps")
)
TESTS = {
    **dict.fromkeys(CORE, PROOF_RULES),
    "arrays": (*ESTIMATORS, *TABLES),
    "batch": NETWORKS,
    "neural": (*NETWORKS, "tests/estimators/test_modern_values.py"),
    **dict.fromkeys(("learner", "replay", "tabular", "tabular_loops", "transitions"), TABLES),
}
# JAX does not survive a fork, and the others need a compiler or take seconds each.
SKIPPED = (
    *("jax", "each_library", "is_traced", "torch_compile", "does_not_compile"),
    *("proved_ones", "allocates", "live_traces", "threads_share"),
)
SELECTION = f"not ({' or '.join(SKIPPED)})"
UNUSED = ("cacheprovider", "faulthandler", "logging", "threadexception", "unraisableexception")
OPTIONS = [
    *("-qqqs", "--assert=plain", "-k", SELECTION),
    "-pxdist",  # The project's pytest settings use its options.
    *(f"-pno:{plugin}" for plugin in UNUSED),
]
PASSED, FAILED, NEEDS_IMPORT = 0, 1, 99


def files_for(modules):
    return sorted({file for module in modules for file in TESTS.get(module, ESTIMATORS)})


def _codes(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _limit(seconds):
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(20 * seconds)  # A deadlock uses no processor time.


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
    ours = (code for code in codes if f"tdref{os.sep}" in code.co_filename)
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
            for path in (MODULES[name] for name in MODULES.keys() - CORE.keys()):
                module = importlib.import_module(".".join(path.with_suffix("").parts))
                assert path.samefile(module.__file__)
        self.running = memoryview(mmap.mmap(-1, 4)).cast("i")  # Shared with the forks.

    def prepare(self, items):
        """Run each test once, to see what it calls, and put the quickest first."""
        self.items, self.calls, seconds = items, {}, {}
        for name, item in items.items():
            start = time.process_time()
            with _calls() as self.calls[name]:
                assert _passes(item), f"{name} fails with no mutant"
            seconds[name] = time.process_time() - start
        self.order = sorted(items, key=seconds.get)
        functions = (each for each in gc.get_objects() if type(each) is FunctionType)
        self.functions = [each for each in functions if "tdref" in each.__code__.co_filename]
        gc.freeze()

    def method(self, module, scope):
        """How to try a mutant: which tests, and whether to import it afresh."""
        # The core's terms and caches would outlast a swap of code.
        afresh = module in CORE or not scope or (module, scope) in self.run_on_import
        return TESTS.get(module, ESTIMATORS), afresh

    def outcome(self, module, mutant):
        """0 if the mutant survives, and negative if it crashes or never ends."""
        path = MODULES[module].resolve()
        files, afresh = self.method(module, mutant.scope)
        names = [name for name in self.order if name.startswith(files)]
        callers = [name for name in names if (module, mutant.scope) in self.calls[name]]
        afresh |= not callers  # Its result may have been cached.
        names = names if afresh else callers
        run, self.running[0], code = partial(self._run, names), 0, NEEDS_IMPORT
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

    def _run(self, names, items):
        for self.running[0], name in enumerate(names):
            _limit(5)
            if not _passes(items[name]):
                os._exit(FAILED)
        os._exit(PASSED)

    def _swapped_in(self, path, mutant, run):
        """Give the live functions the mutant's code, which is much faster than an import."""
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
