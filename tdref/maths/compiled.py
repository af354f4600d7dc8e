"""Numba glue: one source runs on floats as machine code, and on exact numbers as Python."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import caching
from numba.extending import lower_builtin, overload, register_jitable, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])

# No "fast" flag beyond fused multiply-add: NaN, inf and the order of sums keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
_TYPED_VERSIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def step(function: Function) -> Function:
    """Let compiled loops call `function`. It stays a plain Python function."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def typed_version_of(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register how compiled code picks a body for `function` from its argument types."""

    def register(choose: Function) -> Function:
        overload(function, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(choose)
        _TYPED_VERSIONS[function] = choose
        return choose

    return register


def inline_version_of(
    function: Callable[..., Any], result: Any, *arguments: Any
) -> Callable[[Function], Function]:
    """Register what writes the machine code that stands in place of a call of `function`."""

    def register(emit: Function) -> Function:
        type_callable(function)(lambda typing: wraps(function)(lambda *given: result))
        lower_builtin(function, *arguments)(emit)
        _TYPED_VERSIONS[function] = emit
        return emit

    return register


def named_after(owner: Callable[..., Any], closure: Function) -> Function:
    """Give a closure a name of its own. Numba links machine code by name."""
    closure.__name__ = closure.__qualname__ = f"{owner.__name__}_{closure.__name__}"
    return closure


def compiled(function: Callable[..., Any], *, allocates: bool = True) -> Any:
    """Compile a loop on first use. The Python original stays at `.py_func`.

    A loop that creates no array may pass `allocates=False`, which drops reference counting.
    """
    dispatcher = numba.njit(nogil=True, _nrt=allocates, **_OPTIONS)(function)
    dispatcher.py_func = function  # Under NUMBA_DISABLE_JIT, njit returns the bare function.
    with suppress(RuntimeError):  # No writable folder: compile in every process instead.
        dispatcher._cache = _FormulaCache(function)
    return dispatcher


class _FormulaCache(caching.FunctionCache):
    """A disk cache keyed on the bytecode of a loop and of every step that it reaches.

    Numba's own key covers the loop's file alone, so it would run the old machine code after a
    step changed. It also numbers data files, and two processes can pick one number for different
    signatures. A file for each key avoids both.
    """

    def _file_for(self, signature: Any, codegen: Any) -> Any:
        key = (
            list(_formula(self._py_func, set())),
            [getattr(kind, "fields", ()) for kind in getattr(signature, "args", signature)],
            str(signature),
            codegen.magic_tuple(),
            numba.config.BOUNDSCHECK,
            _OPTIONS,
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        name = f"{self._py_func.__name__}-{digest}"
        return caching.IndexDataCacheFile(self.cache_path, name, digest)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return str(signature)

    def _load_overload(self, signature: Any, context: Any) -> Any:
        self._cache_file = self._file_for(signature, context.codegen())
        return super()._load_overload(signature, context)

    def _save_overload(self, signature: Any, result: Any) -> None:
        self._cache_file = self._file_for(signature, result.codegen)
        with suppress(OSError):  # A full disk costs the next process time, not this one its result.
            super()._save_overload(signature, result)


def _formula(value: Any, seen: set[Any]) -> Iterator[Any]:
    """Everything that decides what `value` compiles to, as it is loaded in this process."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)
    if isinstance(value, bool | int | float | str | None):
        yield value
    elif isinstance(value, ir.Type | ir.Constant | types.ExternalFunction):
        yield str(value)
    elif isinstance(value, tuple):
        yield getattr(value, "_fields", ())
        for item in value:
            yield from _formula(item, seen)
    elif isinstance(value, type) and value.__module__.startswith("tdref.") and value not in seen:
        seen.add(value)
        members = (member for name, member in vars(value).items() if name != "__firstlineno__")
        yield from _formula(tuple(members), seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _formula(value.co_consts, seen)
    elif isinstance(value, FunctionType) and value not in seen:
        seen.add(value)
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        parts = (value.__code__, value.__defaults__, cells, _TYPED_VERSIONS.get(value))
        yield from _formula(parts + _globals_of(value), seen)


def _globals_of(function: FunctionType) -> tuple[Any, ...]:
    """The globals that `function` names, also as attributes of a tdref module."""
    names = list(_names_in(function.__code__))
    found = [function.__globals__.get(name) for name in names]
    modules = [x for x in found if isinstance(x, ModuleType) and x.__name__.startswith("tdref.")]
    return (*found, *(vars(module).get(name) for module in modules for name in names))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
