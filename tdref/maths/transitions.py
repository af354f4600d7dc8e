"""One step of experience, and the checks that make a list of them safe to replay."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Transition(NamedTuple):
    """One step: in `state`, `action` gave `reward` and led to `next_state`.

    `next_action` is the action then chosen, for the methods that use it. After a termination
    neither is read. A truncated step bootstraps, so its `next_state` is the final observation.
    """

    state: Any
    action: Any
    reward: Any
    next_state: Any = None
    next_action: Any = None
    terminated: Any = False
    truncated: Any = False


def as_columns(transitions: Iterable[Transition]) -> Transition:
    """One sequence for each field, with Boolean flags. The last step counts as truncated."""
    if isinstance(transitions, Transition) or not isinstance(transitions, Iterable):
        kind = type(transitions).__name__
        raise TypeError(f"transitions must be a list of Transition, got one {kind}")
    rows = list(transitions)
    if set(map(type, rows)) != {Transition}:
        rows = [_as_transition(t, row) for t, row in enumerate(rows)]
    if not rows:
        return Transition(*[()] * len(Transition._fields))
    columns = Transition(*zip(*rows, strict=True))
    if not {bool, np.bool_}.isdisjoint(map(type, columns.next_action)):
        raise TypeError(
            "a transition's next_action is a Boolean, not an action: "
            "it is the fifth field, so pass a flag by name, as terminated=..."
        )
    terminated = _flags("terminated", columns.terminated)
    truncated = _flags("truncated", columns.truncated)
    return Transition(*columns[:5], terminated, [*truncated[:-1], True])


def _as_transition(t: int, row: Any) -> Transition:
    if hasattr(row, "_asdict"):
        row = row._asdict()
    if isinstance(row, Mapping):
        try:
            return Transition(**row)
        except TypeError as error:
            raise TypeError(f"transitions[{t}] has the wrong fields: {error}") from None
    # A shorter tuple is ambiguous: its fifth item is as often `done` as the next action.
    if isinstance(row, tuple | list) and len(row) == len(Transition._fields):
        return Transition(*row)
    raise TypeError(
        f"transitions[{t}] must be a Transition, or a tuple of all its fields "
        f"({', '.join(Transition._fields)}), got {row!r}"
    )


def _flags(field: str, column: Sequence[Any]) -> Sequence[bool]:
    if set(map(type, column)) == {bool}:
        return column
    for t, flag in enumerate(column):
        if np.ndim(flag) or not (flag == 0 or flag == 1):
            raise ValueError(f"transitions[{t}].{field} must be a Boolean, 0 or 1, got {flag!r}")
    return [bool(flag) for flag in column]


def indices(
    field: str, column: Sequence[Any], size: int, unread: Sequence[bool] | None = None
) -> Sequence[int]:
    """A column of states or actions, each in `range(size)`, with 0 in the rows never read."""
    if unread is not None:
        column = [0 if skip else index for index, skip in zip(column, unread, strict=True)]
    if set(map(type, column)) != {int}:
        column = [_integer(t, field, index) for t, index in enumerate(column)]
    if column and not (min(column) >= 0 and max(column) < size):
        t = next(t for t, index in enumerate(column) if not 0 <= index < size)
        kind = "states" if field.endswith("state") else "actions"
        raise ValueError(
            f"transitions[{t}].{field} is {column[t]}, out of range for a table with {size} {kind}"
        )
    return column


def _integer(t: int, field: str, index: Any) -> int:
    try:
        return operator.index(index)
    except TypeError:
        raise TypeError(f"transitions[{t}].{field} must be an integer, got {index!r}") from None


def check_continues(
    field: str, taken: Sequence[int], announced: Sequence[int], done: Sequence[bool]
) -> None:
    """Inside an episode, each step's state or action must be the last step's next one."""
    for t, (now, expected, ended) in enumerate(zip(taken[1:], announced, done, strict=False)):
        if now != expected and not ended:
            raise ValueError(
                f"transitions[{t + 1}].{field} is {now}, but transitions[{t}].next_{field} is "
                f"{expected} and that step ends no episode. This method passes credit back along "
                "a path, so give the steps in order and set terminated or truncated at each break"
            )
