"""Validates the options of `tdref.check`, and converts them to plain Python values.

The reference is the function of tdref that the user's function is compared with, and a case is one
generated input.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tdref.arguments import ARGUMENTS, CHOICE, GRID
from tdref.arrays import checked, positive_integer, to_numpy
from tdref.oracle.check.binding import did_you_mean
from tdref.oracle.families.base import Reference
from tdref.oracle.form import one_of

_Name = TypeVar("_Name", bound=str | None)

# Beyond these sizes, the generated cases would not fit in memory.
_MOST_ATOMS = 2048
_MOST_ACTIONS = 10_000
_MOST_ENTRIES = 100_000


def checked_fixed(fixed: Mapping[str, object] | None, reference: Reference) -> dict[str, Any]:
    """The `fixed` option: the reference's parameters that keep one value in every case."""
    values = {}
    for name, value in (fixed or {}).items():
        if name not in reference.pinnable:
            raise TypeError(
                f"fixed has {name!r}, but for tdref.{reference.name} it can hold only "
                f"{', '.join(reference.pinnable)}.{did_you_mean(name, reference.pinnable)}"
            )
        values[name] = _checked_value(name, value)
    return values


def _checked_value(name: str, value: object) -> object:
    argument = ARGUMENTS[name]
    if argument.kind is CHOICE:
        one_of(name, value, argument.samples)
        return value
    if argument.kind is GRID:
        return _checked_atoms(name, value)
    if name == "group_size" and value == 1:
        raise ValueError("group_size is 1; expected at least 2, or there is nothing to compare")
    number = checked(name, value)
    return int(number) if argument.kind.whole else float(number)


def _checked_atoms(name: str, value: object) -> tuple[float, ...]:
    atoms = to_numpy(name, value).astype(float)
    has_valid_shape = atoms.ndim == 1 and 2 <= len(atoms) <= _MOST_ATOMS
    if not (has_valid_shape and np.isfinite(atoms).all() and (np.diff(atoms) > 0).all()):
        raise ValueError(f"{name} is {atoms}; expected 2 to {_MOST_ATOMS:,} {GRID.expected}")
    return tuple(atoms.tolist())


def checked_names(
    option: str, given: _Name | Iterable[_Name], choices: Sequence[_Name]
) -> list[_Name]:
    """An option that is one name or several, as a list. Each must be among `choices`."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names: list[Any] = list(given) if is_several else [given]  # type: ignore[arg-type]
    if names and not choices:
        raise ValueError(
            f"{option} is {given!r}, but there is nothing that it can name with this reference "
            "and these options. Leave it out."
        )
    for name in names:
        one_of(option, name, choices)
    return names


def checked_sizes(sizes: Mapping[str, int] | None, reference: Reference) -> dict[str, int]:
    """The `sizes` option: the number of actions, states and so on that every case must have."""
    if not sizes:
        return {}
    axes = checked_names("a key of sizes", sizes, list(reference.sample_case().sizes()))
    lengths = {axis: positive_integer(f"sizes[{axis!r}]", sizes[axis]) for axis in axes}
    if math.prod(lengths.values()) > _MOST_ENTRIES or lengths.get("action", 1) > _MOST_ACTIONS:
        raise ValueError(
            f"sizes is {sizes}, which is too large; the limit is {_MOST_ACTIONS:,} actions, and "
            f"{_MOST_ENTRIES:,} for the product of all sizes"
        )
    return lengths


def checked_returns(
    returns: str | Sequence[str | None] | None, reference: Reference
) -> tuple[str | None, ...]:
    """The `returns` option: the name of each output in order, with None for one to ignore."""
    if returns is None:
        return reference.outputs
    choices = [*dict.fromkeys(reference.outputs + reference.derived), None]
    names = checked_names("returns", returns, choices)
    compared = [name for name in names if name is not None]
    if not compared or len(set(compared)) < len(compared):
        raise ValueError(f"returns is {returns!r}; expected at least one name, and each only once")
    return tuple(names)


def dtype_name(dtype: object) -> str:
    """The name of a dtype that is given as a string, or as a NumPy, torch or JAX dtype."""
    return getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
