"""Connects tdref's formulas to Numba.

Each formula stays a plain Python function, so that it also runs on fractions and symbols. The
decorators here let compiled loops call that same function, and inline it as machine code.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import numpy as np
import numpy.ma  # Numba would import it in a first call, where a fork could catch it half done.
from numba.extending import overload, register_jitable

from tdref.arrays import is_unknown
from tdref.engines.disk_cache import COMPILED_VERSIONS, FormulaCache, fingerprint
from tdref.engines.forks import LOADING

Function = TypeVar("Function", bound=Callable[..., Any])
Entry = TypeVar("Entry")

# Without "fastmath", a compiled formula gives the same bits as Python does.
_INLINE_OPTIONS = {"error_model": "numpy", "forceinline": True}
SPARING = ContextVar("sparing", default=False)  # True inside `sparingly()`.


@contextmanager
def sparingly() -> Iterator[None]:
    """Compile as little as possible, for a short task with small inputs, such as `tdref.check`.

    Each estimator runs as plain Python, until compiling it would have been faster.
    """
    token = SPARING.set(True)
    try:
        yield
    finally:
        SPARING.reset(token)


def step(function: Function) -> Function:
    """Let compiled loops call `function`. It stays a plain Python function."""
    register_jitable(**_INLINE_OPTIONS)(function)
    return function


def compiled_as(compiled_version: Callable[..., Any]) -> Callable[[Function], Function]:
    """Like `step`, but compiled loops run `compiled_version` in place of the decorated function."""

    def register(function: Function) -> Function:
        implement = overload(function, jit_options=_INLINE_OPTIONS, strict=False)
        implement(lambda *argument_types: compiled_version)
        COMPILED_VERSIONS[function] = compiled_version
        return function

    return register


@compiled_as(lambda index: np.uintp(index))
def unsigned(index: int) -> int:
    """An index that is not negative. Numba then omits its wraparound, so the loop can use SIMD."""
    return index


@compiled_as(lambda entry: np.float64(entry))
def widened(entry: Entry) -> Entry:
    """An entry of an array, ready to be summed: compiled code converts it to float64."""
    return entry


@compiled_as(lambda number, limit: number > limit)
def exceeds(number: float, limit: float) -> bool:
    """`number > limit`, for validating input. It is false for NaN and for an unknown symbol."""
    return not is_unknown(number) and number > limit


def compiled(function: Callable[..., Any], *, allocates: bool = True) -> Any:
    """Compile a loop on its first call, and cache it on disk. The original stays at `.py_func`.

    A loop that creates no array may pass `allocates=False`, which drops reference counting.
    The private names of Numba that this uses only add speed, so each of them may be missing.
    """
    if function.__closure__:  # Numba links machine code by name, so each closure needs its own.
        function.__qualname__ += fingerprint(function)
    options: dict[str, object] = {"nogil": True, "error_model": "numpy"}
    known_options = getattr(sys.modules.get("numba.core.cpu"), "CPUTargetOptions", None)
    if hasattr(known_options, "_nrt"):
        options["_nrt"] = allocates
    with LOADING:  # The first call sets Numba up, under locks that a fork would inherit.
        dispatcher = numba.njit(**options)(function)
        with suppress(Exception):  # It also fails where no folder is writable.
            dispatcher._cache = FormulaCache(function, str(_INLINE_OPTIONS))
    dispatcher.py_func = function  # Under NUMBA_DISABLE_JIT, `njit` returns the bare function.
    return dispatcher
