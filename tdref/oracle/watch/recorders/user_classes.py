"""Tells a recorder about each class of the user's that may be an environment."""

import builtins
import inspect
from collections.abc import Callable
from types import FunctionType

from tdref.oracle.watch.recorders.environment_apis import LIBRARIES
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.user_code import is_user_file

# The environments of these libraries are hooked through their base classes.
_HOOKED_LIBRARIES = (*LIBRARIES, "stable_baselines3")
_listeners: list[Callable[[type], None]] = []


def listen_for_environment_classes(patches: Patches, listener: Callable[[type], None]) -> None:
    _listeners.append(listener)
    patches.wrap(builtins, "__build_class__", _build_class)


def announce_class(cls: type) -> None:
    """Call this for a class that no `class` statement created, such as an unpickled one."""
    methods = [inspect.getattr_static(cls, name, None) for name in ("step", "reset")]
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    if all(type(each) is FunctionType for each in methods) and packages.isdisjoint(
        _HOOKED_LIBRARIES
    ):
        for listener in _listeners:
            listener(cls)


def _build_class(
    build: Callable[..., object], body: FunctionType, /, *args: object, **kwargs: object
) -> object:
    cls = build(body, *args, **kwargs)
    if isinstance(cls, type) and is_user_file(body.__code__.co_filename):
        announce_class(cls)
    return cls
