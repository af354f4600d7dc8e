"""Replaces functions of other libraries with hooks.

A *hook* is called with the original function, followed by that function's arguments. Hooks stay in
place until the child process ends.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import NamedTuple

Hook = Callable[..., object]


class _Patch(NamedTuple):
    owner: object
    name: str
    original: object
    replacement: object


class Patches:
    def __init__(self) -> None:
        self._patches: list[_Patch] = []

    def wrap(self, owner: object, name: str, hook: Hook) -> None:
        """Hook a function of a module, or a method of a class."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args: object, **kwargs: object) -> object:
            return hook(original, *args, **kwargs)

        setattr(owner, name, replacement)
        self._patches.append(_Patch(owner, name, original, replacement))

    def wrap_in_subclasses(self, base: type, **hooks: Hook) -> None:
        """Hook these methods in `base` and in every subclass, even one that is defined later."""

        def wrap_methods(cls: type) -> None:
            for name, hook in hooks.items():
                if isinstance(vars(cls).get(name), FunctionType):
                    self.wrap(cls, name, hook)

        for_each_subclass(base, wrap_methods)

    @contextmanager
    def removed(self) -> Iterator[None]:
        """Put the original functions back for the duration of this block."""
        patches, self._patches = self._patches, []
        for patch in reversed(patches):
            setattr(patch.owner, patch.name, patch.original)
        try:
            yield
        finally:
            for patch in patches:
                setattr(patch.owner, patch.name, patch.replacement)
            self._patches = patches + self._patches


def for_each_subclass(base: type, visit: Callable[[type], None]) -> None:
    """Call `visit` on `base` and on every subclass, even one that is defined later."""

    def on_new_subclass(cls: type, **kwargs: object) -> None:
        super(base, cls).__init_subclass__(**kwargs)  # type: ignore[arg-type]
        visit(cls)

    for cls in with_subclasses(base):
        visit(cls)
    base.__init_subclass__ = classmethod(on_new_subclass)  # type: ignore[assignment]


def with_subclasses(base: type) -> list[type]:
    classes, seen = [base], {id(base)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        subclasses = [each for each in subclasses if id(each) not in seen]
        seen.update(map(id, subclasses))
        classes += subclasses
    return classes
