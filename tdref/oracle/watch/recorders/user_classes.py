"""Tells a recorder about each class of the user's that may be an environment."""

import builtins
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType

from tdref.oracle.watch.recorders.environment_apis import LIBRARIES
from tdref.oracle.watch.user_code import is_user_file

# The environments of these libraries are hooked through their base classes.
_HOOKED_LIBRARIES = (*LIBRARIES, "stable_baselines3")
_BUILD_CLASS: Callable[..., object] = builtins.__build_class__
_listeners: list[Callable[[type], None]] = []


def listen_for_environment_classes(listener: Callable[[type], None]) -> None:
    _listeners.append(listener)
    vars(builtins)["__build_class__"] = _ClassBuilder()


def announce_class(cls: type) -> None:
    """Call this for a class that no `class` statement created, such as an unpickled one."""
    methods = [inspect.getattr_static(cls, name, None) for name in ("step", "reset")]
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if all(type(each) is FunctionType for each in methods) and packages.isdisjoint(
        _HOOKED_LIBRARIES
    ):
        for listener in _listeners:
            listener(cls)


class _ClassBuilder:
    """Stands in for `builtins.__build_class__`, which runs every `class` statement.

    Some decorators, such as `overrides`, look at the frame that holds the `class` statement, and a
    hook's frame would come between. So `__call__` is a property. It chooses the function, and has
    returned before that function runs. Only a statement that may define an environment is hooked.
    """

    @property
    def __call__(self) -> Callable[..., object]:
        code = sys._getframe(1).f_code
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        bodies = (each for each in inner if not each.co_flags & inspect.CO_OPTIMIZED)  # Of classes.
        names = (name for body in bodies for name in body.co_names)
        if is_user_file(code.co_filename) and not {"step", "reset"}.isdisjoint(names):
            return _build_and_announce
        return _BUILD_CLASS


def _build_and_announce(
    body: FunctionType, name: str, /, *bases: object, **options: object
) -> object:
    cls = _BUILD_CLASS(body, name, *bases, **options)
    if isinstance(cls, type):
        announce_class(cls)
    return cls
