"""Finds the containers of numbers that a running script can reach. Any of them may be its table."""

import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import NamedTuple, cast

import numpy as np

from tdref.oracle.watch.user_code import is_user_file

NUMBER_TYPES = (float, int, np.floating, np.integer)
_NEVER_HOLD_TABLES = (str, type, FunctionType, BuiltinFunctionType, *NUMBER_TYPES)
# A table is near at hand, as in `trainer.agent.learner.q`. These limits keep the search quick.
_DEEPEST = 4
_MOST_OBJECTS = 2000
_MOST_TABLES_IN_COLLECTION = 8  # A list or a dictionary as short as this may hold several tables.
_LARGEST_TABLE = 20_000_000


class VariablePath(NamedTuple):
    """How a running function reaches an object: by a variable, and then by attributes or keys."""

    frame: FrameType
    keys: tuple[Hashable, ...]

    @property
    def name(self) -> str:
        first, *others = self.keys
        parts = (f".{key}" if str(key).isidentifier() else f"[{key!r}]" for key in others)
        return f"{first}{''.join(parts)}"

    def value(self) -> object:
        """The object that is there now, or None."""
        variable, *others = self.keys
        found = self.frame.f_locals.get(str(variable), self.frame.f_globals.get(str(variable)))
        for key in others:
            found = _members(found).get(key)
        return found

    def in_running_call(self, frames: list[FrameType]) -> "VariablePath | None":
        """The same place in the current call of the same function."""
        code: CodeType = self.frame.f_code
        return next(
            (VariablePath(frame, self.keys) for frame in frames if frame.f_code is code), None
        )


def user_frames() -> list[FrameType]:
    """The running functions of the user's code, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if is_user_file(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames


def find_containers(
    frames: list[FrameType], environment: object
) -> Iterator[tuple[VariablePath, object]]:
    """Each container once, by its shortest path. The environment's own numbers are left out."""
    queue: deque[tuple[VariablePath, object]] = deque()
    visited = {id(environment)}

    def add_members(owner: VariablePath, members: Iterable[tuple[Hashable, object]]) -> None:
        for key, value in members:
            if issubclass(type(value), _NEVER_HOLD_TABLES) or id(value) in visited:
                continue
            if not (isinstance(key, str) and key.startswith("__")):
                visited.add(id(value))
                queue.append((VariablePath(owner.frame, (*owner.keys, key)), value))

    for frame in frames:
        add_members(VariablePath(frame, ()), {**frame.f_globals, **frame.f_locals}.items())
    for _ in range(_MOST_OBJECTS):
        if not queue:
            return
        place, value = queue.popleft()
        if _may_be_table(value):
            yield place, value
        elif len(place.keys) < _DEEPEST:
            add_members(place, _members(value).items())


def is_data_frame(value: object) -> bool:
    return type(value).__name__ == "DataFrame" and type(value).__module__.startswith("pandas")


def _may_be_table(value: object) -> bool:
    if isinstance(value, np.ndarray):
        is_part = isinstance(value.base, np.ndarray) and value.base.size > value.size
        return value.dtype.kind == "f" and 1 < value.size <= _LARGEST_TABLE and not is_part
    if not issubclass(type(value), dict | list):
        return is_data_frame(value)
    if not value:  # A dictionary may get its rows later. A list that grows is a log.
        return isinstance(value, dict)
    first = _first_item(value)
    if isinstance(first, NUMBER_TYPES):
        return True
    if not isinstance(first, dict | list | np.ndarray):
        return False
    is_row = isinstance(_first_item(first), NUMBER_TYPES)
    return is_row or len(value) > _MOST_TABLES_IN_COLLECTION  # type: ignore[arg-type]


def _first_item(container: object) -> object:
    if isinstance(container, np.ndarray) and container.ndim != 1:
        return None
    items = container.values() if isinstance(container, dict) else container
    return next(iter(items), None)  # type: ignore[call-overload]


def _members(value: object) -> dict[Hashable, object]:
    """The items of a short collection, or the attributes of one of the user's objects."""
    kind = type(value)
    if issubclass(kind, dict | list | tuple):
        if len(value) > _MOST_TABLES_IN_COLLECTION:  # type: ignore[arg-type]
            return {}
        return value if isinstance(value, dict) else dict(enumerate(value))  # type: ignore[arg-type]
    if isinstance(value, ModuleType):
        is_own = is_user_file(vars(value).get("__file__") or "<frozen")
        return cast("dict[Hashable, object]", vars(value)) if is_own else {}
    if issubclass(kind, type) or kind.__module__.startswith(("tdref.", "matplotlib.", "tqdm.")):
        return {}
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
