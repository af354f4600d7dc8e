"""Check the arguments of a tabular method, then run its loop on a copy of the table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tdref import arrays
from tdref.arrays import Array, exact
from tdref.engines.tracing import untraced
from tdref.maths import tabular_loops
from tdref.maths.learner import NEXT_ACTION, WINDOW, Method, Rates, new_learner
from tdref.maths.transitions import Transition, as_columns, check_continues, indices


def replay(
    method: Method,
    table: Array,
    transitions: Iterable[Transition],
    rates: Rates,
    n: int = 1,
    coins: Array = None,
) -> Array:
    """The table after `method` has learned from each transition."""
    rates = Rates(*map(arrays.unit_interval, Rates._fields, rates))
    n = arrays.positive_integer("n", n)
    given = _checked_table(method, table)
    shape = (1, len(given), 1) if method.predicts else (method.tables, *given.shape[-2:])
    columns = as_columns(transitions)
    columns = _checked_path(method, columns, shape[1], shape[2], chained=n > 1 or rates.lam != 0)
    rewards = _checked_rewards(columns.reward)
    coins = _checked_coins(method, coins, len(rewards))

    loop = tabular_loops.replay
    if arrays.wants_exact((given, rewards), rates, has_floats=given.dtype.kind not in "iub"):
        loop, rates = loop.py_func, Rates(*map(exact, rates))
        tables, rewards = arrays.exact_array(given), arrays.exact_array(rewards)
    else:
        rates = Rates(*map(float, rates))
        tables, rewards = given.astype(np.float64, order="C"), rewards.astype(np.float64)
    state, action, next_state, next_action = np.array([*columns[:2], *columns[3:5]], np.int64)
    terminated, truncated = np.array(columns[5:], bool)
    columns = Transition(state, action, rewards, next_state, next_action, terminated, truncated)
    learner = new_learner(method, tables.reshape(shape), n, len(rewards))
    try:
        untraced(loop)(learner, rates, columns, coins)
    except TypeError as error:
        if "Relational" not in str(error):
            raise
        raise TypeError(
            "this method must find the largest action value, which symbols leave undecided; "
            "give it numbers or fractions"
        ) from error
    return in_dtype_of(table, given, tables)


def in_dtype_of(table: Array, given: np.ndarray, result: np.ndarray) -> Array:
    """`result` as the kind of array that `table` is. `given` is `table` in NumPy."""
    if result.dtype != object and given.dtype.kind not in "iubO":
        result = result.astype(given.dtype, copy=False)
    return arrays.like(table, result)


def _checked_table(method: Method, table: Array) -> np.ndarray:
    if method.predicts:
        name, axes = "values", ["states"]
    else:
        name, axes = "q", ["2"] * (method.tables - 1) + ["states", "actions"]
    given = arrays.to_numpy(name, table)
    if given.ndim != len(axes) or (method.tables == 2 and len(given) != 2):
        raise ValueError(f"{name} has shape {given.shape}; expected ({', '.join(axes)})")
    return given


def _checked_path(
    method: Method, columns: Transition, states: int, actions: int, chained: bool
) -> Transition:
    """Every index that the loop will read is in range, and the others are 0."""
    terminated, truncated = columns.terminated, columns.truncated
    state = indices("state", columns.state, states)
    next_state = indices("next_state", columns.next_state, states, unread=terminated)
    done = [*map(bool.__or__, terminated, truncated)] if chained else ()
    check_continues("state", state, next_state, done)
    action: Sequence[int] = [0] * len(state)
    next_action = action
    if not method.predicts:
        action = indices("action", columns.action, actions)
        if method.bootstrap == NEXT_ACTION or (method.memory != WINDOW and chained):
            unread = terminated if method.bootstrap == NEXT_ACTION else done
            next_action = indices("next_action", columns.next_action, actions, unread)
            check_continues("action", action, next_action, done)
    return Transition(state, action, columns.reward, next_state, next_action, terminated, truncated)


def _checked_rewards(column: Sequence[Any]) -> np.ndarray:
    rewards = arrays.to_numpy("a transition's reward", column)
    if rewards.ndim != 1:
        raise ValueError(f"each reward has shape {rewards.shape[1:]}; expected one number")
    return rewards


def _checked_coins(method: Method, coins: Array, steps: int) -> np.ndarray:
    if method.tables == 1:
        return np.zeros(steps, np.int64)
    coins = arrays.to_numpy("coins", coins)
    arrays.same_shape("coins", coins.shape, "transitions", (steps,))
    return arrays.as_flags("coins", coins).astype(np.int64)
