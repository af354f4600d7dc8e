"""Writes a function's name and its arguments as Python source.

When `tdref.check` finds an input on which a user's function is wrong, its report ends with a
"Reproduce:" line: a call that the user can paste and run. Its parts are built here.
"""

import ast
import inspect
import linecache
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from itertools import groupby
from types import ModuleType

import numpy as np

from tdref.arrays import Array, is_tensor
from tdref.maths.transitions import Transition
from tdref.oracle.form import Form, read_output

_MOST_NESTED_ENTRIES = 24  # A larger array is written flat, and reshaped.
_SHORTEST_REPETITION = 4  # So many equal items in a row are written as `[item] * count`.


def name_of(function: object, namespace: Mapping[str, object]) -> str:
    """An expression for `function`, in code whose variables are `namespace`."""
    name = getattr(function, "__name__", "")
    if namespace.get(name) is function:
        return name

    instance = getattr(function, "__self__", None)
    for variable, value in namespace.items():
        is_its_module = isinstance(value, ModuleType) and vars(value).get(name) is function
        is_its_instance = instance is not None and value is instance
        if variable.isidentifier() and (is_its_module or is_its_instance):
            return f"{variable}.{name}"
    if name.isidentifier():
        return name

    # A lambda or a `functools.partial` has no name, but a variable may hold it.
    own_globals = getattr(getattr(function, "func", function), "__globals__", {})
    for variable, value in (*own_globals.items(), *namespace.items()):
        if value is function and variable.isidentifier():
            return variable
    return _lambda_source(function) or "subject"


def _lambda_source(function: object) -> str | None:
    """The lambda's own text, if only one on its line has its parameters."""
    if not inspect.isfunction(function):
        return None
    code = function.__code__
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    parameters = set(inspect.signature(function).parameters)
    sources = {
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)} == parameters
    }
    return f"({sources.pop()})" if len(sources) == 1 else None


def source_of(value: object) -> str:
    """An expression for an argument. It may use `np`, `torch`, `jnp` and `tdref`."""
    if is_dataclass(value):  # A `Case` or its `Form`. Fields at their defaults are left out.
        given = {
            field.name: getattr(value, field.name)
            for field in fields(value)
            if getattr(value, field.name) not in (field.default, {}, Form())
        }
        return f"tdref.{type(value).__name__}({keywords(given)})"
    if isinstance(value, Transition):
        return f"tdref.Transition({', '.join(map(repr, value))})"
    if isinstance(value, dict):
        return f"dict({keywords(value)})"
    if isinstance(value, list):
        return _list_source([source_of(item) for item in value])
    if hasattr(value, "weight"):  # A network.
        return f"tdref.one_hot_network({source_of(value.weight.T)})"
    return _array_source(value) if hasattr(value, "shape") else repr(value)


def keywords(arguments: Mapping[str, object]) -> str:
    """Such as `gamma=0.5, lam=1.0`."""
    return ", ".join(f"{name}={source_of(value)}" for name, value in arguments.items())


def _array_source(array: Array) -> str:
    dtype = str(array.dtype).removeprefix("torch.")
    numbers = read_output(array)
    entries = [_number_source(number, dtype) for number in numbers.flat]
    if numbers.size > _MOST_NESTED_ENTRIES:
        data = _list_source(entries)
        reshape = "" if numbers.ndim == 1 else f".reshape({numbers.shape})"
    else:
        data = str(np.reshape(entries, numbers.shape).tolist()).replace("'", "")
        reshape = ""

    arguments = [data]
    if is_tensor(array):
        constructor = "torch.tensor"
        if dtype != "float32":
            arguments.append(f"dtype=torch.{dtype}")
        if array.device.type != "cpu":
            arguments.append(f'device="{array.device}"')
    else:
        is_numpy = isinstance(array, np.ndarray)
        constructor = "np.array" if is_numpy else "jnp.array"
        is_default_dtype = dtype in ("bool", "int64") or (is_numpy and dtype == "float64")
        if not is_default_dtype:
            arguments.append(repr(dtype))
    return f"{constructor}({', '.join(arguments)}){reshape}"


def _number_source(number: float, dtype: str) -> str:
    if dtype == "bool":
        return str(bool(number))
    if "float" not in dtype:
        return str(int(number))
    return str(np.float32(number) if dtype == "float32" else number)


def _list_source(items: list[str]) -> str:
    """A list of the items, shortened where they repeat, such as `[1, 2] + [0] * 100`."""
    runs = [(item, len(list(copies))) for item, copies in groupby(items)]
    parts = []
    for is_long, adjacent_runs in groupby(runs, lambda run: run[1] >= _SHORTEST_REPETITION):
        if is_long:
            parts += [f"[{item}] * {count}" for item, count in adjacent_runs]
        else:
            listed = [item for item, count in adjacent_runs for _ in range(count)]
            parts.append(f"[{', '.join(listed)}]")
    return " + ".join(parts)
