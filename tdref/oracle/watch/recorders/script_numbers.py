"""Collects the numbers that a script holds in its variables, attributes and literals.

The judge recovers γ and λ from the targets. A recovered number counts only if the script holds it
too, since a bug such as a missing discount would otherwise pass as γ = 1.
"""

import math
import traceback
from collections import deque
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

import numpy as np

from tdref.oracle.watch.trace import ScriptNumbers
from tdref.oracle.watch.user_code import TDREF_FOLDER, is_user_file

NamedValue = tuple[str, object]

_JAX_MODULES = ("jax.", "jaxlib.", "optax.", "gymnax.")
# Adam's betas, a scheduler's gamma and a pole's length are not the script's own numbers.
_IGNORED_MODULES = (
    "tdref.",
    "_pytest",
    "logging",
    "torch.optim",
    "gym.",
    "gymnasium.",
    *_JAX_MODULES,
)
# These limits keep the search to a fraction of a second. Settings are few, and are near at hand.
_MOST_OBJECTS = 30_000
_DEEPEST = 6
_LARGEST_DICTIONARY = 300
_LONGEST_LIST = 8
_LARGEST_ARRAY = 1024
_UNEVENNESS_OF_A_GRID = 1e-3


def collect_numbers(frame: FrameType, numbers: ScriptNumbers) -> None:
    """Add to `numbers` whatever lies within a few references of this frame and of its callers."""
    queue = deque((name, value, 0) for name, value in _variables_on_stack(frame))
    visited: dict[int, object] = {}  # Keeping each object stops its id from being reused.
    while queue and len(visited) < _MOST_OBJECTS:
        name, value, depth = queue.popleft()
        if _is_numeric(value):
            add_number(name, value, numbers)
        elif depth < _DEEPEST and id(value) not in visited:
            visited[id(value)] = value
            if type(value) is CodeType and any("max_episode_steps" in w for w in value.co_names):
                numbers.reads_time_limit = True
            queue.extend((str(key), each, depth + 1) for key, each in _contents(name, value))


def _variables_on_stack(frame: FrameType | None) -> Iterator[NamedValue]:
    while frame is not None:
        filename = frame.f_code.co_filename
        if is_user_file(filename):
            yield from {**frame.f_globals, "": frame.f_code, **frame.f_locals}.items()
        elif not (filename.startswith(TDREF_FOLDER) or _is_inside_jax(frame)):
            yield from frame.f_locals.items()
        frame = frame.f_back


def _is_inside_jax(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_JAX_MODULES)


def release_old_variables() -> None:
    """Before Python 3.13, a frame keeps the values that `f_locals` gave until it is read again."""
    for frame, _ in traceback.walk_stack(None):
        frame.f_locals  # noqa: B018


def _is_numeric(value: object) -> bool:
    # `isinstance` is avoided throughout, because it can run code of the user's objects.
    kind = type(value)
    is_tensor = any(base.__name__ in ("Tensor", "ArrayImpl") for base in kind.__mro__)
    return is_tensor or issubclass(kind, int | float | np.number | np.ndarray)


def add_number(name: str, value: object, numbers: ScriptNumbers) -> None:
    try:
        if type(value) is bool or math.prod(getattr(value, "shape", ())) > _LARGEST_ARRAY:
            return
        array = np.array(value.tolist() if hasattr(value, "tolist") else value, float).ravel()
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return
    if not np.isfinite(array).all():
        return
    if array.size == 1:
        is_float32 = "float32" in str(getattr(value, "dtype", ""))
        # In float32, 0.99 is 0.9900000095. Its shortest decimal is what the user wrote.
        numbers.scalars.add((name, float(str(np.float32(array[0])) if is_float32 else array[0])))
    elif array.size > 2:
        gaps = np.diff(array)
        is_grid = gaps[0] > 0 and np.ptp(gaps) < _UNEVENNESS_OF_A_GRID * gaps[0]
        if is_grid and not any(np.array_equal(array, grid) for grid in numbers.grids):
            numbers.grids.append(array)


def _contents(name: str, value: object) -> list[NamedValue]:
    """What an object refers to, each with the name that the script knows it by."""
    kind = type(value)
    if type(value) is CodeType:
        return [("", constant) for constant in value.co_consts]
    if type(value) is FunctionType:
        return _contents_of_function(value)
    if issubclass(kind, dict):
        items: list[NamedValue] = list(dict.items(value))  # type: ignore[arg-type]
        return items if len(items) <= _LARGEST_DICTIONARY else []
    if issubclass(kind, tuple | list):
        names = getattr(kind, "_fields", None) or [name] * _LONGEST_LIST
        is_short = len(value) <= len(names)  # type: ignore[arg-type]
        return list(zip(names, value, strict=False)) if is_short else []  # type: ignore[call-overload]
    if issubclass(kind, ModuleType) and not is_user_file(vars(value).get("__file__") or "<frozen"):
        return []
    if str(kind.__module__).startswith(_IGNORED_MODULES):
        return []
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return []
    return [*attributes.items(), ("", kind)]


def _contents_of_function(function: FunctionType) -> list[NamedValue]:
    code = function.__code__
    if not is_user_file(code.co_filename):
        return []
    parameters = code.co_varnames[: code.co_argcount]
    defaults = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    defaults |= function.__kwdefaults__ or {}
    # The function may never be called, so the judge treats a name that begins so with caution.
    return [*((f"default {name}", value) for name, value in defaults.items()), ("", code)]
