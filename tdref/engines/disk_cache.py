"""A disk cache for compiled loops that never serves machine code for an outdated formula.

Numba's own cache notices changes only in the file that defines the loop. tdref's loops inline
formulas from other files, so after an edit Numba would go on running the old formula. Here the key
is a fingerprint: a hash of the loop's bytecode and of all the functions, constants and tdref
classes that it reaches through its globals and its closure.

Each key also gets a file of its own. Numba numbers its data files, and two processes can pick the
same number for different signatures.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba

# For each function that has a separate body for compiled code, that body.
COMPILED_VERSIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
_HASH_DIGITS = 24  # 96 bits never collide in practice, and keep file names short.
_NEEDED_FROM_NUMBA = ("_cache_file", "_index_key", "load_overload", "save_overload")


class FormulaCache:
    """Wraps Numba's cache for one function, and points it at the file for the current fingerprint.

    It relies on private parts of Numba. If they are missing, creating it raises an error, and the
    caller goes on without a disk cache.
    """

    def __init__(self, function: Callable[..., Any], compiler_options: str = "") -> None:
        from numba.core.caching import FunctionCache, IndexDataCacheFile

        self._function = function
        self._compiler_options = compiler_options
        self._file_type = IndexDataCacheFile
        self._numba_cache = FunctionCache(function)
        if not all(hasattr(self._numba_cache, name) for name in _NEEDED_FROM_NUMBA):
            raise NotImplementedError("this version of Numba has another kind of cache")
        self._numba_cache._index_key = lambda signature, codegen: str(signature)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numba_cache, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba calls this before it compiles. None means that it must compile."""
        with suppress(Exception):  # A damaged file only costs a compilation.
            self._select_file(signature, context.codegen())
            return self._numba_cache.load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Numba calls this after it has compiled."""
        with suppress(Exception):  # So does a full disk.
            self._select_file(signature, compile_result.codegen)
            self._numba_cache.save_overload(signature, compile_result)

    def _select_file(self, signature: Any, codegen: Any) -> None:
        # A signature's text omits the field names of named tuples.
        argument_types = getattr(signature, "args", signature)
        fields = [getattr(argument_type, "fields", ()) for argument_type in argument_types]
        target = codegen.magic_tuple(), numba.config.BOUNDSCHECK, self._compiler_options
        key = fingerprint(self._function, fields, str(signature), target)
        file_name = f"{self._function.__name__}-{key}"
        self._numba_cache._cache_file = self._file_type(self.cache_path, file_name, key)


def fingerprint(function: Callable[..., Any], *extra: object) -> str:
    """A hash of everything that decides what `function` compiles to, and of `extra`."""
    text = repr([*_ingredients(function, set()), *extra])
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]


def _ingredients(value: Any, seen: set[int]) -> Iterator[object]:
    """The constants and bytecode that `value` reaches. `seen` holds the ids of what was visited."""
    value = getattr(value, "py_func", None) or getattr(value, "__wrapped__", value)
    if isinstance(value, bool | int | float | str | None):
        yield value
    elif isinstance(value, tuple | list):
        yield getattr(value, "_fields", ()), len(value)
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from _ingredients(value.co_consts, seen)
    elif id(value) not in seen and (isinstance(value, FunctionType) or _is_from_tdref(value)):
        seen.add(id(value))
        yield from _ingredients(_parts_of(value), seen)


def _parts_of(value: Any) -> tuple[object, ...]:
    """What a function, a class or an instance refers to directly."""
    if isinstance(value, FunctionType):
        closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
        compiled_version = COMPILED_VERSIONS.get(value)
        return value.__code__, value.__defaults__, closure, compiled_version, *_globals_of(value)
    members = [member for name, member in vars(value).items() if name != "__firstlineno__"]
    parents = value.__bases__ if isinstance(value, type) else (type(value),)
    return *members, *parents


def _is_from_tdref(value: object) -> bool:
    return hasattr(value, "__dict__") and getattr(value, "__module__", "").startswith("tdref.")


def _globals_of(function: FunctionType) -> list[object]:
    """The globals that `function` names, including those that it names as `module.attribute`."""
    names = list(_names_in(function.__code__))
    found = [function.__globals__.get(name) for name in names]
    for value in list(found):
        if isinstance(value, ModuleType) and value.__name__.startswith("tdref."):
            found.extend(vars(value).get(name) for name in names)
    return found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # A nested function.
            yield from _names_in(constant)
